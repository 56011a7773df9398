//! The values of a long session's `COUNT(DISTINCT)`. A session is stored anew whenever it grows, so all but a few of
//! its values get entries of their own, and are read again only when it closes.
//!
//! Those lie under the start that the session had then. The sessions of a key never overlap, so each finds its values
//! between its start and its end, also after it has joined others.

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::aggregate::{MAX_DISTINCT, Partial};
use tidepoll_store::codec::damaged;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::panes::place_of;
use super::stored::{Group, WINDOWS};
use crate::stage::keyed::{key_of, timed};

/// By the hash of the group, the session's start, the number of the aggregate, and the hash of the value.
pub const DISTINCT: &[u8] = b"sql/distinct/";
/// How many values stay in a session. One that has fewer has none elsewhere.
const KEPT: usize = if cfg!(test) { 2 } else { 1024 };

/// `entry` is the key under which the session is due.
fn key_at(entry: &[u8], micros: i64) -> Vec<u8> {
    let group = place_of(entry).get(WINDOWS.len() + 8..).unwrap_or_default();
    timed(&[DISTINCT, &key_of(group).to_be_bytes()].concat(), micros)
}

pub fn move_out(entry: &[u8], session: &mut Group, txn: &mut Txn) {
    for (number, partial) in (0_u16..).zip(&mut session.partials) {
        if let Partial::Distinct(values) = partial
            && values.len() > KEPT
            && let Some(&cut) = values.iter().nth(KEPT)
        {
            let prefix = key_at(entry, session.start);
            for value in values.split_off(&cut) {
                txn.put([&prefix[..], &number.to_be_bytes(), &value.to_be_bytes()].concat(), []);
            }
        }
    }
}

/// Their entries are removed in `txn`.
pub async fn bring_back(entry: &[u8], session: &mut Group, state: &Scope, txn: &mut Txn) -> Result<()> {
    if !session.partials.iter().any(|partial| matches!(partial, Partial::Distinct(values) if values.len() >= KEPT)) {
        return Ok(());
    }
    let range = KeyRange::new(key_at(entry, session.start), key_at(entry, session.end));
    let mut pages = state.pages(range.clone());
    while let Some(page) = pages.next().await? {
        for (key, _) in page {
            let [high, low, value @ ..] = *key.last_chunk::<18>().ok_or_else(|| damaged("a key is cut short"))?;
            let number = usize::from(u16::from_be_bytes([high, low]));
            if let Some(Partial::Distinct(values)) = session.partials.get_mut(number)
                && values.len() <= MAX_DISTINCT
            {
                values.insert(u128::from_be_bytes(value));
            }
        }
    }
    txn.clear(range);
    Ok(())
}
