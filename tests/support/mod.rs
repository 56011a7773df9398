//! What the tests of the binary stand on: an installation to run it in, and real servers.

mod servers;
mod site;

pub use servers::*;
pub use site::*;
