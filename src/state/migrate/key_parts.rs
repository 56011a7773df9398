//! Takes the keys of a state apart.

/// A key up to and with its first slash, and the rest.
pub fn first_word(key: &[u8]) -> (&[u8], &[u8]) {
    key.split_at(key.iter().position(|&byte| byte == b'/').map_or(key.len(), |slash| slash + 1))
}

/// What follows the name of a job or a sink.
pub fn after_name(key: &[u8]) -> Option<&[u8]> {
    key.splitn(2, |&byte| byte == 0xfe).nth(1)
}
