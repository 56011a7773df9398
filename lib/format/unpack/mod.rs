//! A file's bytes after `decode_command` and decompression.

mod command;
mod compressed;
mod stream;

pub use command::FilterCommand;
pub use stream::Stream;
