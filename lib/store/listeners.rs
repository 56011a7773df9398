//! Wakes those in this process who wait for a shared log.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Who in this process waits for which log.
static LISTENERS: Mutex<Vec<(Vec<u8>, Weak<Notify>)>> = Mutex::new(Vec::new());

pub fn add(log: Vec<u8>, wake: &Arc<Notify>) {
    let mut listeners = LISTENERS.lock();
    listeners.retain(|(_, wake)| wake.strong_count() > 0);
    listeners.push((log, Arc::downgrade(wake)));
}

/// An entry of `log` has been committed.
pub fn announce(log: &[u8]) {
    let listeners = LISTENERS.lock();
    let waiting = listeners.iter().filter(|(wanted, _)| wanted == log).filter_map(|(_, wake)| wake.upgrade());
    waiting.for_each(|wake| wake.notify_one());
}
