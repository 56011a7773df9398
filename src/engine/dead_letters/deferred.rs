//! Records that a step dropped in favour of one which then became a dead letter. They get another turn, as replays.
//!
//! They are stored with the progress that passes them. A replay needs an id, which cannot be had at that moment.

use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, encode, numbered};
use tidepoll_store::{Durability, KeyRange, Txn, keys};
use xxhash_rust::xxh3::xxh3_64;

use super::writer;
use crate::engine::commits::Commits;
use crate::engine::settings::JobSettings;
use crate::state::letters::{Letter, Replay};

/// After this many turns a record becomes a dead letter itself. Else a key with many bad records would cost a pass for each.
const MAX_TURNS: u8 = 8;

/// Adds `letter`, which has no id yet, to a transaction in the job's scope.
pub fn defer(mut letter: Letter, step: &str, txn: &mut Txn) {
    letter.carried.deferred_by = Some(step.to_owned());
    letter.carried.turns += 1;
    let read_at = letter.carried.read_at.unwrap_or_default();
    let key =
        [read_at.turn, read_at.pass, read_at.place].iter().fold(keys::DEFERRED.to_vec(), |key, n| numbered(&key, *n));
    // One source record may have left several dead letters, at one sink or at several.
    let own = xxh3_64(&encode(&(&letter.point, &letter.record)));
    txn.save(numbered(&key, own), &letter);
}

/// Makes replays of them, in the order in which they were read. Says whether there were any.
pub async fn store_as_replays(commits: &Commits<'_>, settings: &JobSettings) -> Result<bool> {
    let (mut pages, mut has_any) = (commits.claim.scope.pages(KeyRange::prefix(keys::DEFERRED)), false);
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (key, value) in page {
            let mut letter = Letter { id: commits.next_letter_id().await?, ..decode(&value)? };
            if letter.carried.turns <= MAX_TURNS {
                txn.save(numbered(keys::REPLAYS, letter.id), &Replay { letter, deliver: true });
            } else {
                letter.error =
                    format!("it was not tried: {MAX_TURNS} records with its `dedupe` key failed just before it");
                writer::list(letter, settings, &mut txn)?;
            }
            txn.delete(key);
            has_any = true;
        }
        commits.commit(txn, Durability::Logged).await?;
    }
    Ok(has_any)
}
