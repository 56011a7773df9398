//! A compiled expression: instructions that compute single values, and a layout that says how they make up the output.

use std::sync::Arc;

use jaq_core::Filter;
use tidepoll_record::json;
use tidepoll_value::Text;

use super::frame::{Frame, Inputs, Place, Slot};
use crate::jq::data::JqData;
use crate::jq::patterns::Piece;

pub struct Code {
    pub(super) inputs: Inputs,
    pub(super) instructions: Vec<Instruction>,
    pub output: Layout,
}

/// Takes its input, then its arguments. `None` leaves the record to jaq.
pub type Function = for<'a> fn(&mut Frame<'a>, &[Place; 3]) -> Option<Slot<'a>>;

pub enum Instruction {
    /// Sets this register.
    Set(usize, Operation),
    If(Place, Vec<Instruction>, Vec<Instruction>),
    /// The record has no output.
    Stop,
    /// Leaves the record to jaq.
    GiveUp,
}

pub enum Operation {
    Call(Function, [Place; 3]),
    Variable(usize),
    /// Interpolated text.
    Join(Vec<Place>),
    /// Whether the first equals any of the others.
    IsAmong(Place, Vec<Place>),
    /// `sub`, or with true `gsub`: the input, the pattern and the flags, and what takes the place of a match.
    Replace([Place; 3], bool, Vec<Piece>),
    /// Makes one value of a layout.
    Build(Layout),
    /// Has jaq run a part of the expression on one value. It must give one output.
    Jaq(Box<Filter<JqData>>, Place),
}

/// A value whose parts lie in several places.
#[derive(Clone, PartialEq)]
pub enum Layout {
    One(Place),
    Array(Arc<[Layout]>),
    Object(Arc<Object>),
    /// The first if the condition is true, and else the second.
    Either(Place, Arc<[Layout; 2]>),
    /// What follows `Stop` or `GiveUp`, and so is never read.
    Unreachable,
}

#[derive(Clone, Default, PartialEq)]
pub struct Object {
    /// A `Slot::Json` with an object, whose members come first.
    pub base: Option<Place>,
    /// The members of `base` that are left out.
    pub removed: Vec<Text>,
    /// Each takes the place of a member of `base` with its name, or else comes at the end.
    pub members: Vec<Member>,
}

#[derive(Clone, PartialEq)]
pub struct Member {
    pub name: Text,
    /// The name as JSON, with its colon.
    pub key: Arc<[u8]>,
    pub value: Layout,
}

impl Layout {
    /// How many parts it has, at any depth.
    pub(super) fn size(&self) -> usize {
        1 + match self {
            Self::One(_) | Self::Unreachable => 0,
            Self::Array(items) => items.iter().map(Self::size).sum(),
            Self::Object(object) => object.members.iter().map(|member| member.value.size()).sum(),
            Self::Either(_, both) => both[0].size() + both[1].size(),
        }
    }

    /// Of the row of a table.
    pub(super) fn of_row(names: impl Iterator<Item = Text>) -> Self {
        let member = |(column, name)| Member::new(name, Self::One(Place::Column(column)));
        Object { members: names.enumerate().map(member).collect(), ..Object::default() }.into()
    }
}

impl From<Object> for Layout {
    fn from(object: Object) -> Self {
        Self::Object(Arc::new(object))
    }
}

impl Member {
    fn new(name: Text, value: Layout) -> Self {
        let mut key = Vec::new();
        json::write_string(name.as_str(), &mut key);
        key.push(b':');
        Self { name, key: key.into(), value }
    }
}

impl Object {
    pub fn set(&mut self, name: &Text, value: Layout) {
        match self.members.iter_mut().find(|member| member.name == *name) {
            Some(member) => member.value = value,
            None => self.members.push(Member::new(name.clone(), value)),
        }
    }

    pub fn remove(&mut self, name: &Text) {
        self.members.retain(|member| member.name != *name);
        if self.base.is_some() {
            self.removed.push(name.clone());
        }
    }

    /// Whether the two differ only in the values of their members.
    pub fn has_names_of(&self, other: &Self) -> bool {
        let name = |member: &Member| (member.name.clone(), member.name.text_type());
        (self.base, &self.removed) == (other.base, &other.removed)
            && self.members.iter().map(name).eq(other.members.iter().map(name))
    }
}
