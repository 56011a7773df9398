//! As much of IMAP as a source needs. Messages are named by UID, and none is ever marked as seen.

mod names;
pub mod sign_in;

use std::sync::Arc;

use async_imap::imap_proto::{AttributeValue, Capability, MailboxDatum, Response, ResponseCode, Status};
use bytes::Bytes;
use chrono::DateTime;
use tidepoll_base::error::{Error, Result};

use self::sign_in::{SignIn, broken};
use crate::link::Link;
use crate::server::Server;

pub struct Session {
    client: async_imap::Session<Link>,
    server: Arc<Server>,
    can_move: bool,
    /// Without UIDPLUS, an expunge also removes what others have flagged as deleted.
    can_expunge_one: bool,
    delimiter: Option<String>,
    pub selected: Option<Selected>,
}

/// A mailbox, as it was when it was opened.
#[derive(Clone, Default)]
pub struct Selected {
    pub mailbox: String,
    pub is_writable: bool,
    pub validity: u32,
    pub next_uid: Option<u32>,
    pub count: u32,
}

/// What a server has given of one message.
#[derive(Default)]
pub struct Fetched {
    pub uid: u32,
    pub size: Option<u32>,
    /// When it arrived, in seconds since 1970.
    pub received_s: Option<i64>,
    pub content: Option<Bytes>,
}

impl Session {
    pub async fn connect(server: &Arc<Server>, sign_in: &SignIn) -> Result<Self> {
        let (client, server) = (sign_in.connect(server).await?, Arc::clone(server));
        let mut session =
            Self { client, server, can_move: false, can_expunge_one: false, delimiter: None, selected: None };
        let mut offers = Vec::new();
        let note = |response: &Response<'_>| {
            let Response::Capabilities(all) = response else { return };
            for offer in all {
                if let Capability::Atom(name) = offer {
                    offers.push(name.to_uppercase());
                }
            }
        };
        session.run("CAPABILITY", note).await?;
        let has = |name: &str| offers.iter().any(|offer| offer == name || offer == "IMAP4REV2");
        (session.can_move, session.can_expunge_one) = (has("MOVE"), has("UIDPLUS"));
        Ok(session)
    }

    /// `mailbox` has `/` between its levels.
    pub async fn select(&mut self, mailbox: &str, to_write: bool) -> Result<Selected> {
        self.selected = None;
        let command = format!("{} {}", if to_write { "SELECT" } else { "EXAMINE" }, self.spell(mailbox).await?);
        let mut selected = Selected { mailbox: mailbox.to_owned(), is_writable: to_write, ..Selected::default() };
        let note = |response: &Response<'_>| match response {
            Response::MailboxData(MailboxDatum::Exists(count)) => selected.count = *count,
            Response::Data { outcome, .. } | Response::Done { outcome, .. } => match outcome.code {
                Some(ResponseCode::UidValidity(validity)) => selected.validity = validity,
                Some(ResponseCode::UidNext(next)) => selected.next_uid = Some(next),
                Some(ResponseCode::ReadOnly) => selected.is_writable = false,
                _ => {}
            },
            _ => {}
        };
        if let Err(said) = self.ask(&command, note).await? {
            return Err(Error::outage(format!("the mailbox {mailbox:?} cannot be opened: {said}"))
                .with_help("create it, or fix its name"));
        }
        if selected.validity == 0 {
            return Err(Error::needs_person("the server gives no UIDVALIDITY, so its messages cannot be told apart"));
        }
        if to_write && !selected.is_writable {
            return Err(may_not_remove());
        }
        Ok(self.selected.insert(selected).clone())
    }

    /// The UIDs from `first` on, in order.
    pub async fn uids_from(&mut self, first: u32) -> Result<Vec<u32>> {
        let fetched = self.fetch_set(&format!("{first}:*"), "").await?;
        // `9:*` also gives the last message if its UID is lower.
        let mut uids: Vec<u32> = fetched.into_iter().map(|it| it.uid).filter(|&uid| uid >= first).collect();
        uids.sort_unstable();
        uids.dedup();
        Ok(uids)
    }

    /// With these fields of each header as the content. A message that has gone is left out.
    pub async fn headers(&mut self, uids: &[u32], fields: &[&str]) -> Result<Vec<Fetched>> {
        self.fetch(uids, &format!(" INTERNALDATE RFC822.SIZE BODY.PEEK[HEADER.FIELDS ({})]", fields.join(" ")), 0).await
    }

    /// As `headers`, with all of each message.
    pub async fn messages(&mut self, uids: &[u32]) -> Result<Vec<Fetched>> {
        // Dovecot gives no bytes for one that another session has just expunged.
        self.fetch(uids, " BODY.PEEK[]", 1).await
    }

    /// Deletes the message, or moves it to a mailbox that is made if need be. No other message is touched.
    pub async fn remove(&mut self, uid: u32, move_to: Option<&str>) -> Result<()> {
        let is_moved = self.can_move && move_to.is_some();
        if !is_moved && !self.can_expunge_one {
            return Err(Error::needs_person(
                "the server lacks UIDPLUS, so it would also expunge what others have flagged as deleted",
            )
            .with_help("remove `after` and `failed_to`; no message is delivered twice without them"));
        }
        if let Some(target) = move_to {
            let target = self.spell(target).await?;
            let command = format!("UID {} {uid} {target}", if is_moved { "MOVE" } else { "COPY" });
            if self.ask(&command, |_| {}).await?.is_err() {
                // If it is there already, the second try says what is wrong.
                let _ = self.ask(&format!("CREATE {target}"), |_| {}).await?;
                self.change(&command).await?;
            }
        }
        if !is_moved {
            self.change(&format!("UID STORE {uid} +FLAGS.SILENT (\\Deleted)")).await?;
            self.change(&format!("UID EXPUNGE {uid}")).await?;
        }
        // A server may answer OK and do nothing, for want of rights.
        if self.has(uid).await? {
            return Err(may_not_remove());
        }
        Ok(())
    }

    async fn has(&mut self, uid: u32) -> Result<bool> {
        Ok(self.fetch_set(&uid.to_string(), "").await?.iter().any(|it| it.uid == uid))
    }

    /// In the order of their UIDs. Content of less than `min_bytes` counts as none.
    async fn fetch(&mut self, uids: &[u32], items: &str, min_bytes: usize) -> Result<Vec<Fetched>> {
        let set: Vec<String> = uids.iter().map(u32::to_string).collect();
        let mut fetched = self.fetch_set(&set.join(","), items).await?;
        // A server also reports, unasked, the flags that others change.
        fetched.retain(|it| it.content.as_ref().is_some_and(|it| it.len() >= min_bytes) && uids.contains(&it.uid));
        fetched.sort_by_key(|it| it.uid);
        fetched.dedup_by_key(|it| it.uid);
        for &uid in uids {
            if fetched.binary_search_by_key(&uid, |it| it.uid).is_err() && self.has(uid).await? {
                return Err(Error::outage(format!(
                    "the server lists the message with UID {uid}, but does not give it"
                )));
            }
        }
        Ok(fetched)
    }

    async fn fetch_set(&mut self, set: &str, items: &str) -> Result<Vec<Fetched>> {
        let mut all = Vec::new();
        let note = |response: &Response<'_>| {
            if let Response::Fetch(_, attributes) = response {
                all.push(Fetched::of(attributes));
            }
        };
        self.run(&format!("UID FETCH {set} (UID{items})"), note).await?;
        Ok(all)
    }

    /// A mailbox's name as a command takes it.
    async fn spell(&mut self, mailbox: &str) -> Result<String> {
        if self.delimiter.is_none() && mailbox.contains('/') {
            let mut delimiter = None;
            let note = |response: &Response<'_>| {
                if let Response::MailboxData(MailboxDatum::List(list)) = response {
                    delimiter = list.delimiter.as_deref().map(|it| it.replace("\\\\", "\\"));
                }
            };
            self.run("LIST \"\" \"\"", note).await?;
            self.delimiter = delimiter;
        }
        Ok(names::quoted(&mailbox.replace('/', self.delimiter.as_deref().unwrap_or("/"))))
    }

    async fn change(&mut self, command: &str) -> Result<()> {
        self.ask(command, |_| {}).await?.map_err(|said| {
            Error::needs_person(format!("the server refused to move or delete a message: {said}"))
                .with_help("let this user do so, or fix `move_to`; the message is not delivered again meanwhile")
        })
    }

    async fn run(&mut self, command: &str, each: impl FnMut(&Response<'_>)) -> Result<()> {
        self.ask(command, each).await?.map_err(|said| Error::outage(format!("the server said: {said}")))
    }

    /// Shows `each` every response. The inner error is the server's refusal. async-imap's own `fetch` would take one
    /// for the end of the messages.
    async fn ask(&mut self, command: &str, mut each: impl FnMut(&Response<'_>)) -> Result<Result<(), String>> {
        let own = self.client.run_command(command).await.map_err(|error| broken(error, &self.server))?;
        loop {
            let response = self.client.read_response().await.map_err(|error| broken(error.into(), &self.server))?;
            let response = response.ok_or_else(|| Error::outage("the server closed the connection"))?;
            each(response.parsed());
            if let Response::Done { tag, status, outcome } = response.parsed()
                && *tag == own
            {
                let said = || self.server.quote(outcome.information.as_deref().unwrap_or_default());
                return Ok(if *status == Status::Ok { Ok(()) } else { Err(said()) });
            }
        }
    }
}

impl Fetched {
    fn of(attributes: &[AttributeValue<'_>]) -> Self {
        let mut fetched = Self::default();
        for attribute in attributes {
            match attribute {
                AttributeValue::Uid(uid) => fetched.uid = *uid,
                AttributeValue::Rfc822Size(size) => fetched.size = Some(*size),
                AttributeValue::InternalDate(text) => {
                    let time = DateTime::parse_from_str(text.trim(), "%d-%b-%Y %H:%M:%S %z");
                    fetched.received_s = time.ok().map(|time| time.timestamp());
                }
                AttributeValue::BodySection { data, .. } => {
                    fetched.content = Some(Bytes::copy_from_slice(data.as_deref().unwrap_or_default()));
                }
                _ => {}
            }
        }
        fetched
    }
}

fn may_not_remove() -> Error {
    Error::needs_person("this user may not move or delete messages")
        .with_help("allow that, or remove `after` and `failed_to`; no message is delivered twice without them")
}
