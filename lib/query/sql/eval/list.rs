//! Many values whose texts share one buffer, so that keeping a value takes no allocation of its own.

use std::ops::Range;

use tidepoll_value::TextType;

use super::value::{Owned, Value};

#[derive(Clone, Default)]
pub struct ValueList {
    texts: String,
    items: Vec<Item>,
}

#[derive(Clone)]
enum Item {
    Text(Range<usize>, Option<TextType>),
    Json(Range<usize>),
    Other(Owned),
}

impl ValueList {
    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        let mut keep = |text: &str| {
            self.texts.push_str(text);
            self.texts.len() - text.len()..self.texts.len()
        };
        let item = match value {
            Value::Text(text) => Item::Text(keep(&text), None),
            Value::Typed(text, text_type) => Item::Text(keep(&text), Some(text_type)),
            Value::Json(json) => Item::Json(keep(&json)),
            other => Item::Other(other.into_owned()),
        };
        self.items.push(item);
    }

    /// Row `index` of a list that holds rows of `width` values.
    #[inline]
    pub fn row(&self, index: usize, width: usize) -> impl Iterator<Item = Value<'_>> {
        self.items[index * width..][..width].iter().map(|item| match item {
            Item::Text(text, text_type) => Value::Text(self.texts[text.clone()].into()).read_as(*text_type),
            Item::Json(json) => Value::Json(self.texts[json.clone()].into()),
            Item::Other(value) => value.clone(),
        })
    }

    /// Keeps the first `len` values.
    pub fn truncate(&mut self, len: usize) {
        for item in self.items.drain(len..) {
            if let Item::Text(text, _) | Item::Json(text) = item {
                self.texts.truncate(text.start);
            }
        }
    }

    pub fn append(&mut self, later: Self) {
        let offset = self.texts.len();
        self.texts.push_str(&later.texts);
        self.items.extend(later.items.into_iter().map(|mut item| {
            if let Item::Text(text, _) | Item::Json(text) = &mut item {
                *text = text.start + offset..text.end + offset;
            }
            item
        }));
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.texts.len() + self.items.len() * size_of::<Item>()
    }
}
