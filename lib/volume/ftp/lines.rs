//! Fetches the lines of a folder's listing, and tells an empty folder from one that could not be read.

use std::io::{BufRead, BufReader, Read};

use tidepoll_base::error::{Error, Result};

use super::control::{ControlConnection, DataReader, FtpReply};
use super::listing::{ListingLine, parse_facts, parse_list};
use crate::remote::link::{LinkError, LinkResult, answered};
use crate::remote::server::link_error;

const MAX_LINE_BYTES: u64 = 16 * 1024;
/// Pure-FTPd ends a listing after this many entries, by its new and its old default, and still says 226.
const LISTING_LIMITS: [usize; 2] = [10_000, 2_000];
/// How servers that answer an empty folder with 450 or 550 put it.
const EMPTY: [&str; 9] = [
    "no files",
    "no such file",
    "not found",
    "cannot find",
    "empty",
    "no match",
    "no entries",
    "no data sets found",
    "no members found",
];
/// vsftpd answers an unreadable folder with "226 Transfer done (but failed to open directory)".
const UNREADABLE: [&str; 4] = ["failed to open", "denied", "not permitted", "couldn't read"];

pub enum ListingGap<'a> {
    UnknownLine(&'a [u8]),
    /// After this many entries.
    CutShort(usize),
}

pub type EachLine<'e> = dyn FnMut(Result<ListingLine<'_>, ListingGap<'_>>) -> Result<()> + 'e;

pub struct Lister {
    /// Whether the server has `MLSD` and `MLST`.
    pub has_facts: bool,
}

impl Lister {
    /// Gives each line of a folder's listing. A missing folder fails at `CWD`, where `LIST` would seem empty.
    pub fn lines(
        &mut self,
        control: &mut ControlConnection,
        folder: &[u8],
        hidden: bool,
        each: &mut EachLine<'_>,
    ) -> LinkResult<()> {
        control.order("CWD", folder)?;
        if !self.has_facts {
            return plain_lines(control, hidden, each).map(drop);
        }
        let refusal = match control.ask_for_data("MLSD", b"", 0)? {
            Ok(data) => return read_lines(control, DataReader(data), parse_facts, each).map(drop),
            Err(reply) if is_empty(&reply) => return Ok(()),
            Err(reply) => reply,
        };
        // ProFTPD refuses MLSD for an unreadable folder, and then gives an empty LIST. One that it can read has `.` at least.
        let is_about_folder = matches!(refusal.code, 450 | 550);
        if plain_lines(control, hidden || is_about_folder, each)? == 0 && is_about_folder {
            return Err(refusal.refusal());
        }
        self.has_facts = false;
        Ok(())
    }
}

/// Gives the number of lines.
fn plain_lines(control: &mut ControlConnection, hidden: bool, each: &mut EachLine<'_>) -> LinkResult<usize> {
    // A server that takes `-a` for a name refuses it or lists nothing.
    if hidden && let Ok(count @ 1..) = answered(fetch(control, "LIST -a", parse_list, each))? {
        return Ok(count);
    }
    fetch(control, "LIST", parse_list, each)
}

/// Gives each bare name in the current folder, as a file of unknown size. It may be a folder or a link too.
pub fn names(control: &mut ControlConnection, hidden: bool, each: &mut EachLine<'_>) -> LinkResult<usize> {
    if hidden && let Ok(count @ 1..) = answered(fetch(control, "NLST -a", parse_name, each))? {
        return Ok(count);
    }
    fetch(control, "NLST", parse_name, each)
}

/// Some servers put the folder before the name, or a slash after that of a subfolder.
fn parse_name(line: &[u8]) -> ListingLine<'_> {
    match line.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) {
        None | Some(b"." | b"..") => ListingLine::Other,
        Some(name) => ListingLine::File { name, size: None, modified_ns: None },
    }
}

/// Gives the number of lines. A refusal means that none was given.
fn fetch(
    control: &mut ControlConnection,
    verb: &str,
    parse: fn(&[u8]) -> ListingLine<'_>,
    each: &mut EachLine<'_>,
) -> LinkResult<usize> {
    match control.ask_for_data(verb, b"", 0)? {
        Ok(data) => read_lines(control, DataReader(data), parse, each),
        Err(reply) => expect_empty(&reply).map(|()| 0),
    }
}

fn read_lines(
    control: &mut ControlConnection,
    data: DataReader,
    parse: fn(&[u8]) -> ListingLine<'_>,
    each: &mut EachLine<'_>,
) -> LinkResult<usize> {
    let (mut data, mut line, mut count) = (BufReader::new(data), Vec::new(), 0);
    while data.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(link_error)? > 0 {
        // A last line may lack its line end. The final reply tells whether it was cut off.
        let whole = line.strip_suffix(b"\n").or(((line.len() as u64) < MAX_LINE_BYTES).then_some(&line[..]));
        each(match whole.map(|line| parse(line.strip_suffix(b"\r").unwrap_or(line))) {
            None | Some(ListingLine::Unknown) => Err(ListingGap::UnknownLine(line.trim_ascii_end())),
            Some(parsed) => Ok(parsed),
        })?;
        count += 1;
        line.clear();
    }
    let reply = control.final_reply(data.into_inner().0)?;
    if count == 0 {
        return expect_empty(&reply).map(|()| 0);
    }
    if !is_success(&reply) {
        return Err(LinkError::Broken(reply.refusal().into_error()));
    }
    // Pure-FTPd gives the count in any language. `.` and `..` count against its limit, and may or may not be shown.
    let is_at = |limit: usize| {
        (count == limit || count == limit - 2) && reply.says_any(&[&format!("-{limit} "), &format!(" {limit} ")])
    };
    if reply.says_any(&["truncated"]) || LISTING_LIMITS.into_iter().any(is_at) {
        each(Err(ListingGap::CutShort(count)))?;
    }
    Ok(count)
}

fn is_success(reply: &FtpReply) -> bool {
    matches!(reply.code, 200 | 226 | 250)
}

/// For a reply that came with no line.
fn is_empty(reply: &FtpReply) -> bool {
    (is_success(reply) || (matches!(reply.code, 450 | 550) && reply.says_any(&EMPTY))) && !reply.says_any(&UNREADABLE)
}

fn expect_empty(reply: &FtpReply) -> LinkResult<()> {
    if is_empty(reply) {
        Ok(())
    } else if is_success(reply) {
        let error = Error::needs_person(reply.refusal().into_error().message());
        Err(LinkError::Refused(error.with_help("ask the server's owner to let this user read the folder")))
    } else {
        Err(reply.refusal())
    }
}
