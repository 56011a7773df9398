//! A record in the form that the JSON Schema library reads. It borrows its text, and numbers keep every digit.

use std::borrow::Cow;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, JsonNumber, Node, NodeIdentity, Object, cmp};
use serde_json::{Number, Value};

pub enum Instance<'a> {
    Null,
    Bool(bool),
    /// A valid JSON number.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Vec<Instance<'a>>),
    Object(Vec<Member<'a>>),
}

pub type Member<'a> = (Cow<'a, str>, Instance<'a>);

/// Names this form to the library.
pub struct Records;

impl Json for Records {
    type Node<'a> = &'a Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // A lookup is a search through the members, so one pass over them is nearly always cheaper.
    const KEYS_PER_LOOKUP: usize = 64;
    const MEMBERS_PER_PROPERTY: usize = 64;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, read: impl FnOnce(Self::Node<'_>) -> T) -> T {
        read(&Instance::Text(text.into()))
    }
}

impl Instance<'_> {
    fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Number(digits) => Value::Number(NumberText(digits).to_number().into_owned()),
            Self::Text(text) => Value::String(text.to_string()),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Object(members) => members.iter().map(|(name, value)| (name.to_string(), value.to_json())).collect(),
        }
    }
}

impl<'a> Node<'a, Records> for &'a Instance<'a> {
    type Object = Members<'a>;
    type Array = Items<'a>;
    type Number = NumberText<'a>;

    fn as_object(&self) -> Option<Members<'a>> {
        if let Instance::Object(members) = *self { Some(Members(members)) } else { None }
    }

    fn as_array(&self) -> Option<Items<'a>> {
        if let Instance::List(items) = *self { Some(Items(items)) } else { None }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        if let Instance::Text(text) = *self { Some(Cow::Borrowed(&**text)) } else { None }
    }

    fn as_number(&self) -> Option<NumberText<'a>> {
        if let Instance::Number(digits) = *self { Some(NumberText(digits)) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Instance::Bool(truth) = *self { Some(*truth) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self, Instance::Null)
    }

    fn json_type(&self) -> JsonType {
        match self {
            Instance::Null => JsonType::Null,
            Instance::Bool(_) => JsonType::Boolean,
            Instance::Number(_) => JsonType::Number,
            Instance::Text(_) => JsonType::String,
            Instance::List(_) => JsonType::Array,
            Instance::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match self {
            Instance::Text(text) => expected.as_str() == Some(&**text),
            _ => cmp::equal(&self.to_json(), expected),
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(self.to_json())
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref::<Instance<'_>>(*self).addr()))
    }
}

pub struct Members<'a>(&'a [Member<'a>]);

impl<'a> Object<'a, Records> for Members<'a> {
    type Node = &'a Instance<'a>;
    type MemberName = &'a str;
    type MembersIter = MembersIter<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<&'a Instance<'a>> {
        self.0.iter().find(|(name, _)| **name == **key).map(|(_, value)| value)
    }

    fn members(&self) -> MembersIter<'a> {
        MembersIter(self.0.iter())
    }
}

pub struct MembersIter<'a>(std::slice::Iter<'a, Member<'a>>);

impl<'a> Iterator for MembersIter<'a> {
    type Item = (&'a str, &'a Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|(name, value)| (&**name, value))
    }
}

pub struct Items<'a>(&'a [Instance<'a>]);

impl<'a> Array<'a, Records> for Items<'a> {
    type Node = &'a Instance<'a>;
    type ElementsIter = std::slice::Iter<'a, Instance<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter()
    }
}

pub struct NumberText<'a>(&'a str);

impl JsonNumber for NumberText<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.parse().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.parse().ok().filter(|float: &f64| float.is_finite())
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(self.0.parse().expect("a cell's number is valid JSON"))
    }

    fn is_integer(&self) -> bool {
        !self.0.contains(['.', 'e', 'E']) || JsonNumber::is_integer(&*self.to_number())
    }
}
