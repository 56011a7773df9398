//! All that is known of a value before any record is at hand.

use std::rc::Rc;
use std::sync::Arc;

use tidepoll_record::{Cell, DataType, FieldType, Schema, json};
use tidepoll_value::Text;

use crate::jq::value::Value;

#[derive(Clone, Debug)]
pub enum Shape {
    /// There is no value: the expression gives none, or fails.
    Nothing,
    /// Null, a truth, a number or a text.
    Constant(Value),
    /// With the column of the input that it is a copy of, if it is one.
    Typed(FieldType, Option<usize>),
    List(Rc<Shape>),
    Object(Rc<Members>),
}

#[derive(Clone, Debug, Default)]
pub struct Members {
    pub known: Vec<Member>,
    /// Of every other member. `None` if there is no other.
    pub others: Option<FieldType>,
    /// The value may be null instead, or may have its members in another order.
    pub is_loose: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: Text,
    pub shape: Shape,
    pub may_be_missing: bool,
}

impl Members {
    /// Whether every value has just the known members, in their order.
    pub fn is_exact(&self) -> bool {
        !self.is_loose && self.others.is_none() && self.known.iter().all(|member| !member.may_be_missing)
    }

    /// A member that is there, or may be.
    pub fn find(&self, name: &Text) -> Option<Member> {
        let other = || Some(Member { name: name.clone(), shape: self.others.clone()?.into(), may_be_missing: true });
        self.known.iter().find(|member| member.name == *name).cloned().or_else(other)
    }

    pub fn get(&self, name: &Text) -> Shape {
        match self.find(name) {
            Some(Member { shape, may_be_missing: false, .. }) => shape,
            Some(Member { shape, .. }) => shape.or(&Shape::NULL),
            None => Shape::NULL,
        }
    }

    /// Sets a member, or with `may_be_missing`, perhaps sets it.
    pub fn add(&mut self, new: Member) {
        let old = self.find(&new.name);
        // Its place depends on whether it was there.
        self.is_loose |= old.as_ref().is_some_and(|old| old.may_be_missing);
        self.replace(match old {
            Some(old) if new.may_be_missing => Member { shape: old.shape.or(&new.shape), ..old },
            _ => new,
        });
    }

    pub fn replace(&mut self, new: Member) {
        match self.known.iter_mut().find(|member| member.name == new.name) {
            Some(old) => *old = new,
            None => self.known.push(new),
        }
    }

    pub fn set(&mut self, name: Text, shape: Shape) {
        self.add(Member { name, shape, may_be_missing: false });
    }

    /// As `+` merges objects.
    pub fn merge(&mut self, later: &Self) {
        if let Some(others) = &later.others {
            for member in &mut self.known {
                member.shape = member.shape.or(&others.clone().into());
            }
        }
        later.known.iter().for_each(|member| self.add(member.clone()));
        self.others = either(&self.others, &later.others);
        self.is_loose |= later.is_loose;
    }

    fn or(&self, other: &Self) -> Self {
        let added = other.known.iter().filter(|theirs| self.known.iter().all(|own| own.name != theirs.name));
        let joined = |member: &Member| match (self.find(&member.name), other.find(&member.name)) {
            (Some(own), Some(theirs)) => Member {
                shape: own.shape.or(&theirs.shape),
                may_be_missing: own.may_be_missing || theirs.may_be_missing,
                ..own
            },
            _ => Member { may_be_missing: true, ..member.clone() },
        };
        let has_same_order = self.known.iter().map(|it| &it.name).eq(other.known.iter().map(|it| &it.name));
        Self {
            known: self.known.iter().chain(added).map(joined).collect(),
            others: either(&self.others, &other.others),
            is_loose: self.is_loose || other.is_loose || !has_same_order,
        }
    }
}

fn either(one: &Option<FieldType>, other: &Option<FieldType>) -> Option<FieldType> {
    one.iter().chain(other).cloned().reduce(|one, other| one.or(&other))
}

impl From<FieldType> for Shape {
    fn from(field_type: FieldType) -> Self {
        match field_type {
            FieldType::Null => Self::NULL,
            FieldType::List(item) => Self::list(FieldType::clone(&item).into()),
            FieldType::Object(object) => {
                let member = |(name, own): &(String, FieldType)| Member {
                    name: Text::new(name),
                    shape: own.clone().into(),
                    may_be_missing: true,
                };
                let known = object.fields.iter().map(member).collect();
                Members { known, others: object.others.clone(), is_loose: true }.into()
            }
            plain => Self::Typed(plain, None),
        }
    }
}

impl From<DataType> for Shape {
    fn from(data: DataType) -> Self {
        Self::Typed(data.into(), None)
    }
}

impl From<Members> for Shape {
    fn from(members: Members) -> Self {
        Self::Object(Rc::new(members))
    }
}

impl Shape {
    pub const NULL: Self = Self::Constant(Value::Null);

    pub fn of_row(schema: &Schema) -> Self {
        let member = |(column, (name, own)): (usize, (String, FieldType))| {
            let shape = match own.into() {
                Self::Typed(plain, _) => Self::Typed(plain, Some(column)),
                nested => nested,
            };
            Member { name: Text::new(&name), shape, may_be_missing: false }
        };
        Members { known: schema.fields().enumerate().map(member).collect(), ..Members::default() }.into()
    }

    pub fn list(item: Self) -> Self {
        Self::List(Rc::new(item))
    }

    pub fn to_type(&self) -> FieldType {
        match self {
            Self::Nothing => FieldType::Null,
            Self::Constant(value) => with_cell(value, FieldType::of_constant),
            Self::Typed(own, _) => own.clone(),
            Self::List(item) => FieldType::List(Arc::new(item.to_type())),
            Self::Object(members) => {
                let fields = members.known.iter().map(|member| (member.name.as_str().into(), member.shape.to_type()));
                FieldType::object(fields.collect(), members.others.clone())
            }
        }
    }

    /// What it has if it is an object, or is null and becomes one.
    pub fn members(&self) -> Members {
        match self {
            Self::Object(members) => Members::clone(members),
            Self::Constant(Value::Null) => Members::default(),
            other => Members { others: Some(other.to_type().field("").clone()), ..Members::default() },
        }
    }

    pub fn member(&self, name: &Text) -> Self {
        match self {
            Self::Nothing => Self::Nothing,
            Self::Object(members) => members.get(name),
            other => other.to_type().field(name.as_str()).clone().into(),
        }
    }

    /// Of any of its items or members.
    pub fn item(&self) -> Self {
        match self {
            Self::Nothing => Self::Nothing,
            Self::List(item) => Self::clone(item),
            Self::Object(members) => {
                let others = members.others.clone().map_or(Self::Nothing, Self::from);
                members.known.iter().fold(others, |all, member| all.or(&member.shape))
            }
            // An item of a database's array is not known to be of its column's type.
            other => other.to_type().rearranged().into(),
        }
    }

    /// Whether it is known to be true, or known not to be.
    pub fn truth(&self) -> Option<bool> {
        if let Self::Constant(value) = self { Some(value.is_true()) } else { None }
    }

    /// For a value that has this shape or the `other`.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only.clone(),
            (Self::Constant(left), Self::Constant(right)) if left.cmp(right).is_eq() => self.clone(),
            (Self::Typed(_, Some(left)), Self::Typed(_, Some(right))) if left == right => self.clone(),
            (Self::List(left), Self::List(right)) => Self::list(left.or(right)),
            (Self::Object(left), Self::Object(right)) => left.or(right).into(),
            (Self::Constant(Value::Null), Self::Object(members))
            | (Self::Object(members), Self::Constant(Value::Null)) => {
                members.or(&Members { is_loose: true, ..Members::default() }).into()
            }
            (Self::Constant(value), rest) | (rest, Self::Constant(value)) => {
                with_cell(value, |cell| rest.to_type().or_constant(cell)).into()
            }
            _ => self.to_type().or(&other.to_type()).into(),
        }
    }
}

fn with_cell(value: &Value, type_of: impl FnOnce(&Cell<'_>) -> FieldType) -> FieldType {
    let text = value.to_json().unwrap_or_default();
    json::cell(&text).map_or(FieldType::Json, |cell| type_of(&cell))
}
