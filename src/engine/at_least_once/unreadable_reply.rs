//! A target has taken a request, and its reply does not say what became of the records. To send them again could
//! make each twice, so the sink stays blocked, across restarts, until someone triggers the job or resets it.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Txn, keys};

use crate::engine::pass::context::Pass;

#[derive(Serialize, Deserialize)]
struct UnreadableReply {
    generation: u64,
    message: String,
    help: Option<String>,
    #[serde(default)]
    public_message: Option<String>,
}

impl UnreadableReply {
    fn into_error(self, pass: &Pass<'_>) -> Error {
        let error = self.public_message.into_iter().fold(Error::needs_person(self.message), Error::with_public_cause);
        self.help.into_iter().fold(error, Error::with_help).with_more_help(format!(
            "the server may have taken these records, so nothing more is sent until `tidepoll trigger {}`, which \
             sends them again",
            pass.settings.job
        ))
    }
}

/// Adds the block to `txn`, and gives its error.
pub fn block(pass: &Pass<'_>, sink: &str, cause: &Error, txn: &mut Txn) -> Error {
    let (message, help) = (cause.message().to_owned(), cause.help().map(str::to_owned));
    let stored = UnreadableReply {
        generation: pass.claim.fence.generation,
        message,
        help,
        public_message: Some(cause.public_message()),
    };
    txn.save(keys::named(keys::UNREADABLE_REPLIES, sink), &stored);
    stored.into_error(pass)
}

/// Fails if the sink is blocked.
pub async fn check(pass: &Pass<'_>, sink: &str) -> Result<()> {
    match pass.scope.load::<UnreadableReply>(&keys::named(keys::UNREADABLE_REPLIES, sink)).await? {
        Some(stored) if stored.generation == pass.claim.fence.generation => Err(stored.into_error(pass)),
        _ => Ok(()),
    }
}
