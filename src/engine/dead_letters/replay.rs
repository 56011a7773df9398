//! Reads the dead letters that someone has replayed or discarded, and the records behind them, at the start
//! of a pass. They stay in the state until they have succeeded.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::connector::source::{Chunk, Naming, Positions, Read};
use crate::error::Result;
use crate::record::{Batch, DocumentBuilder};
use crate::state::codec::{decode, numbered};
use crate::state::letters::{FailurePoint, Letter, Replay};
use crate::state::{Durability, KeyRange, Pages, Scope, Txn, keys};

/// Where replayed records take up their way again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplayRoute {
    /// The only sink that still lacks them.
    pub sink: Option<String>,
    pub transformed: bool,
    pub key: Option<u64>,
}

/// A replay that has been let in: its key is no longer held back.
pub struct AdmittedReplay {
    pub point: FailurePoint,
    key: Option<u64>,
    id: u64,
}

/// Lets go of the keys of all replays, and gives them in the order in which their records were read.
/// One whose point no longer exists returns to the list, since its records have nowhere to go.
pub async fn admit(scope: &Scope, exists: impl Fn(&FailurePoint) -> bool) -> Result<Vec<AdmittedReplay>> {
    let (mut pages, mut admitted) = (scope.pages(KeyRange::prefix(keys::REPLAYS)), Vec::new());
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (entry, value) in page {
            let Replay { letter, deliver } = decode(&value)?;
            if let Some(hold) = letter.key.map(|key| numbered(&letter.point.holds(), key))
                && scope.count(&hold).await? == letter.id
            {
                txn.delete(hold);
            }
            if exists(&letter.point) {
                admitted.push(AdmittedReplay { point: letter.point, key: letter.key, id: letter.id });
                continue;
            }
            list_parked(scope, letter.id).await?;
            txn.delete(entry);

            if deliver {
                tracing::warn!("dead letter {} is back in the list: the job no longer has the sink for it", letter.id);
                Letter { key: None, ..letter }.keep(&mut txn);
            }
        }
        scope.commit(txn, Durability::Logged).await?;
    }
    // What a sink refused had passed the shared failure point, so it is older than what that point holds. Of two
    // letters for one key, the later was made while the earlier was replayed, from its first records.
    let mut first_ids = HashMap::new();
    let mut rank = |replay: &AdmittedReplay| match replay.key {
        Some(key) => *first_ids.entry((replay.point.clone(), key)).or_insert(replay.id),
        None => replay.id,
    };
    let mut ranked: Vec<_> = admitted.into_iter().map(|replay| (rank(&replay), replay)).collect();
    ranked.sort_by_key(|(rank, replay)| {
        (replay.key.is_some() && replay.point.sink.is_none(), *rank, std::cmp::Reverse(replay.id))
    });
    Ok(ranked.into_iter().map(|(_, replay)| replay).collect())
}

/// Makes dead letters of the records behind one, where people can see them.
async fn list_parked(scope: &Scope, holder: u64) -> Result<()> {
    let mut pages = scope.pages(KeyRange::prefix(keys::parked(holder)));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (entry, value) in page {
            let error = format!("it waited behind dead letter {holder}, for a sink that the job no longer has");
            Letter { key: None, error, ..decode(&value)? }.keep(&mut txn);
            txn.delete(entry);
        }
        scope.commit(txn, Durability::Logged).await?;
    }
    Ok(())
}

/// Its progress is in the job's scope.
pub struct Replayer {
    scope: Scope,
    ids: VecDeque<u64>,
    /// The dead letter whose parked records are being read.
    behind: Option<(u64, Pages)>,
    ready: VecDeque<(Read, Option<ReplayRoute>)>,
}

impl Replayer {
    pub fn new(scope: &Scope, admitted: &[AdmittedReplay], pipeline: &str) -> Self {
        let ids = admitted.iter().filter(|replay| replay.point.pipeline == pipeline).map(|replay| replay.id).collect();
        Self { scope: scope.clone(), ids, behind: None, ready: VecDeque::new() }
    }

    pub async fn next(&mut self) -> Result<Option<(Read, Option<ReplayRoute>)>> {
        while self.ready.is_empty() {
            if let Some((id, pages)) = &mut self.behind {
                let id = *id;
                match pages.next().await? {
                    Some(page) => {
                        let letters: Vec<Letter> =
                            page.iter().map(|(_, value)| decode(value)).collect::<Result<_>>()?;
                        let same = |one: &Letter, other: &Letter| {
                            (one.transformed, &one.origin, one.line.is_some())
                                == (other.transformed, &other.origin, other.line.is_some())
                        };
                        self.ready.extend(letters.chunk_by(same).map(|run| chunk(run, Some(id))));
                    }
                    None => {
                        let mut done = Txn::default();
                        done.delete(numbered(keys::REPLAYS, id));

                        self.ready.push_back((Read::Boundary { progress: done, stream: Some(stream(id)) }, None));
                        self.behind = None;
                    }
                }
            } else if let Some(id) = self.ids.pop_front() {
                let replay: Option<Replay> = self.scope.load(&numbered(keys::REPLAYS, id)).await?;
                self.ready.extend(replay.filter(|replay| replay.deliver).map(|replay| chunk(&[replay.letter], None)));
                self.behind = Some((id, self.scope.pages(KeyRange::prefix(keys::parked(id)))));
            } else {
                return Ok(None);
            }
        }
        Ok(self.ready.pop_front())
    }
}

/// `letters` is not empty, and they all take the same route.
fn chunk(letters: &[Letter], behind: Option<u64>) -> (Read, Option<ReplayRoute>) {
    let mut documents = DocumentBuilder::default();
    letters.iter().for_each(|letter| documents.push(letter.record.as_deref().unwrap_or("null")));
    let (first, lines) = (&letters[0], letters.iter().filter_map(|letter| letter.line).collect());
    let batch = first.file.clone().map_or_else(|| documents.finish().with_lines(lines), Batch::file_part);
    let route = ReplayRoute { sink: first.point.sink.clone(), transformed: first.transformed, key: first.key };
    let positions = Arc::new(Replayed { letters: letters.to_vec(), behind });
    (Read::Records(Chunk { batch: Arc::new(batch), origin: first.origin.as_str().into(), positions }), Some(route))
}

/// Puts the marks of a dead letter, and of the records behind it, under `keys::REPLAY_MARKS`.
fn stream(letter: u64) -> u128 {
    u128::from(u64::MAX) << 64 | u128::from(letter)
}

struct Replayed {
    letters: Vec<Letter>,
    behind: Option<u64>,
}

impl Positions for Replayed {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        for letter in &self.letters[records] {
            match self.behind {
                Some(holder) => txn.delete(numbered(&keys::parked(holder), letter.id)),
                None => {
                    txn.save(numbered(keys::REPLAYS, letter.id), &Replay { letter: letter.clone(), deliver: false })
                }
            }
        }
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        let id = self.letters[index].id;
        Naming::Stream { stream: stream(self.behind.unwrap_or(id)), version: 0, ordinal: id }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.letters[index].item.clone())
    }
}
