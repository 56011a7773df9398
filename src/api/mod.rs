//! The HTTP API. A route only reads its request and calls `control`; a GET never changes anything.

mod access;
mod backfill;
mod client;
mod dashboard;
mod guard;
mod history;
mod hooks;
mod jobs;
mod local;
mod metrics;
mod openapi;
mod operation;
mod problem;
mod query;
mod recording;
mod request;
mod router;
mod routes;
mod server;
pub mod socket;
mod sql;
mod team;
mod who;

pub use history::MAX_LINES;

pub use self::access::Api;
pub use self::client::{Client, Route, system_user};
pub use self::local::{LoginSwap, SignIn};
pub use self::problem::Problem;
pub use self::server::{Port, Server, Tls};
