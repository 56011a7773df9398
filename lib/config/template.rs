//! Text with `{name}` slots, as in `file_name`, `move_to` and URLs. `{{` and `}}` are plain braces.

use tidepoll_base::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Slot(String),
}

impl Template {
    /// `key` names the setting in errors, which never quote `text`, since it may hold a secret.
    pub fn parse(key: &str, text: &str) -> Result<Self> {
        let (mut pieces, mut plain, mut rest) = (Vec::new(), String::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            plain.push_str(&rest[..at]);
            let (brace, tail) = rest[at..].split_at(1);
            if let Some(tail) = tail.strip_prefix(brace) {
                plain.push_str(brace);
                rest = tail;
            } else if let Some((name, tail)) = tail.split_once('}')
                && brace == "{"
                && !name.is_empty()
            {
                pieces.extend([Piece::Text(std::mem::take(&mut plain)), Piece::Slot(name.to_owned())]);
                rest = tail;
            } else {
                return Err(Error::setting(key, format!("a `{brace}` in `{key}` is not part of a {{name}}"))
                    .with_help("write {{ or }} for a plain brace"));
            }
        }
        pieces.push(Piece::Text(plain + rest));
        Ok(Self(pieces))
    }

    /// As `parse`, where only the slots `allowed` make sense.
    pub fn parse_with(key: &str, text: &str, allowed: &[&str]) -> Result<Self> {
        let template = Self::parse(key, text)?;
        if let Some(unknown) = template.slots().find(|slot| !allowed.contains(slot)) {
            return Err(Error::setting(key, format!("`{key}` cannot hold {{{unknown}}}"))
                .with_help(format!("it may hold {{{}}}", allowed.join("}, {"))));
        }
        Ok(template)
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Slot(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// `value` must escape what it gives for the place where the text is going.
    pub fn fill(&self, mut value: impl FnMut(&str) -> Result<String>) -> Result<String> {
        let part = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Slot(name) => value(name),
        };
        self.0.iter().map(part).collect()
    }
}
