//! What the intent holds of a commit: all that is needed to publish it, after a crash too.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::volume::{StagedFile, Staging};

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// `Volume::identity` when the files were staged.
    pub folder: Option<u128>,
    pub files: Vec<StagedFile>,
    /// What the commit stores in the sink's scope, which recovery needs before it is there.
    pub seq: u64,
}

impl Receipt {
    pub fn publish(&self, staging: &dyn Staging, may_number: bool) -> Result<()> {
        staging.publish(&self.files, self.folder, may_number)
    }
}
