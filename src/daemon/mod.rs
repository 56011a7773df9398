//! daemon
pub mod leases;
