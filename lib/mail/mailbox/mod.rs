//! A mailbox as a volume. This module does no more than wait for a `View`, on the caller's thread.

mod account;
mod index;
pub mod settings;
mod view;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};
use tidepoll_store::Scope;
use tidepoll_volume::settings::{Protocol, VolumeSettings};
use tidepoll_volume::{
    Attachment, ByRename, Content, Download, Filter, Found, Messages, Meta, Renamed, Staging, StagingOwner, Upload,
    Volume,
};
use tokio::runtime::Handle;

use self::account::Account;
use self::settings::MailKeys;
use self::view::View;

#[derive(Debug)]
pub struct MailboxSettings(pub MailKeys);

impl VolumeSettings for MailboxSettings {
    fn protocol(&self) -> Protocol {
        Protocol::Mail
    }

    fn url(&self) -> Option<&Secret> {
        let With(_, keys) = &self.0;
        Some(&keys.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(tls, keys) = &self.0;
        let account = Arc::new(Account::new(keys, tls, context)?);
        Ok(Arc::new(Mailbox::named(&account, account.mailbox())))
    }
}

struct Mailbox {
    account: Arc<Account>,
    name: String,
    location: String,
    visit: Mutex<Option<Arc<Visit>>>,
}

/// From `begin` to `rest`. A step of an abandoned poll may still be busy with an earlier one.
struct Visit {
    runtime: Handle,
    state: Option<Scope>,
    view: Mutex<Option<View>>,
}

impl Mailbox {
    fn named(account: &Arc<Account>, name: String) -> Self {
        let address = &account.server.address;
        let location = format!("{}://{}:{}/{name}", address.scheme, address.host, address.port);
        Self { account: Arc::clone(account), name, location, visit: Mutex::default() }
    }

    fn with_view<T>(&self, work: impl AsyncFnOnce(&mut View) -> Result<T>) -> Result<T> {
        let visit = self.visit.lock().clone().ok_or_else(|| Error::outage("the poll is over"))?;
        let placed =
            |error: Error| if error.class() == Class::BadRecord { error } else { error.at_public(&self.location) };
        let mut slot = visit.view.lock();
        let view = match &mut *slot {
            Some(view) => view,
            none => {
                let view = visit.runtime.block_on(View::new(&self.account, &self.name, visit.state.as_ref()));
                none.insert(view.map_err(placed)?)
            }
        };
        visit.runtime.block_on(work(view)).map_err(placed)
    }
}

impl Messages for Mailbox {
    fn begin(&self, state: Option<&Scope>) {
        let visit = Visit { runtime: Handle::current(), state: state.cloned(), view: Mutex::default() };
        *self.visit.lock() = Some(Arc::new(visit));
    }

    fn order_of(&self, message: &[u8]) -> Result<i64> {
        self.with_view(async |view: &mut View| {
            let order = view.index.named(message).map(|(uid, it)| (u64::from(it.received_s) << 32) | u64::from(uid));
            Ok(i64::MIN.wrapping_add_unsigned(order.unwrap_or(0)))
        })
    }

    fn known_attachments(&self, message: &[u8]) -> Result<Option<Vec<Attachment>>> {
        self.with_view(async |view: &mut View| Ok(view.known_attachments(message)))
    }

    fn attachments(&self, message: &[u8], next: &[&[u8]]) -> Result<Vec<Attachment>> {
        self.with_view(async |view: &mut View| view.attachments(message, next).await)
    }

    fn message_of(&self, file: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with_view(async |view: &mut View| {
            let found = view.locate(file).await?;
            Ok(found.and_then(|(uid, _)| view.index.entries.get(&uid)).map(|entry| entry.name.clone().into_bytes()))
        })
    }

    fn refused_sender(&self, message: &[u8]) -> Result<Option<String>> {
        self.with_view(async |view: &mut View| {
            Ok(view.index.named(message).map(|(_, it)| it.from.clone()).filter(|from| !self.account.takes_from(from)))
        })
    }

    fn describe(&self, file: &[u8]) -> Result<Option<String>> {
        self.with_view(async |view: &mut View| {
            let found = view.locate(file).await?;
            Ok(found.and_then(|(uid, _)| view.index.entries.get(&uid)).map(|entry| entry.description()))
        })
    }

    fn find(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with_view(async |view: &mut View| view.find(name).await)
    }

    fn content(&self, file: &[u8]) -> Result<Content> {
        self.with_view(async |view: &mut View| view.content(file).await)
    }

    fn dispose(&self, message: &[u8], move_to: Option<&str>) -> Result<()> {
        self.with_view(async |view: &mut View| view.dispose(message, move_to).await)
    }

    fn other_mailbox(&self, name: &str) -> Arc<dyn Messages> {
        let other = Self::named(&self.account, name.to_owned());
        other.begin(None);
        Arc::new(other)
    }
}

impl Volume for Mailbox {
    fn as_messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }

    fn location(&self) -> &str {
        &self.location
    }

    fn root(&self) -> &[u8] {
        self.name.as_bytes()
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn identity(&self) -> Result<Option<u128>> {
        Ok(Some(0))
    }

    fn is_folder(&self, path: &[u8]) -> Result<bool> {
        Ok(path.is_empty())
    }

    /// `found` may use this volume.
    fn list(&self, _filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let messages: Vec<(String, Meta)> = self.with_view(async |view: &mut View| {
            let wanted = view.index.entries.values().filter(|entry| self.account.takes_from(&entry.from));
            Ok(wanted.map(|entry| (entry.name.clone(), entry.meta())).collect())
        })?;
        messages.into_iter().try_for_each(|(name, meta)| found(Found::File(name.as_bytes(), meta)))
    }

    fn stat(&self, path: &[u8]) -> Result<Option<Meta>> {
        self.with_view(async |view: &mut View| match view.index.named(path) {
            Some((_, message)) => Ok(Some(message.meta())),
            None => Ok(view.locate(path).await?.map(|(_, attachment)| attachment.meta)),
        })
    }

    fn read(&self, _path: &[u8], _expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        Err(no_folder())
    }

    fn write(&self, _path: &[u8], _offset: u64) -> Result<Box<dyn Upload>> {
        Err(no_folder())
    }

    fn rename(&self, _from: &[u8], _to: &[u8], _replace: bool) -> Result<Renamed> {
        Err(no_folder())
    }

    fn remove(&self, _path: &[u8]) -> Result<()> {
        Err(no_folder())
    }

    fn make_folder(&self, _path: &[u8]) -> Result<()> {
        Err(no_folder())
    }

    fn sync_folder(&self, _path: &[u8]) -> Result<()> {
        Ok(())
    }

    fn staging(self: Arc<Self>, owner: StagingOwner) -> Arc<dyn Staging> {
        ByRename::on(self, owner)
    }

    fn rest(&self) {
        *self.visit.lock() = None;
    }
}

fn no_folder() -> Error {
    Error::invalid("a mailbox gives attachments only through their messages, and takes none")
}
