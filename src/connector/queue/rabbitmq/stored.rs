//! What a job keeps of a queue. Its messages are numbered from 1, in the order in which the job takes them.
//!
//! All but `cuts` is under `keys::KEPT`, since a reset would otherwise lose rescued messages, and repeat those in doubt.
//!
//! | Key | Value |
//! |---|---|
//! | `position` | The last message that has succeeded |
//! | `session` | A random number for the connection that last gave messages their numbers |
//! | `window` | The most messages that it may have held, and so given back |
//! | `doubt/` + number | The identity of a message that the state has, and that the server may give again |
//! | `rescued/` + number | A message that was taken from a quorum queue before that would drop it |
//! | `cuts` | How many connections in a row were cut among the same messages |

use std::collections::{HashMap, VecDeque};

use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, numbered, trailing_number};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::delivery::{Identity, Message};

const POSITION: &[u8] = b"~kept/rabbitmq/position";
const SESSION: &[u8] = b"~kept/rabbitmq/session";
const WINDOW: &[u8] = b"~kept/rabbitmq/window";
const DOUBT: &[u8] = b"~kept/rabbitmq/doubt/";
const RESCUED: &[u8] = b"~kept/rabbitmq/rescued/";
const CUTS: &[u8] = b"cuts";

/// A server that crashes may forget acknowledgements, so the identities of this many messages are kept.
const REMEMBERED: u64 = 16 * 1024;

pub async fn position(state: &Scope) -> Result<u64> {
    Ok(state.load(POSITION).await?.unwrap_or(0))
}

/// `None` before the first.
pub async fn session(state: &Scope) -> Result<Option<u64>> {
    state.load(SESSION).await
}

pub async fn start_session(state: &Scope) -> Result<u64> {
    let (id, mut txn) = (fastrand::u64(..), Txn::default());
    txn.save(SESSION, &id);
    state.commit(txn, Durability::Logged).await.map(|()| id)
}

/// A quorum queue puts what goes back to it behind what went back earlier. So to keep their order, a connection must take at
/// once all that the last one held.
pub async fn window(state: &Scope) -> Result<Option<u16>> {
    state.load(WINDOW).await
}

pub fn set_window(window: u16, txn: &mut Txn) {
    txn.save(WINDOW, &window);
}

pub async fn cuts(state: &Scope) -> Result<u8> {
    Ok(state.load(CUTS).await?.unwrap_or(0))
}

pub async fn set_cuts(state: &Scope, count: u8) -> Result<()> {
    let mut txn = Txn::default();
    txn.save(CUTS, &count);
    state.commit(txn, Durability::Logged).await
}

pub fn set_position(position: u64, txn: &mut Txn) {
    txn.save(POSITION, &position);
    txn.set_watermark(&position.to_string());
}

pub fn add_doubt(number: u64, identity: &Identity, txn: &mut Txn) {
    txn.save(numbered(DOUBT, number), identity);
}

pub fn remove_doubt(number: u64, txn: &mut Txn) {
    txn.delete(numbered(DOUBT, number));
}

pub fn rescue(number: u64, message: &Message, txn: &mut Txn) {
    txn.save(numbered(RESCUED, number), message);
    add_doubt(number, &message.identity, txn);
}

/// Removes the rescued messages up to `position`.
pub fn forget_rescued(position: u64, txn: &mut Txn) {
    txn.clear(KeyRange::new(numbered(RESCUED, 0), numbered(RESCUED, position + 1)));
}

/// Removes the identities that fell out of memory while the job went from `earlier` to `position`.
pub fn forget_doubts(earlier: u64, position: u64, txn: &mut Txn) {
    const STEP: u64 = 4096;
    if position > REMEMBERED && position / STEP > earlier / STEP {
        txn.clear(KeyRange::new(numbered(DOUBT, 0), numbered(DOUBT, position - REMEMBERED)));
    }
}

/// Those after `position`, whose numbers follow it without a gap.
pub async fn rescued(state: &Scope, position: u64) -> Result<Vec<Message>> {
    let entries = state.all(KeyRange::prefix(RESCUED).after(&numbered(RESCUED, position))).await?;
    entries.iter().map(|(_, message)| decode(message)).collect()
}

/// The messages that the server may give again, though the state has them.
#[derive(Default)]
pub struct Doubts(HashMap<Identity, VecDeque<u64>>);

impl Doubts {
    pub async fn load(state: &Scope) -> Result<Self> {
        let mut doubts = Self::default();
        for (key, identity) in state.all(KeyRange::prefix(DOUBT)).await? {
            doubts.0.entry(decode(&identity)?).or_default().push_back(trailing_number(&key)?);
        }
        Ok(doubts)
    }

    /// The number of the message that this one repeats. Each stands for one repeat, so a twin is not lost with it.
    pub fn take(&mut self, identity: &Identity) -> Option<u64> {
        self.0.get_mut(identity)?.pop_front()
    }
}
