//! One of the things that a source lists, such as a table. It becomes an ordinary job.

use std::collections::BTreeMap;

use tidepoll_store::Scope;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// What follows the family's name in its job's.
    pub name: String,
    /// Its `${each.FIELD}`, as the server spells them.
    pub variables: BTreeMap<String, String>,
    /// Whatever else its settings depend on. Its job is built again when this changes.
    pub detail: String,
}

/// What a family needs to tell how its members have changed.
pub struct FamilyPast {
    /// The family's own part of the state.
    pub state: Scope,
    /// By the name of each member that has run: its source's fingerprint.
    pub fingerprints: BTreeMap<String, String>,
    /// The settings of the job's transforms, which may single a member out by its name.
    pub transforms: String,
}
