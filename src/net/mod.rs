//! Clients for TLS, HTTP and NATS.

pub mod http;
pub mod redact;
pub mod tls;
