//! Why a value cannot be cast.

/// What is wrong with a value, and the way out.
#[derive(Clone, Copy)]
pub struct Refusal(pub &'static str, pub &'static str);
