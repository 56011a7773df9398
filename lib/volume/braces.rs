//! Refuses a folder's name that looks like a template. `path` and `url` are none, though `file_name` and `move_to` are.

use tidepoll_base::error::{Error, Result};

/// Whether the text between two braces could be meant to be filled in, as `date`, `.shop` or `%Y` could, and a GUID not.
fn is_slot(inner: &[u8]) -> bool {
    let is_guid = inner.len() >= 32 && inner.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    inner.first().is_some_and(|first| first.is_ascii_alphabetic() || b".%_".contains(first)) && !is_guid
}

/// The folder that the setting `key` means by `written`. In it, `{{name}}` stands for `{name}`.
pub fn plain_folder(key: &str, written: &[u8]) -> Result<Vec<u8>> {
    let (mut folder, mut rest) = (Vec::new(), written);
    while let Some(close) = rest.iter().position(|byte| *byte == b'}') {
        let (through, after) = rest.split_at(close + 1);
        let open = through.iter().rposition(|byte| *byte == b'{').filter(|open| is_slot(&through[open + 1..close]));
        match (open, after) {
            (None, _) => folder.extend_from_slice(through),
            (Some(open), [b'}', ..]) if through[..open].ends_with(b"{") => {
                folder.extend(through[..open].iter().chain(&through[open + 1..close]));
                folder.push(b'}');
                rest = &after[1..];
                continue;
            }
            (Some(open), _) => return Err(not_filled_in(key, &String::from_utf8_lossy(&through[open..]))),
        }
        rest = after;
    }
    folder.extend_from_slice(rest);
    Ok(folder)
}

fn not_filled_in(key: &str, slot: &str) -> Error {
    Error::setting(key, format!("{slot} is not filled in here: `{key}` names one fixed folder")).with_help(format!(
        "name the folder above it. A sink's `file_name` makes such folders, and a source finds them with `recursive` and \
         `include`. If the braces are part of the folder's name, write {{{slot}}}"
    ))
}
