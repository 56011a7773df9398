//! Writes a result straight from its frame, byte for byte as jaq's value of it would be written.

use tidepoll_base::error::Result;
use tidepoll_record::vector::Stretch;
use tidepoll_record::{Cell, Kind, TableBuilder, json};

use super::code::{Layout, Member, Object};
use super::frame::{Frame, Slot, exact_number};
use crate::jq::value::{Value, too_deep};

/// Anything deeper is written as a `Value`, which checks the limit on depth.
const MOST_DEPTH: usize = 32;
/// As is a document's object with more members, since the search for a repeated name would take long.
const MOST_MEMBERS: usize = 256;

impl<'a> Frame<'a> {
    /// Appends JSON on one line. After an error, part of it may have been appended.
    #[inline]
    pub fn write_json(&mut self, layout: &Layout, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.names.clear();
        if self.write(layout, 0, out).is_some() {
            return Ok(());
        }
        out.truncate(start);
        self.build(layout).ok_or_else(too_deep)?.write_json(out)
    }

    /// Adds it to the row that is being built.
    #[inline]
    pub fn push_cell(&mut self, layout: &Layout, rows: &mut TableBuilder) -> Result<()> {
        let Layout::One(place) = self.chosen(layout) else { return self.push_nested(layout, rows) };
        let (kind, text) = match self.get(*place) {
            Slot::Null => (Kind::Null, ""),
            Slot::Bool(value) => (Kind::Bool, if value { "true" } else { "false" }),
            Slot::Digits(digits) => (Kind::Number, digits),
            Slot::Truth(truth) => (Kind::Number, if truth { "1" } else { "0" }),
            Slot::Text(text, _) => (Kind::Text, text),
            Slot::Made(start, end, _) => (Kind::Text, &self.made[start..end]),
            Slot::Exact(digits, scale) => {
                rows.push_with(Kind::Number, |arena| exact_number(digits, scale).push_to(arena));
                return Ok(());
            }
            Slot::Json(..) => return self.push_nested(layout, rows),
            Slot::Held(index) => return self.held[index].push_cell(rows),
        };
        rows.push_with(kind, |arena| arena.push_str(text));
        Ok(())
    }

    fn push_nested(&mut self, layout: &Layout, rows: &mut TableBuilder) -> Result<()> {
        let mut nested = Vec::with_capacity(256);
        self.names.clear();
        match self.write(layout, 1, &mut nested).and_then(|()| str::from_utf8(&nested).ok()) {
            Some(nested) => rows.push_with(Kind::Json, |arena| arena.push_str(nested)),
            None => self.build(layout).ok_or_else(too_deep)?.push_cell(rows)?,
        }
        Ok(())
    }

    /// `None`, perhaps after a part, if it must be written as a `Value`.
    fn write(&mut self, layout: &Layout, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        match self.chosen(layout) {
            _ if depth > MOST_DEPTH => return None,
            Layout::One(place) => match self.get(*place) {
                Slot::Null => json::write_cell(&Cell::Null, out),
                Slot::Bool(value) => json::write_cell(&Cell::Bool(value), out),
                Slot::Digits(digits) => out.extend_from_slice(digits.as_bytes()),
                Slot::Truth(truth) => out.push(b'0' + u8::from(truth)),
                Slot::Exact(digits, scale) => Value::Number(exact_number(digits, scale)).write(depth, out).ok()?,
                Slot::Text(text, _) => json::write_string(text, out),
                Slot::Made(start, end, _) => json::write_string(&self.made[start..end], out),
                Slot::Json(nested, _) => self.copy(nested, depth, out)?,
                Slot::Held(index) => self.held[index].write(depth, out).ok()?,
            },
            Layout::Array(items) => {
                out.push(b'[');
                for item in items.iter() {
                    self.write(item, depth + 1, out)?;
                    out.push(b',');
                }
                close(b']', out);
            }
            Layout::Object(object) => {
                let base = object.base.map(|base| self.get(base));
                let base = if let Some(Slot::Json(nested, _)) = base { nested } else { "{}" };
                self.write_object(base, object, depth, out)?;
            }
            Layout::Either(..) | Layout::Unreachable => return None,
        }
        Some(())
    }

    /// jq leaves out white space, and spells each escape in one way.
    fn copy(&mut self, nested: &'a str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        if depth > MOST_DEPTH {
            return None;
        }
        let Some(items) = json::each_item(nested) else {
            return self.write_object(nested, &Object::default(), depth, out);
        };
        out.push(b'[');
        for item in items {
            self.copy_cell(&item, nested, depth + 1, out)?;
        }
        close(b']', out);
        Some(())
    }

    /// Appends a part of `whole`, and a comma.
    #[inline(always)]
    fn copy_cell(&mut self, cell: &Cell<'a>, whole: &str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        match cell {
            Cell::Json(nested) => self.copy(nested, depth, out)?,
            Cell::Text(text) => json::write_stretch(Stretch::part_of(whole, text), out),
            _ => json::write_cell(cell, out),
        }
        out.push(b',');
        Some(())
    }

    fn write_object(&mut self, base: &'a str, changes: &Object, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        // Each name sets one bit, so that few need a search.
        let (first_name, mut name_bits) = (self.names.len(), 0_u64);
        let is_removed = |name: &str| changes.removed.iter().any(|removed| removed.as_str() == name);
        out.push(b'{');
        for (name, cell) in json::each_member(base)? {
            if is_removed(&name) {
                continue;
            }
            let (earlier, bit) = (&self.names[first_name..], bit_of(&name));
            if earlier.len() == MOST_MEMBERS || (name_bits & bit != 0 && earlier.contains(&name)) {
                return None;
            }
            match changes.members.iter().find(|member| member.name.as_str() == name) {
                Some(member) => self.write_member(member, depth, out)?,
                None => {
                    json::write_stretch(Stretch::part_of(base, &name), out);
                    out.push(b':');
                    self.copy_cell(&cell, base, depth + 1, out)?;
                }
            }
            name_bits |= bit;
            self.names.push(name);
        }
        for member in &changes.members {
            if !self.names[first_name..].iter().any(|name| name == member.name.as_str()) {
                self.write_member(member, depth, out)?;
            }
        }
        self.names.truncate(first_name);
        close(b'}', out);
        Some(())
    }

    #[inline]
    fn write_member(&mut self, member: &Member, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        out.extend_from_slice(&member.key);
        self.write(&member.value, depth + 1, out)?;
        out.push(b',');
        Some(())
    }
}

#[inline]
fn bit_of(name: &str) -> u64 {
    let byte = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
    1 << ((name.len() * 7 + byte(name.as_bytes().first()) * 3 + byte(name.as_bytes().last())) % 64)
}

/// Puts `bracket` in the place of the comma after the last part.
#[inline]
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
