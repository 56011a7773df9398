//! Reads the lists that `parent` names, from the outermost down. Each is set aside whole before the next step, so that
//! neither memory nor the life of a page's cursor limits its length.

use std::collections::HashMap;
use std::io::{Read as _, Seek, Write};
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::codec::{pack, unpack};
use xxhash_rust::xxh3::xxh3_64;

use super::cursor::ApiCursor;
use super::failures::Failures;
use super::parent::Parent;
use super::resource::Resource;
use super::rules::Rules;
use super::scan::Scan;
use crate::connector::source::Read;

/// A longer list goes to a temporary file.
const MEMORY_BYTES: usize = 1024 * 1024;
/// Each costs about 40 bytes while its list is read.
const MOST_PARENTS: usize = 5_000_000;

/// One `parent` table.
pub struct Level {
    pub list: Resource,
    pub key: Vec<String>,
    /// How many of its items are worked on at a time.
    pub concurrency: usize,
}

/// Blocks of parents, each after its length.
pub struct ParentList {
    file: Arc<Mutex<SpooledTempFile>>,
    blocks: usize,
    pub len: usize,
    /// Of the requests that it came from.
    pub answers: Answers,
}

/// For how many parents a `url` was found, and for how many it was not.
#[derive(Clone, Copy, Default)]
pub struct Answers {
    pub found: usize,
    pub gone: usize,
}

impl Answers {
    pub fn note(&mut self, scan: &Scan) {
        *(if scan.is_gone { &mut self.gone } else { &mut self.found }) += 1;
    }
}

/// A list that is being read.
struct Listing {
    list: ParentList,
    /// By parent: a hash of what is asked for under it.
    known: HashMap<u128, u64>,
}

impl Level {
    /// Its items under each of `above`, or at the top. `below` is what is asked for under each item. A part that fails
    /// is left out, and noted in `failures`.
    pub async fn read(
        &self,
        above: Option<(&Self, ParentList)>,
        below: &Rules,
        failures: &Failures<'_>,
    ) -> Result<ParentList> {
        let file = Arc::new(Mutex::new(SpooledTempFile::new(MEMORY_BYTES)));
        let list = ParentList { file, blocks: 0, len: 0, answers: Answers::default() };
        let listing = tokio::sync::Mutex::new(Listing { list, known: HashMap::new() });
        match above {
            None => {
                if let Err(error) = self.read_under(None, below, &listing, failures).await {
                    failures.note(error);
                }
            }
            Some((level, parents)) => {
                let listing = &listing;
                let read = |parent: Arc<Parent>| async move {
                    let read = self.read_under(Some(&parent), below, listing, failures).await;
                    failures.go_on(read.map_err(|error| parent.blame(error))).await
                };
                parents.stream().try_for_each_concurrent(level.concurrency, read).await?;
            }
        }
        Ok(listing.into_inner().list)
    }

    async fn read_under(
        &self,
        above: Option<&Arc<Parent>>,
        below: &Rules,
        listing: &tokio::sync::Mutex<Listing>,
        failures: &Failures<'_>,
    ) -> Result<()> {
        let mut scan = self.scan(above).await?;
        while let Some(items) = self.next_items(&mut scan, above).await? {
            let (mut listing, mut block) = (listing.lock().await, Vec::new());
            for item in items {
                match item.and_then(|parent| listing.admit(parent, below)) {
                    Ok(parent) => block.extend(parent),
                    Err(error) => failures.note(error.at(self.place())),
                }
            }
            if listing.known.len() > MOST_PARENTS {
                return Err(Error::needs_person(format!("{} has more than {MOST_PARENTS} items", self.place()))
                    .with_help("divide them among several jobs, with a filter in `parent.url`"));
            }
            listing.list.push(block).await?;
        }
        listing.lock().await.list.answers.note(&scan);
        Ok(())
    }

    /// For `check --connect`.
    pub async fn first(&self, above: Option<&Arc<Parent>>) -> Result<Option<Parent>> {
        let items = self.next_items(&mut self.scan(above).await?, above).await?;
        items.into_iter().flatten().next().transpose().map_err(|error| error.at(self.place()))
    }

    fn place(&self) -> String {
        format!("the list of parents at {}", self.list.rules.origin)
    }

    async fn scan(&self, above: Option<&Arc<Parent>>) -> Result<Scan> {
        let list = self.list.under(above);
        Scan::new(&list.rules, &list.pager, None, ApiCursor::default()).await
    }

    async fn next_items(&self, scan: &mut Scan, above: Option<&Arc<Parent>>) -> Result<Option<Vec<Result<Parent>>>> {
        loop {
            match scan.read().await.map_err(|error| error.at("`parent`"))? {
                Read::End => return Ok(None),
                Read::Records(chunk) => {
                    let parent = |record| Parent::new(record, &self.key, above.map(|above| &**above));
                    return Ok(Some(chunk.batch.records().map(parent).collect()));
                }
                Read::Bad(bad) => return Ok(Some(vec![Err(bad.error.with_class(Class::NeedsPerson))])),
                Read::Progress(_) | Read::Boundary { .. } => {}
            }
        }
    }
}

impl Listing {
    /// `None` for one that the list has had before, as when its pages shift.
    fn admit(&mut self, parent: Parent, below: &Rules) -> Result<Option<Parent>> {
        let fields: Vec<_> = below.parent_fields().map(|field| parent.field(field)).collect();
        let asked = xxh3_64(&pack(&fields));
        match self.known.insert(parent.id(), asked) {
            None => Ok(Some(parent)),
            Some(earlier) if earlier == asked => Ok(None),
            Some(_) => Err(parent.blame(
                Error::needs_person("two items have this key, and would share one watermark")
                    .with_help("set `parent.key` to fields that tell them apart"),
            )),
        }
    }
}

impl ParentList {
    async fn push(&mut self, block: Vec<Parent>) -> Result<()> {
        let (file, bytes) = (Arc::clone(&self.file), pack(&block));
        let write =
            move || Ok(file.lock().write_all(&[(bytes.len() as u64).to_be_bytes().as_slice(), &bytes].concat())?);
        blocking::run(write).await.map_err(|error| error.at("cannot hold the list of parents in TMPDIR"))?;
        (self.blocks, self.len) = (self.blocks + 1, self.len + block.len());
        Ok(())
    }

    /// All of them, in order. One stream must have ended before the next is begun.
    pub fn stream(&self) -> BoxStream<'static, Result<Arc<Parent>>> {
        let file = Arc::clone(&self.file);
        let read_block = move |number: usize| {
            let file = Arc::clone(&file);
            blocking::run(move || {
                let (mut file, mut length) = (file.lock(), [0; 8]);
                if number == 0 {
                    file.rewind()?;
                }
                file.read_exact(&mut length)?;
                let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
                file.read_exact(&mut bytes)?;
                let block: Vec<Result<Arc<Parent>>> =
                    unpack::<Vec<Parent>>(&bytes)?.into_iter().map(Arc::new).map(Ok).collect();
                Ok(stream::iter(block))
            })
        };
        stream::iter(0..self.blocks).then(read_block).try_flatten().boxed()
    }
}
