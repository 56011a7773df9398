//! The layout of the state's keys.

pub const WATERMARK: &[u8] = b"watermark";
pub const NOTICES: &[u8] = b"notice/";
