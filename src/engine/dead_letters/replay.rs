//! Reads the dead letters that someone has replayed or discarded, and the records behind them, at the start
//! of a pass. They stay in the state until they have succeeded.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Pages, Scope, Txn, keys};

use crate::connector::source::{Arrival, Chunk, Naming, Positions, Read};
use crate::state::carried::{self, Carried, ReadOrder};
use crate::state::letters::{FailurePoint, Letter, Replay};

/// Where replayed records take up their way again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplayRoute {
    /// The only sink that still lacks them.
    pub sink: Option<String>,
    pub transformed: bool,
    /// The ordering key of each.
    pub keys: Arc<[Option<u64>]>,
}

/// The replays that have been let in: their keys are no longer held back. By pipeline, in the order to be read.
#[derive(Default)]
pub struct Admitted(HashMap<String, Vec<AdmittedReplay>>);

impl Admitted {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Small, since there may be millions.
struct AdmittedReplay {
    id: u64,
    /// The id of the first letter of its key.
    rank: u64,
    size_bytes: u32,
    /// Whether it holds its key back before all sinks.
    holds_all_sinks: bool,
}

/// Lets go of the keys of all replays, and gives them in the order in which their records were read.
/// One whose point no longer exists returns to the list, since its records have nowhere to go.
pub async fn admit(scope: &Scope, exists: impl Fn(&FailurePoint) -> bool) -> Result<Admitted> {
    let (mut pages, mut admitted) = (scope.pages(KeyRange::prefix(keys::REPLAYS)), Admitted::default());
    let mut first_ids: HashMap<FailurePoint, HashMap<u64, u64>> = HashMap::new();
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
                let Letter { id, point, key, .. } = letter;
                let first_of = |key| *first_ids.entry(point.clone()).or_default().entry(key).or_insert(id);
                let (rank, holds_all_sinks) = (key.map_or(id, first_of), key.is_some() && point.sink.is_none());
                let size_bytes = value.len().try_into().unwrap_or(u32::MAX);
                admitted.0.entry(point.pipeline).or_default().push(AdmittedReplay {
                    id,
                    rank,
                    size_bytes,
                    holds_all_sinks,
                });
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
    for replays in admitted.0.values_mut() {
        replays.sort_unstable_by_key(|replay| (replay.holds_all_sinks, replay.rank, std::cmp::Reverse(replay.id)));
    }
    Ok(admitted)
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
pub struct Replayer<'a> {
    scope: Scope,
    marks_prefix: &'a [u8],
    unread: &'a [AdmittedReplay],
    loaded: VecDeque<Loaded>,
    /// The dead letter whose parked records are being read.
    behind: Option<(u64, Pages)>,
    ready: VecDeque<(Read, Option<ReplayRoute>)>,
}

struct Loaded {
    replay: Replay,
    /// Whether it stays stored once it has succeeded, until what it stands for is done too: the records behind it or,
    /// for the last, the removal of all the replays' marks.
    stays: bool,
}

impl<'a> Replayer<'a> {
    pub fn new(scope: &Scope, admitted: &'a Admitted, pipeline: &str, marks_prefix: &'a [u8]) -> Self {
        let unread = admitted.0.get(pipeline).map(Vec::as_slice).unwrap_or_default();
        Self {
            scope: scope.clone(),
            marks_prefix,
            unread,
            loaded: VecDeque::new(),
            behind: None,
            ready: VecDeque::new(),
        }
    }

    pub async fn next(&mut self) -> Result<Option<(Read, Option<ReplayRoute>)>> {
        while self.ready.is_empty() {
            if let Some((id, pages)) = self.behind.take() {
                self.read_parked(id, pages).await?;
            } else if !self.loaded.is_empty() {
                self.read_loaded();
            } else if !self.unread.is_empty() {
                self.load().await?;
            } else {
                return Ok(None);
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Loads about a batch of letters.
    async fn load(&mut self) -> Result<()> {
        let mut bytes = 0;
        let fits = |replay: &&AdmittedReplay| {
            bytes += replay.size_bytes as usize;
            bytes <= Batch::TARGET_BYTES
        };
        let (page, rest) = self.unread.split_at(self.unread.iter().take_while(fits).count().max(1));
        self.unread = rest;
        let ids = || page.iter().map(|replay| replay.id);
        let all_parked =
            KeyRange::new(keys::parked(ids().min().unwrap_or(0)), keys::parked(ids().max().unwrap_or(0) + 1));
        let may_have_parked = !self.scope.scan(&all_parked, 1).await?.is_empty();
        let entries: Vec<_> = ids().map(|id| numbered(keys::REPLAYS, id)).collect();
        for value in self.scope.get_many(entries).await?.into_iter().flatten() {
            let replay: Replay = decode(&value)?;
            let parked = KeyRange::prefix(keys::parked(replay.letter.id));
            let stays = may_have_parked && !self.scope.scan(&parked, 1).await?.is_empty();
            self.loaded.push_back(Loaded { replay, stays });
        }
        if let Some(last) = self.loaded.back_mut().filter(|_| rest.is_empty()) {
            last.stays = true;
        }
        Ok(())
    }

    /// Gives out the loaded letters up to and with the first that stays.
    fn read_loaded(&mut self) {
        let (mut letters, mut spent) = (Vec::new(), Txn::default());
        while let Some(Loaded { replay: Replay { letter, deliver }, stays }) = self.loaded.pop_front() {
            let id = letter.id;
            if deliver {
                letters.push(letter);
            } else if !stays {
                spent.delete(numbered(keys::REPLAYS, id));
            }
            if stays {
                self.behind = Some((id, self.scope.pages(KeyRange::prefix(keys::parked(id)))));
                break;
            }
        }
        if !spent.is_empty() {
            self.ready.push_back((Read::Boundary { progress: spent, stream: None }, None));
        }
        self.give_out(letters, LetterPlace::Listed { staying: self.behind.as_ref().map(|(id, _)| *id) });
    }

    async fn read_parked(&mut self, holder: u64, mut pages: Pages) -> Result<()> {
        if let Some(page) = pages.next().await? {
            self.give_out(
                page.iter().map(|(_, value)| decode(value)).collect::<Result<_>>()?,
                LetterPlace::Parked { holder },
            );
            self.behind = Some((holder, pages));
            return Ok(());
        }
        let mut done = Txn::default();
        done.delete(numbered(keys::REPLAYS, holder));
        if self.unread.is_empty() && self.loaded.is_empty() {
            done.clear(KeyRange::prefix(keys::REPLAY_MARKS).under(self.marks_prefix));
        }
        self.ready.push_back((Read::Boundary { progress: done, stream: None }, None));
        Ok(())
    }

    /// Makes one chunk of each run of letters that take the same route.
    fn give_out(&mut self, letters: Vec<Letter>, stored: LetterPlace) {
        let mut letters = letters.into_iter().peekable();
        while let Some(first) = letters.next() {
            let mut run = vec![first];
            while let Some(next) = letters.next_if(|next| go_together(&run[0], next)) {
                run.push(next);
            }
            self.ready.push_back(chunk(run, stored));
        }
    }
}

fn go_together(one: &Letter, other: &Letter) -> bool {
    let is_asked_for = |letter: &Letter| letter.carried.is_redelivered && letter.carried.read_at.is_none();
    one.file.is_none()
        && other.file.is_none()
        && is_asked_for(one) == is_asked_for(other)
        && one.carried.is_redelivered == other.carried.is_redelivered
        && one.carried.masks == other.carried.masks
        && one.form.description == other.form.description
        && (&one.point, one.transformed, &one.origin, &one.title_lines, one.line.is_some())
            == (&other.point, other.transformed, &other.origin, &other.title_lines, other.line.is_some())
}

/// `letters` is not empty, and they go together.
fn chunk(mut letters: Vec<Letter>, stored: LetterPlace) -> (Read, Option<ReplayRoute>) {
    for letter in letters.iter_mut().filter(|letter| !letter.carried.is_redelivered) {
        // One from before this was kept is older than all that have it.
        letter.carried.read_at.get_or_insert(ReadOrder { place: letter.id, ..ReadOrder::default() });
    }
    let (file, lines) = (letters[0].file.take(), letters.iter().filter_map(|letter| letter.line).collect());
    let (description, title_lines) = (letters[0].form.description.clone(), letters[0].title_lines.clone());
    let records = letters.iter_mut().map(|Letter { record, form, .. }| {
        (record.take().unwrap_or_else(|| "null".to_owned()), form.json_nulls.as_slice())
    });
    let documents = carried::restore(description.as_ref(), records).with_lines(lines).with_title_lines(title_lines);
    let batch = Arc::new(file.map_or(documents, Batch::file_part));
    let (first, keys) = (&letters[0], letters.iter().map(|letter| letter.key).collect());
    let route = ReplayRoute { sink: first.point.sink.clone(), transformed: first.transformed, keys };
    let origin = first.origin.as_str().into();
    (Read::Records(Chunk { batch, origin, positions: Arc::new(Replayed { letters, stored }) }), Some(route))
}

/// Puts the marks of a dead letter, and of the records behind it, under `keys::REPLAY_MARKS`.
fn stream(letter: u64) -> u128 {
    u128::from(u64::MAX) << 64 | u128::from(letter)
}

/// Where the letters of a chunk are stored.
#[derive(Clone, Copy)]
enum LetterPlace {
    /// Among the replays.
    Listed {
        staying: Option<u64>,
    },
    Parked {
        holder: u64,
    },
}

struct Replayed {
    /// Without their records, which are in the batch.
    letters: Vec<Letter>,
    stored: LetterPlace,
}

impl Positions for Replayed {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        for letter in &self.letters[records] {
            match self.stored {
                LetterPlace::Parked { holder } => txn.delete(numbered(&keys::parked(holder), letter.id)),
                LetterPlace::Listed { staying } if staying == Some(letter.id) => {
                    txn.save(numbered(keys::REPLAYS, letter.id), &Replay { letter: letter.clone(), deliver: false })
                }
                LetterPlace::Listed { .. } => txn.delete(numbered(keys::REPLAYS, letter.id)),
            }
        }
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        let id = self.letters[index].id;
        let head = if let LetterPlace::Parked { holder } = self.stored { holder } else { id };
        Naming::Stream { stream: stream(head), version: 0, ordinal: id }
    }

    fn carried(&self, index: usize) -> Option<&Carried> {
        Some(&self.letters[index].carried)
    }

    fn arrival(&self) -> Arrival {
        match &self.letters[0] {
            letter if letter.transformed => Arrival::Transformed,
            letter if letter.carried.is_redelivered => Arrival::Redelivered,
            letter if letter.point.sink.is_some() => Arrival::ForOneSink,
            _ => Arrival::New,
        }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.letters[index].item.clone())
    }
}
