//! The TLS session of one control connection, which servers want each data connection to resume.
//!
//! Under TLS 1.3 each resumption spends a ticket, and ProFTPD gives no new one for an upload. So the
//! tickets are counted, and a connection that has run out is not used again.

use parking_lot::Mutex;
use rustls::NamedGroup;
use rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::pki_types::ServerName;

const KEPT_TICKETS: usize = 8;

#[derive(Debug, Default)]
pub struct Tickets {
    session: Mutex<Option<Tls12ClientSessionValue>>,
    /// Newest last. `None` until the server has given one.
    tickets: Mutex<Option<Vec<Tls13ClientSessionValue>>>,
    group: Mutex<Option<NamedGroup>>,
}

impl Tickets {
    pub fn have_run_out(&self) -> bool {
        self.tickets.lock().as_ref().is_some_and(Vec::is_empty)
    }
}

impl ClientSessionStore for Tickets {
    fn set_kx_hint(&self, _server: ServerName<'static>, group: NamedGroup) {
        *self.group.lock() = Some(group);
    }

    fn kx_hint(&self, _server: &ServerName<'_>) -> Option<NamedGroup> {
        *self.group.lock()
    }

    fn set_tls12_session(&self, _server: ServerName<'static>, session: Tls12ClientSessionValue) {
        *self.session.lock() = Some(session);
    }

    fn tls12_session(&self, _server: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.session.lock().clone()
    }

    fn remove_tls12_session(&self, _server: &ServerName<'static>) {
        *self.session.lock() = None;
    }

    fn insert_tls13_ticket(&self, _server: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut tickets = self.tickets.lock();
        let tickets = tickets.get_or_insert_default();
        if tickets.len() == KEPT_TICKETS {
            tickets.remove(0);
        }
        tickets.push(ticket);
    }

    fn take_tls13_ticket(&self, _server: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.tickets.lock().as_mut()?.pop()
    }
}
