//! Tells what a file is by its first bytes. `infer` knows the magic numbers, but many of them are two or
//! three letters with which a header may start too, so most count only for a file that is not text.

use infer::MatcherType;
use tidepoll_base::error::Error;

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Gzip,
    Zstd,
}

/// A file that is read by seeking.
#[derive(Clone, Copy)]
pub enum Container {
    /// An archive, or a document that is stored as one.
    Zip,
    /// That of old Office documents, and of encrypted new ones.
    Compound,
    Parquet,
}

pub fn container(head: &[u8]) -> Option<Container> {
    match head {
        // `infer` does not know Parquet. No header of a table goes on with a control character.
        [b'P', b'A', b'R', b'1', ..b'\t' | 0x15, ..] => Some(Container::Parquet),
        _ if infer::archive::is_zip(head) => Some(Container::Zip),
        _ if infer::archive::is_msi(head) => Some(Container::Compound),
        _ => None,
    }
}

pub fn packing(head: &[u8]) -> Option<Packing> {
    match () {
        () if infer::archive::is_gz(head) => Some(Packing::Gzip),
        () if infer::archive::is_zst(head) => Some(Packing::Zstd),
        () => None,
    }
}

/// Whether the records of a body that starts like this may be far larger than it is.
pub fn is_packed(head: &[u8]) -> bool {
    packing(head).is_some() || container(head).is_some()
}

/// Why a file cannot be read as text, if it cannot. `has_controls` says that it holds more control
/// characters than text does, and `may_be_wide` that an encoding may account for them.
pub fn refusal(head: &[u8], has_controls: bool, may_be_wide: bool) -> Option<Error> {
    const EXPORT: &str = "have it exported as CSV, JSON, XML or a workbook";
    let is_document = |kind: &infer::Type| matches!(kind.extension(), "pdf" | "rtf");
    let known = infer::get(head).filter(|kind| is_document(kind) || has_controls);
    let (what, fix) = match known.filter(|kind| kind.matcher_type() != MatcherType::Text) {
        _ if head.starts_with(b"-----BEGIN PGP MESSAGE") || head.starts_with(b"age-encryption.org/") => {
            ("an encrypted message".to_owned(), "decrypt it with `decode_command`")
        }
        Some(kind) => {
            let extension = kind.extension();
            let (noun, fix) = match (extension, kind.matcher_type()) {
                ("sqlite", _) => ("a database", "read it with a `sql` source"),
                ("pdf" | "rtf", _) | (_, MatcherType::Doc) => ("a document", EXPORT),
                (_, MatcherType::Archive) => ("an archive", "unpack it with `decode_command`"),
                (_, MatcherType::Image) => ("an image", EXPORT),
                _ => ("binary data", EXPORT),
            };
            (format!("{noun} ({})", extension.to_uppercase()), fix)
        }
        None if has_controls && !may_be_wide => {
            ("binary data".to_owned(), "if it is encrypted, set `decode_command`; if it is text after all, `encoding`")
        }
        None => return None,
    };
    let help = format!("{fix}; or leave it out with `exclude`, or copy it whole with format = \"raw\"");
    Some(Error::bad_record(format!("this is {what}, not a text file")).with_help(help))
}
