//! Clients for TLS, HTTP and NATS.

pub mod tls;
