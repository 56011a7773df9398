//! Moves state about: export and import of all of it, and the renaming or forgetting of a job's.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Entry, KeyRange, Txn, keys};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

use super::job::{Fence, Identity};
use super::version::{FORMAT_VERSION, IMPORTING, check_format};
use super::{State, actions, migrate, queue};

/// One line of an export. Keys are percent-encoded, and values are base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Format(u32),
    Entry {
        key: String,
        value: String,
    },
    /// The number of entries, which shows that none is missing.
    End(u64),
}

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const IMPORT_COMMIT_BYTES: usize = 4 << 20;

/// Whether a key belongs to this installation rather than to its jobs.
fn stays_behind(key: &[u8]) -> bool {
    key == keys::FORMAT || key == keys::TOKEN || key.starts_with(keys::CLUSTER) || actions::is_import(key)
}

impl State {
    /// Writes the state as of one moment, without the API token. Gives the number of entries.
    pub async fn export(&self, out: impl AsyncWrite + Unpin) -> Result<u64> {
        let mut out = BufWriter::new(out);
        let (sender, mut pages) = mpsc::channel::<Vec<Entry>>(2);
        let copy = async {
            write_line(&mut out, &Line::Format(FORMAT_VERSION)).await?;
            let mut entries = 0;
            while let Some(page) = pages.recv().await {
                for (key, value) in page.into_iter().filter(|(key, _)| !stays_behind(key)) {
                    let (key, value) = (percent_encode(&key, ESCAPED).to_string(), BASE64_STANDARD.encode(value));
                    write_line(&mut out, &Line::Entry { key, value }).await?;
                    entries += 1;
                }
            }
            Ok(entries)
        };
        let ((), entries) = tokio::try_join!(self.store.snapshot(sender), copy)?;
        write_line(&mut out, &Line::End(entries)).await?;
        out.flush().await?;
        Ok(entries)
    }

    /// Fills an empty state from an export. If the export is refused, the state is left empty. `own` goes into the commit that
    /// makes the import count.
    pub async fn import(&self, input: impl AsyncBufRead + Unpin, own: Txn) -> Result<u64> {
        if self.format().await? != IMPORTING {
            let mut pages = self.root().pages(KeyRange::prefix([]));
            while let Some(page) = pages.next().await? {
                if page.iter().any(|(key, _)| !stays_behind(key) && key != keys::UUID) {
                    return Err(Error::invalid("this state is not empty, so nothing was imported")
                        .with_help("import into a new folder or database, with --state"));
                }
            }
        }
        self.empty_with_format(IMPORTING).await?;
        let imported = self.copy_in(input, own).await;
        if imported.is_err() {
            self.empty_with_format(&FORMAT_VERSION.to_string()).await?;
        }
        imported
    }

    async fn empty_with_format(&self, format: &str) -> Result<()> {
        let mut txn = Txn::default();
        txn.clear(KeyRange::prefix([]));
        for key in [keys::UUID, keys::TOKEN] {
            if let Some(value) = self.root().get(key).await? {
                txn.put(key, value);
            }
        }
        txn.put(keys::FORMAT, format);
        self.root().commit(txn, Durability::Synced).await
    }

    async fn copy_in(&self, input: impl AsyncBufRead + Unpin, own: Txn) -> Result<u64> {
        let refused = |cause: String| {
            Error::invalid(format!("{cause}, so nothing was imported"))
                .with_help("give the whole output of `tidepoll state export` on standard input")
        };
        let (mut lines, mut number) = (input.lines(), 0);
        let (mut txn, mut entries, mut from) = (Txn::default(), None, FORMAT_VERSION);
        while let Some(text) = lines.next_line().await? {
            number += 1;
            let text = text.trim_start_matches('\u{feff}').trim();
            let wrong = || refused(format!("line {number} is not that of an export"));
            match (serde_json::from_str(text), entries) {
                _ if text.is_empty() => {}
                (Ok(Line::Format(format)), None) => {
                    from = check_format(&format.to_string()).map_err(|error| error.at("the export"))?;
                    entries = Some(0);
                }
                (Ok(Line::Entry { key, value }), Some(count)) => {
                    let key: Vec<u8> = percent_decode_str(&key).collect();
                    if stays_behind(&key) {
                        return Err(wrong());
                    }
                    let value = BASE64_STANDARD.decode(value).map_err(|_| wrong())?;
                    txn.put(key, value);
                    entries = Some(count + 1);
                }
                (Ok(Line::End(expected)), Some(count)) if expected == count => {
                    txn.merge(own);
                    txn.put(keys::FORMAT, from.to_string());
                    self.root().commit(txn, Durability::Synced).await?;
                    migrate::finish(&self.root(), from).await?;
                    return Ok(count);
                }
                (Ok(Line::End(expected)), Some(count)) => {
                    return Err(refused(format!("the export should hold {expected} entries, but holds {count}")));
                }
                _ => return Err(wrong()),
            }
            if txn.size_bytes() >= IMPORT_COMMIT_BYTES {
                self.root().commit(std::mem::take(&mut txn), Durability::Logged).await?;
            }
        }
        Err(refused("the export is cut short".to_owned()))
    }

    /// Every job that has state, by name.
    pub async fn catalog(&self) -> Result<Vec<(String, Identity)>> {
        let entries = self.root().nested(keys::CATALOG).all(KeyRange::prefix([])).await?;
        entries.iter().map(|(name, identity)| Ok((String::from_utf8_lossy(name).into(), decode(identity)?))).collect()
    }

    /// A job, among those that are `wanted`, whose state belongs to the source with `fingerprint`.
    pub async fn job_reading(&self, fingerprint: &str, wanted: impl Fn(&str) -> bool) -> Result<Option<String>> {
        for (name, identity) in self.root().nested(keys::CATALOG).all(KeyRange::prefix([])).await? {
            let name = String::from_utf8_lossy(&name);
            if wanted(&name) && decode::<Identity>(&identity)?.fingerprint.as_deref() == Some(fingerprint) {
                return Ok(Some(name.into_owned()));
            }
        }
        Ok(None)
    }

    /// Gives the state of the job `old`, which should no longer run, to the job `new`, which has none.
    pub async fn rename(&self, old: &str, new: &str) -> Result<()> {
        let (from, to) = (self.job(old), self.job(new));
        let identity = self.identity_of(old).await?;
        let (old_fence, new_fence) = (from.fence().await?, to.fence().await?);
        if to.identity().await?.is_some() {
            return Err(Error::invalid(format!("job \"{new}\" has state of its own"))
                .with_help(format!("to throw that away, run `tidepoll state forget {new}` first")));
        }
        let (mut txn, prefix) = (Txn::default(), keys::job(new));
        let mut pages = from.scope.pages(KeyRange::prefix([]));
        while let Some(page) = pages.next().await? {
            page.into_iter().for_each(|(key, value)| txn.put([prefix.as_slice(), &key].concat(), value));
        }
        let fence = old_fence.unwrap_or_default();
        let turn = fence.turn.max(new_fence.unwrap_or_default().turn) + 1;
        txn.save([prefix.as_slice(), keys::FENCE].concat(), &Fence { turn, ..fence });
        txn.save(to.catalog_key(), &identity);
        self.remove(old, Some(new), &mut txn).await?;
        to.fenced(new_fence).shared().commit(txn, Durability::Synced).await
    }

    /// Throws away all of a job's state, its dead letters included.
    pub async fn forget(&self, name: &str) -> Result<()> {
        let job = self.job(name);
        // A subscriber holds on to its queue even before its first poll.
        if queue::depth(&self.root(), name).await?.is_none() {
            self.identity_of(name).await?;
        }
        let mut txn = Txn::default();
        self.remove(name, None, &mut txn).await?;
        job.fenced(job.fence().await?).shared().commit(txn, Durability::Synced).await
    }

    /// Leaves only a moved fence, which stops a poll that is still under way.
    async fn remove(&self, name: &str, heir: Option<&str>, txn: &mut Txn) -> Result<()> {
        let job = self.job(name);
        let fence = job.fence().await?.unwrap_or_default();
        txn.clear(KeyRange::prefix(keys::job(name)));
        txn.save([keys::job(name).as_slice(), keys::FENCE].concat(), &Fence { turn: fence.turn + 1, ..fence });
        txn.delete(job.catalog_key());
        queue::move_subscriptions(&self.root(), name, heir, txn).await
    }

    async fn identity_of(&self, name: &str) -> Result<Identity> {
        if let Some(identity) = self.job(name).identity().await? {
            return Ok(identity);
        }
        let catalog = self.catalog().await?;
        let error = Error::invalid(format!("there is no state for a job \"{name}\""));
        Err(match nearest(name, catalog.iter().map(|(name, _)| name.as_str())).first() {
            Some(near) => error.with_help(format!("did you mean \"{near}\"?")),
            None => error,
        })
    }
}

async fn write_line(out: &mut (impl AsyncWrite + Unpin), line: &Line) -> Result<()> {
    let mut text = serde_json::to_vec(line).map_err(std::io::Error::from)?;
    text.push(b'\n');
    Ok(out.write_all(&text).await?)
}
