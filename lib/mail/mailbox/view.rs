//! A mailbox during one poll. Each use of a UID first makes sure that the mailbox has not been renumbered.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Scope;
use tidepoll_volume::{Attachment, Content, ServerAddress, path};

use super::account::Account;
use super::index::Index;
use crate::imap::{Fetched, Session};
use crate::message::heading::{FIELDS, Heading};
use crate::message::parts::{self, Part};

/// A poll holds a few hundred bytes for each.
const MAX_MESSAGES: u32 = 1_000_000;
/// So many UIDs keep a command under 8 KB, which servers are asked to take.
const HEADERS_AT_ONCE: usize = 500;
/// Small messages are downloaded together, up to this size.
const AHEAD_BYTES: u64 = 4 << 20;
/// How many of the latest messages a search by name downloads, if no poll has.
const SEARCHED_MESSAGES: usize = 100;

pub struct View {
    account: Arc<Account>,
    mailbox: String,
    validity: u32,
    pub index: Index,
    /// The messages of the last download, each with its `$meta.mail`.
    held: HashMap<u32, (Arc<str>, Vec<Part>)>,
}

impl View {
    /// Brings the index up to date, and fetches no body.
    pub async fn new(account: &Arc<Account>, mailbox: &str, state: Option<&Scope>) -> Result<Self> {
        let selected = account.with_session(async |session: &mut Session| session.select(mailbox, false).await).await?;
        if selected.count > MAX_MESSAGES {
            return Err(Error::needs_person(format!("the mailbox has more than {MAX_MESSAGES} messages"))
                .with_help("move old ones to another mailbox, as after = \"move\" does"));
        }
        let ServerAddress { host, port, user, .. } = &account.server.address;
        let numbering = format!("{user}@{host}:{port}/{mailbox} {}", selected.validity);
        let mut view = Self {
            account: Arc::clone(account),
            mailbox: mailbox.to_owned(),
            validity: selected.validity,
            index: Index::load(state, &numbering, selected.next_uid).await?,
            held: HashMap::new(),
        };
        for uids in view.find_new(selected.count as usize).await?.chunks(HEADERS_AT_ONCE) {
            let headers = view.ask(false, async |session: &mut Session| session.headers(uids, &FIELDS).await).await?;
            for Fetched { uid, size, received_s, content } in headers {
                let (size, received_s) = size.zip(received_s).ok_or_else(|| {
                    Error::outage(format!("the server gives no size or no date for the message with UID {uid}"))
                })?;
                let heading = Heading::of(&content.unwrap_or_default());
                view.index.add(uid, heading, size, received_s.clamp(0, u32::MAX.into()) as u32);
            }
            view.index.save().await?;
        }
        view.index.save().await.map(|()| view)
    }

    /// The UIDs that the index lacks. All are listed only if the `count` of messages shows that some have gone.
    async fn find_new(&mut self, count: usize) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        if count > 0 {
            let first = self.index.entries.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
            let new = self.ask(false, async |session: &mut Session| session.uids_from(first).await).await?;
            if self.index.entries.len() + new.len() == count {
                return Ok(new);
            }
            all = self.ask(false, async |session: &mut Session| session.uids_from(1).await).await?;
        }
        let gone: Vec<u32> = self.index.entries.keys().copied().filter(|uid| all.binary_search(uid).is_err()).collect();
        gone.into_iter().for_each(|uid| self.index.forget(uid));
        all.retain(|uid| !self.index.entries.contains_key(uid));
        Ok(all)
    }

    pub fn known_attachments(&self, name: &[u8]) -> Option<Vec<Attachment>> {
        self.index.named(name).map_or_else(|| Some(Vec::new()), |(_, entry)| entry.attachments(self.account.max_bytes))
    }

    pub async fn attachments(&mut self, message: &[u8], next: &[&[u8]]) -> Result<Vec<Attachment>> {
        if self.known_attachments(message).is_none() {
            let (mut uids, mut bytes) = (Vec::new(), 0);
            for (uid, entry) in [&message].into_iter().chain(next).filter_map(|name| self.index.named(name)) {
                bytes += u64::from(entry.size);
                if !uids.is_empty() && bytes > AHEAD_BYTES {
                    break;
                }
                uids.extend(entry.attachments(self.account.max_bytes).is_none().then_some(uid));
            }
            self.download(&uids).await?;
        }
        Ok(self.known_attachments(message).unwrap_or_default())
    }

    /// With the UID of its message. After a renumbering that takes a download.
    pub async fn locate(&mut self, file: &[u8]) -> Result<Option<(u32, Attachment)>> {
        let folder = path::split(file).0;
        if self.index.named(folder).is_none() {
            for uid in self.index.unopened_for(folder) {
                if self.index.named(folder).is_none() {
                    self.attachments_by_uid(uid).await?;
                }
            }
        }
        let found = self.known_attachments(folder).unwrap_or_default().into_iter().find(|it| it.path == file);
        Ok(self.index.named(folder).map(|(uid, _)| uid).zip(found))
    }

    pub async fn find(&mut self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let uids: Vec<u32> = self.index.entries.keys().rev().copied().collect();
        for (age, uid) in uids.into_iter().enumerate() {
            let attachments = match self.index.entries.get(&uid) {
                Some(entry) if age >= SEARCHED_MESSAGES => {
                    entry.attachments(self.account.max_bytes).unwrap_or_default()
                }
                _ => self.attachments_by_uid(uid).await?,
            };
            if let Some(found) = attachments.into_iter().find(|it| path::split(&it.path).1 == name) {
                return Ok(Some(found.path));
            }
        }
        Ok(None)
    }

    pub async fn content(&mut self, file: &[u8]) -> Result<Content> {
        let left = || Error::outage("the message has left the mailbox");
        let (uid, _) = self.locate(file).await?.ok_or_else(left)?;
        if let Some(entry) = self.index.entries.get(&uid).filter(|entry| entry.opened.is_none()) {
            let (from, size, most) = (&entry.from, entry.size, self.account.max_bytes);
            return Err(Error::bad_record(format!(
                "the message from {from:?} has {size} bytes, and `max_size` is {most}"
            ))
            .with_help("raise `max_size`"));
        }
        if !self.held.contains_key(&uid) {
            self.download(&[uid]).await?;
        }
        let (mail, parts) = self.held.get(&uid).ok_or_else(left)?;
        let part = parts.iter().find(|part| part.name.as_bytes() == path::split(file).1).ok_or_else(left)?;
        let bytes = part.content.clone().map_err(|why| Error::bad_record(why).with_help("have it sent again"))?;
        Ok(Content { bytes, mail: Arc::clone(mail), charset: part.charset.clone(), sealed: part.sealed })
    }

    pub async fn dispose(&mut self, message: &[u8], move_to: Option<&str>) -> Result<()> {
        let Some((uid, _)) = self.index.named(message) else { return Ok(()) };
        self.ask(true, async |session: &mut Session| session.remove(uid, move_to).await).await?;
        self.index.forget(uid);
        self.index.save().await
    }

    async fn attachments_by_uid(&mut self, uid: u32) -> Result<Vec<Attachment>> {
        let name = self.index.entries.get(&uid).map(|entry| entry.name.clone()).unwrap_or_default();
        self.attachments(name.as_bytes(), &[]).await
    }

    async fn download(&mut self, uids: &[u32]) -> Result<()> {
        self.held.clear();
        let messages = self.ask(false, async |session: &mut Session| session.messages(uids).await).await?;
        for Fetched { uid, content, .. } in messages {
            let raw = content.unwrap_or_default();
            let parts = parts::attachments(&raw);
            let earlier = self.index.entries.get(&uid).and_then(|entry| entry.opened.as_ref());
            if earlier.is_none_or(|earlier| earlier.hash == parts::hash_of(&parts)) {
                self.index.open(uid, &parts);
                self.held.insert(uid, (Heading::of(&raw).json(), parts));
            }
        }
        // It has gone, or has changed and is new to the next poll.
        for uid in uids.iter().filter(|uid| !self.held.contains_key(uid)) {
            self.index.forget(*uid);
        }
        self.index.save().await
    }

    async fn ask<T>(&self, to_write: bool, work: impl AsyncFn(&mut Session) -> Result<T>) -> Result<T> {
        let checked = async |session: &mut Session| {
            let open =
                session.selected.clone().filter(|it| it.mailbox == self.mailbox && (it.is_writable || !to_write));
            let selected = match open {
                Some(selected) => selected,
                None => session.select(&self.mailbox, to_write).await?,
            };
            if selected.validity != self.validity {
                return Err(Error::outage("the mailbox was renumbered during the poll"));
            }
            work(session).await
        };
        self.account.with_session(checked).await
    }
}
