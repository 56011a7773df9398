//! Paths as bytes with `/` between names, since a file's name need not be UTF-8.

use std::borrow::Cow;

/// The longest name that common file systems take.
pub const NAME_BYTES: usize = 255;

pub fn text(path: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(path)
}

/// `path` from `folder`, unless it is absolute.
pub fn join(folder: &[u8], path: &[u8]) -> Vec<u8> {
    match (folder, path) {
        ([], _) | (_, [b'/', ..]) => path.to_vec(),
        ([.., b'/'], _) | (_, []) => [folder, path].concat(),
        _ => [folder, b"/", path].concat(),
    }
}

/// The folder, which is empty for a bare name, and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |at| (&path[..at.max(1)], &path[at + 1..]))
}

/// The stem, and the extension with its dot. `.csv.gz` is one extension.
pub fn split_extension(name: &[u8]) -> (&[u8], &[u8]) {
    let last_dot = |name: &[u8]| memchr::memrchr(b'.', name).filter(|&at| at > 0).unwrap_or(name.len());
    let at = last_dot(name);
    let packed = [&b".gz"[..], b".zst"].iter().any(|packing| name[at..].eq_ignore_ascii_case(packing));
    name.split_at(if packed { last_dot(&name[..at]) } else { at })
}

/// As `split_extension`, but `.json.pgp` and the like are one extension too.
fn split_extensions(name: &[u8]) -> (&[u8], &[u8]) {
    const WRAPPERS: [&str; 15] =
        ["pgp", "gpg", "asc", "age", "enc", "p7m", "sig", "zip", "7z", "bz2", "xz", "lz4", "br", "gz", "zst"];
    let mut stem = split_extension(name).0;
    loop {
        let outer = name[stem.len()..].split(|&byte| byte == b'.').nth(1).unwrap_or_default();
        let (shorter, inner) = split_extension(stem);
        // The date in `report.2026-03-01.zip` is no extension.
        let is_extension = inner.get(1).is_some_and(u8::is_ascii_alphabetic)
            && inner.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'.');
        if !is_extension || !WRAPPERS.iter().any(|wrapper| outer.eq_ignore_ascii_case(wrapper.as_bytes())) {
            return name.split_at(stem.len());
        }
        stem = shorter;
    }
}

/// `a.csv` as `a-2.csv`, with the stem cut short if the name would be too long. 0 leaves it as it is.
pub fn numbered(path: &[u8], number: u64) -> Vec<u8> {
    if number == 0 {
        return path.to_vec();
    }
    let (folder, name) = split(path);
    let (stem, extension) = split_extensions(name);
    let tail = [format!("-{number}").as_bytes(), extension].concat();
    let room = NAME_BYTES.saturating_sub(tail.len()).min(stem.len());
    let kept = std::str::from_utf8(stem).map_or(room, |stem| stem.floor_char_boundary(room));
    join(folder, &[&stem[..kept], &tail].concat())
}

/// Whether `path` is relative and leads only downwards.
pub fn is_inside(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..") && !name.contains(&0))
}

/// Without `.`, doubled or trailing slashes, and with each `..` resolved that can be.
pub fn normalize(path: &[u8]) -> Vec<u8> {
    let mut names: Vec<&[u8]> = Vec::new();
    for name in path.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if names.last().is_some_and(|last| *last != b"..") => drop(names.pop()),
            _ => names.push(name),
        }
    }
    [if path.starts_with(b"/") { &b"/"[..] } else { b"" }, &names.join(&b'/')].concat()
}

/// What follows `folder` in `path`, if `path` is that folder or lies in it. Both must be normalized.
pub fn strip_folder<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(folder)? {
        rest if folder.is_empty() => (rest.is_empty() || is_inside(rest)).then_some(rest),
        rest if rest.is_empty() || folder == b"/" => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

#[cfg(test)]
#[path = "tests/path.rs"]
mod tests;
