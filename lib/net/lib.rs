//! Clients for TLS, HTTP and NATS.

pub mod http;
pub mod nats;
pub mod redact;
pub mod tls;
