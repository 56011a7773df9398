//! Mail, in over IMAP and out over SMTP.

mod attachments;
mod mailbox;
mod senders;
mod sink;

use crate::support::mail::{attachment, message};
use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const KEEP_BAD: &str = "on_error = 'dead-letter'";

/// A job from the mailbox to `out/`. `top` comes before its tables, and `keys` after those of its source.
fn job(site: &Site, dovecot: &Dovecot, top: &str, keys: &str) {
    site.job(&[top, ONE_TRY, "[source]", &dovecot.keys(), keys, TO_FOLDER]);
}

/// A message whose `orders.csv` has one record.
fn order(id: i64) -> String {
    message(id, &[attachment("orders.csv", csv([id]))])
}

fn fails(site: &Site) -> Outcome {
    site.try_run(&["run", "--once"]).exits(1)
}

fn explained(site: &Site, item: &str) -> String {
    site.run(&["explain", "job", item]).stdout
}
