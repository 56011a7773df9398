//! Staging in a container: a file is the uncommitted blocks under its name, and committing their list publishes it.
//!
//! That works once, so blocks that are gone have landed, unless someone else may have dropped them by writing or
//! deleting that name. A note in the sink's state, under `blocks/STAGED`, marks each file for which that is so.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use chrono::Utc;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn};
use tokio::runtime::Handle;

use super::blocks;
use super::login::Azure;
use crate::access::Access;
use crate::interface::name_taken;
use crate::objects::client::{Client, RUNTIME};
use crate::objects::service::upload_of;
use crate::objects::spares::{self, Spares};
use crate::parallel::side_by_side;
use crate::path;
use crate::staging::{Multipart, StagedFile, Staging, StagingOwner, Upload};

const NOTES: &str = "blocks/";
/// Holds the staged name, which proves whose commit made the blob.
const TOKEN: &str = "x-ms-meta-tidepoll_commit";
/// Azure keeps uncommitted blocks for a week.
const KEPT_S: i64 = 6 * 86_400;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Known {
    /// No request that could commit it is under way, or has succeeded.
    Unsent,
    /// It may have been sent, and another blob has had its name. Only the token shows that it landed.
    Contested,
}

#[derive(Serialize, Deserialize)]
struct Note {
    known: Known,
    noted_s: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Its blocks wait. Another blob may have its name.
    Staged {
        is_unsent: bool,
        is_taken: bool,
    },
    Landed,
    /// Its blocks were dropped before it landed.
    Dropped,
    /// Nothing shows whether it landed.
    Unknown,
}

pub struct ByBlocks {
    client: Arc<Client<Azure>>,
    owner: StagingOwner,
    concurrency: usize,
    /// The state's connections live on it.
    runtime: Handle,
    finished: Arc<Mutex<HashMap<String, Multipart>>>,
    spares: Arc<Spares>,
}

impl ByBlocks {
    pub fn new(client: &Arc<Client<Azure>>, owner: StagingOwner, concurrency: usize) -> Self {
        let runtime = Handle::try_current().unwrap_or_else(|_| RUNTIME.handle().clone());
        Self {
            client: Arc::clone(client),
            owner,
            concurrency,
            runtime,
            finished: Arc::default(),
            spares: Arc::default(),
        }
    }

    fn known(&self, file: &StagedFile) -> Result<Option<Known>> {
        let note = self.runtime.block_on(self.owner.state.load(format!("{NOTES}{}", file.staged).as_bytes()))?;
        Ok(note.map(|note: Note| note.known))
    }

    fn note<'a>(
        &self,
        notes: impl IntoIterator<Item = (&'a StagedFile, Option<Known>)>,
        durability: Durability,
    ) -> Result<()> {
        let (mut txn, noted_s) = (Txn::default(), Utc::now().timestamp());
        for (file, known) in notes {
            let key = format!("{NOTES}{}", file.staged);
            match known {
                Some(known) => txn.save(key, &Note { known, noted_s }),
                None => txn.delete(key),
            }
        }
        self.runtime.block_on(self.owner.state.commit(txn, durability))
    }

    fn fate(&self, file: &StagedFile, folder: Option<u128>) -> Result<Fate> {
        let (upload, known) = (upload_of(file)?, self.known(file)?);
        let is_unsent = known == Some(Known::Unsent);
        // In this order: blocks that outlast a look at a free name can be dropped only by a new blob.
        let is_taken = self.client.head(&upload.key)?.is_some();
        if blocks::are_staged(&self.client, upload)? {
            return Ok(Fate::Staged { is_unsent, is_taken });
        } else if is_unsent {
            return Ok(Fate::Dropped);
        }
        let would_have_stayed = known.is_none()
            && !is_taken
            && folder == self.client.address.identity()
            && Utc::now().timestamp() - upload.begun_s < KEPT_S;
        Ok(match self.client.header(&upload.key, TOKEN)? {
            Some(token) if token == file.staged => Fate::Landed,
            None if would_have_stayed => Fate::Landed,
            _ => Fate::Unknown,
        })
    }

    /// The fate of each file, with its index. Committing a file drops the blocks of others of its name, so one that a
    /// later file replaces is left out.
    fn fates<'a>(&self, files: &'a [StagedFile], folder: Option<u128>) -> Result<Vec<(usize, &'a StagedFile, Fate)>> {
        let last: HashMap<&[u8], usize> =
            files.iter().enumerate().filter(|(_, file)| file.replace).map(|(at, file)| (&*file.name, at)).collect();
        let stays = |(at, file): &(usize, &StagedFile)| last.get(&*file.name).is_none_or(|last| last <= at);
        let files: Vec<_> = files.iter().enumerate().filter(stays).collect();
        let fates = side_by_side(self.concurrency, &files, |(_, file)| self.fate(file, folder));
        let settled = |((at, file), fate): ((usize, &'a StagedFile), Option<Fate>)| {
            Ok((at, file, fate.map_or_else(|| self.fate(file, folder), Ok)?))
        };
        files.into_iter().zip(fates).map(settled).collect()
    }

    /// `was_unsent` if this is the only request that can have committed it.
    fn send(&self, file: &StagedFile, was_unsent: bool) -> Result<()> {
        match blocks::commit(&self.client, upload_of(file)?, file.replace, &[(TOKEN, &file.staged)])? {
            Err(refusal) if refusal.is_taken() || refusal.code == "InvalidBlockList" => {
                let known = if was_unsent { Known::Unsent } else { Known::Contested };
                self.note([(file, Some(known))], Durability::Synced)?;
                Err(self.disturbed(file))
            }
            outcome => Ok(outcome?),
        }
    }

    /// Gives a file whose blocks were dropped the same blocks again.
    fn stage_again(&self, file: &StagedFile, content: &[u8]) -> Result<()> {
        let Multipart { key, id, .. } = upload_of(file)?;
        let mut upload = Box::new(blocks::writer(&self.client, key, id, None, |_| Ok(())));
        upload.write_all(content)?;
        upload.finish()
    }

    fn disturbed(&self, file: &StagedFile) -> Error {
        let (name, location) = (path::text(&file.name), &self.client.address.location);
        Error::outage(format!("someone wrote or deleted {name} in {location} during its upload, so it is tried again"))
    }
}

/// Whether a file cannot land, and none has.
fn is_void(fates: &[(usize, &StagedFile, Fate)]) -> bool {
    fates.iter().any(|(.., fate)| *fate == Fate::Dropped)
        && fates.iter().all(|(.., fate)| matches!(fate, Fate::Dropped | Fate::Staged { .. }))
}

impl Staging for ByBlocks {
    fn needs_names(&self) -> bool {
        true
    }

    fn stage(&self, staged: &str, name: &[u8], _access: &Access) -> Result<Box<dyn Upload>> {
        let finished = Arc::clone(&self.finished);
        let keep = move |upload: Multipart| {
            finished.lock().insert(upload.id.clone(), upload);
            Ok(())
        };
        Ok(Box::new(blocks::writer(
            &self.client,
            &self.client.address.key(name)?,
            staged,
            Some(Arc::clone(&self.spares)),
            keep,
        )))
    }

    fn seal(&self, files: &mut [StagedFile]) -> Result<Option<u128>> {
        for file in &mut *files {
            file.upload = self.finished.lock().remove(&file.staged);
            upload_of(file)?;
        }
        // The intent's sync makes them durable.
        self.runtime.block_on(self.owner.state.commit(self.spares.seal(files), Durability::Logged))?;
        self.note(files.iter().map(|file| (file, Some(Known::Unsent))), Durability::Logged)?;
        Ok(self.client.address.identity())
    }

    fn is_staged(&self, file: &StagedFile) -> Result<bool> {
        blocks::are_staged(&self.client, upload_of(file)?)
    }

    fn is_void(&self, files: &[StagedFile]) -> Result<bool> {
        Ok(is_void(&self.fates(files, None)?))
    }

    fn publish(&self, files: &[StagedFile], folder: Option<u128>, _may_number: bool) -> Result<Vec<usize>> {
        let mut fates = self.fates(files, folder)?;
        if let Some((_, file, _)) = fates.iter().find(|(.., fate)| *fate == Fate::Dropped).filter(|_| is_void(&fates)) {
            return Err(self.disturbed(file));
        }
        for (_, file, fate) in fates.iter_mut().filter(|(.., fate)| *fate == Fate::Dropped) {
            if let Some(content) = self.runtime.block_on(self.owner.state.get(&spares::key(&file.staged)))? {
                self.stage_again(file, &content)?;
                *fate = self.fate(file, folder)?;
            }
        }
        let (mut due, mut lost, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for &(index, file, fate) in &fates {
            match fate {
                Fate::Staged { is_taken: true, .. } if !file.replace => {
                    // Moving that blob away drops the blocks.
                    self.note([(file, Some(Known::Unsent))], Durability::Synced)?;
                    return Err(name_taken(&file.name, &self.client.address.location)
                        .with_help("move that blob away, and the job goes on"));
                }
                Fate::Staged { is_unsent, is_taken } => {
                    notes.push((file, is_taken.then_some(Known::Contested)));
                    due.push((file, is_unsent));
                }
                Fate::Landed => {}
                Fate::Dropped => lost.push(index),
                Fate::Unknown => {
                    notes.push((file, Some(Known::Contested)));
                    lost.push(index);
                }
            }
        }
        self.note(notes, Durability::Synced)?;
        // Numbered files appear in their order.
        let concurrency = if files.iter().all(|file| file.replace) { self.concurrency } else { 1 };
        let sent = side_by_side(concurrency, &due, |&(file, was_unsent)| Ok(self.send(file, was_unsent)));
        for (&(file, was_unsent), outcome) in due.iter().zip(sent) {
            outcome.unwrap_or_else(|| self.send(file, was_unsent))?;
        }
        let landed = files.iter().enumerate().filter(|(index, _)| lost.binary_search(index).is_err());
        let mut txn = Txn::default();
        for (_, file) in landed {
            txn.delete(format!("{NOTES}{}", file.staged));
            txn.delete(spares::key(&file.staged));
        }
        self.runtime.block_on(self.owner.state.commit(txn, Durability::Logged))?;
        let cause = "a blob of that name was written or deleted meanwhile, or the upload is a week old";
        self.client.require_voucher(&Vec::from_iter(lost.iter().map(|&index| &files[index])), folder, cause)?;
        Ok(lost)
    }

    /// Removing an old marker drops the blocks of the new one, so those are staged again.
    fn publish_markers(&self, markers: &[StagedFile], folder: Option<u128>) -> Result<Vec<usize>> {
        for (_, marker, _) in self.fates(markers, folder)?.into_iter().filter(|(.., fate)| *fate == Fate::Dropped) {
            self.stage_again(marker, marker.text.as_bytes())?;
        }
        self.publish(markers, folder, false)
    }

    /// Only Azure can drop blocks without touching a blob of their name.
    fn discard(&self, staged: &str) -> Result<()> {
        self.finished.lock().remove(staged);
        Ok(())
    }

    /// A fresh note may still be needed by the intent that has just been published.
    fn discard_stale(&self, _spared: Option<&str>) -> Result<()> {
        self.runtime.block_on(spares::remove_all(&self.owner.state))?;
        let mut txn = Txn::default();
        for (key, note) in self.runtime.block_on(self.owner.state.all(KeyRange::prefix(NOTES)))? {
            if Utc::now().timestamp() - decode::<Note>(&note)?.noted_s > KEPT_S {
                txn.delete(key);
            }
        }
        self.runtime.block_on(self.owner.state.commit(txn, Durability::Logged))
    }
}
