//! Delivery to a sink that takes requests.

pub mod lane;
mod requests;
mod send_queue;
#[cfg(test)]
mod tests;
mod unreadable_reply;
