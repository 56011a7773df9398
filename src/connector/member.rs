//! One of the things that a source lists, such as a table. It becomes an ordinary job.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// What follows the family's name in its job's.
    pub name: String,
    /// Its `${each.FIELD}`, as the server spells them.
    pub variables: BTreeMap<String, String>,
    /// Whatever else its settings depend on. Its job is built again when this changes.
    pub detail: String,
}
