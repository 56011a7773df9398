//! What the formats of text share: `decode` turns bytes into UTF-8, `buffer` holds a part of that, and
//! `reader` shows it to a `Parser` and keeps the place. Parsers do no I/O.

mod blocks;
pub mod buffer;
pub mod charset;
pub mod decode;
pub mod encode;
pub mod framing;
pub mod options;
pub mod parser;
pub mod reader;
