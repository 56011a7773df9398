//! What is known of each message, so that neither it nor its header is fetched twice. The ledger alone says what is delivered.
//!
//! | Key | Value |
//! |---|---|
//! | `mail/numbering` | The server, user, mailbox and UIDVALIDITY that the UIDs belong to |
//! | `mail/uid/UID` | The message's `Entry` |

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, numbered, trailing_number};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tidepoll_volume::{Attachment, Meta, Role, SECOND_NS, Stamp, path};

use crate::message::heading::Heading;
use crate::message::parts::{self, Part, WHOLE_MESSAGE};

const NUMBERING: &[u8] = b"mail/numbering";
const UIDS: &[u8] = b"mail/uid/";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The message's path: its heading's name, and a number if an earlier message has that too.
    pub name: String,
    pub size: u32,
    /// When it arrived, in seconds since 1970.
    pub received_s: u32,
    pub from: String,
    is_distinct: bool,
    pub opened: Option<Opened>,
}

/// What a download has shown.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    /// The heading's name, some of `hash`, and a number if the message is there twice.
    folder: String,
    pub hash: u64,
    /// The name, size and role of each attachment.
    files: Vec<(String, u64, Role)>,
}

impl Entry {
    pub fn meta(&self) -> Meta {
        // A message that was passed over must not cover a later one that merely looks the same.
        self.meta_of(self.size.into(), if self.is_distinct { 0 } else { self.received_s.into() })
    }

    /// It leaves out the subject, which may hold what a record does.
    pub fn description(&self) -> String {
        let arrived = DateTime::from_timestamp(self.received_s.into(), 0).unwrap_or_default();
        let arrived = arrived.to_rfc3339_opts(SecondsFormat::Secs, true);
        format!("the message from {:?} that arrived at {arrived}", self.from)
    }

    fn meta_of(&self, size: u64, tag: u64) -> Meta {
        Stamp { size, modified_ns: Some(i64::from(self.received_s) * SECOND_NS), tag: Some(tag) }.into()
    }

    /// `None` if they are unknown. A message above `max_bytes` is its own one attachment.
    pub fn attachments(&self, max_bytes: u64) -> Option<Vec<Attachment>> {
        let Some(Opened { folder, hash, files }) = &self.opened else {
            let path = || format!("{}/{WHOLE_MESSAGE}", self.name).into_bytes();
            let is_too_large = u64::from(self.size) > max_bytes;
            return is_too_large.then(|| vec![Attachment { path: path(), meta: self.meta(), role: Role::Sealed }]);
        };
        let attachment = |(name, size, role): &(String, u64, Role)| Attachment {
            path: path::join(folder.as_bytes(), name.as_bytes()),
            meta: self.meta_of(*size, *hash),
            role: *role,
        };
        Some(files.iter().map(attachment).collect())
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(self.opened.as_ref().map(|opened| &opened.folder))
    }
}

pub struct Index {
    pub entries: BTreeMap<u32, Entry>,
    /// The UID for each message's name, and for each folder of attachments.
    uids: BTreeMap<String, u32>,
    state: Option<Scope>,
    unsaved: Txn,
}

impl Index {
    /// It is empty if what is stored belongs to another `numbering`, or has a UID that the server has yet to give out.
    pub async fn load(state: Option<&Scope>, numbering: &str, next_uid: Option<u32>) -> Result<Self> {
        let mut index =
            Self { entries: BTreeMap::new(), uids: BTreeMap::new(), state: state.cloned(), unsaved: Txn::default() };
        let Some(state) = state else { return Ok(index) };
        let mut is_valid = state.get(NUMBERING).await?.is_some_and(|stored| stored == numbering.as_bytes());
        let (mut pages, mut entries) = (state.pages(KeyRange::prefix(UIDS)), Vec::new());
        while is_valid && let Some(page) = pages.next().await? {
            for (key, value) in page {
                let uid = trailing_number(&key)? as u32;
                is_valid &= next_uid.is_none_or(|next| uid < next);
                entries.push((uid, decode::<Entry>(&value)?));
            }
        }
        if is_valid {
            index.uids =
                entries.iter().flat_map(|(uid, entry)| entry.names().map(|name| (name.clone(), *uid))).collect();
            index.entries = entries.into_iter().collect();
        } else {
            index.unsaved.clear(KeyRange::prefix(UIDS));
            index.unsaved.put(NUMBERING, numbering);
            index.save().await?;
        }
        Ok(index)
    }

    pub async fn save(&mut self) -> Result<()> {
        let changes = std::mem::take(&mut self.unsaved);
        let Some(state) = &self.state else { return Ok(()) };
        state.commit(changes, Durability::Logged).await
    }

    pub fn add(&mut self, uid: u32, heading: Heading, size: u32, received_s: u32) {
        let (name, is_distinct) = (self.claim(heading.name(), uid), heading.is_distinct());
        let entry = Entry { name, size, received_s, from: heading.from, is_distinct, opened: None };
        self.unsaved.save(numbered(UIDS, uid.into()), &entry);
        self.entries.insert(uid, entry);
    }

    /// Notes what a message holds, unless that is known.
    pub fn open(&mut self, uid: u32, parts: &[Part]) {
        let Some(entry) = self.entries.get(&uid).filter(|entry| entry.opened.is_none()) else { return };
        let (heading, hash) = (entry.name.split('~').next().unwrap_or_default(), parts::hash_of(parts));
        let folder = self.claim(format!("{heading}-{:010}", hash >> 32), uid);
        let size = |part: &Part| part.content.as_ref().map_or(0, |content| content.len() as u64);
        let files = parts.iter().map(|part| (part.name.clone(), size(part), part.role)).collect();
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.opened = Some(Opened { folder, hash, files });
            self.unsaved.save(numbered(UIDS, uid.into()), &*entry);
        }
    }

    pub fn forget(&mut self, uid: u32) {
        for name in self.entries.remove(&uid).iter().flat_map(Entry::names) {
            self.uids.remove(name);
        }
        self.unsaved.delete(numbered(UIDS, uid.into()));
    }

    /// By a message's path, or the folder of its attachments.
    pub fn named(&self, name: &[u8]) -> Option<(u32, &Entry)> {
        let uid = *self.uids.get(&*path::text(name))?;
        Some((uid, self.entries.get(&uid)?))
    }

    /// The messages that may turn out to have this folder of attachments.
    pub fn unopened_for(&self, folder: &[u8]) -> Vec<u32> {
        let folder = path::text(folder);
        let Some((heading, _)) = folder.rsplit_once('-') else { return Vec::new() };
        let uids = self.uids.get(heading).into_iter().chain(self.numbered_forms(heading).map(|(_, uid)| uid));
        uids.copied().filter(|uid| self.entries.get(uid).is_some_and(|entry| entry.opened.is_none())).collect()
    }

    /// `name`, or else its next numbered form.
    fn claim(&mut self, name: String, uid: u32) -> String {
        let last = self.numbered_forms(&name).next_back().and_then(|(form, _)| form.rsplit('~').next()?.parse().ok());
        let last: Option<u32> = last.or_else(|| self.uids.contains_key(&name).then_some(0));
        let name = last.map_or_else(|| name.clone(), |last| format!("{name}~{:07}", last + 1));
        self.uids.insert(name.clone(), uid);
        name
    }

    fn numbered_forms(&self, name: &str) -> std::collections::btree_map::Range<'_, String, u32> {
        self.uids.range(format!("{name}~")..format!("{name}~~"))
    }
}
