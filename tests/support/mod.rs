//! What the tests of the binary stand on: an installation to run it in, and real servers.

mod browser;
pub mod mail;
mod site;

pub use browser::*;
pub use site::*;
pub use tidepoll_servers::*;
