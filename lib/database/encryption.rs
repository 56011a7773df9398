//! A connection that leaves this machine is encrypted, unless its url says otherwise.

use std::net::IpAddr;

use tidepoll_base::error::Error;
use url::Url;

/// Whether `host` is a loopback address, or the folder of a Unix socket.
pub fn is_local(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.starts_with('/')
        || host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

pub fn names_ssl_mode(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| name == "sslmode" || name == "ssl-mode")
}

/// The refusal to go on, if `error` says that TLS was required of a server that has none.
pub fn lacking_tls(error: &sqlx::Error) -> Option<Error> {
    matches!(error, sqlx::Error::Tls(cause) if cause.to_string() == "server does not support TLS").then(|| {
        Error::needs_person("the server does not offer TLS, so the connection would not be encrypted").with_help(
            "switch TLS on in the server; on a network that you trust, add ?sslmode=disable (PostgreSQL) or \
             ?ssl-mode=disabled (MySQL) to the url",
        )
    })
}
