//! A broker's URL: `scheme://user:password@host:port,host:port/path`. A scheme that ends in `s` means TLS.

use percent_encoding::percent_decode_str;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use url::Url;

#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
}

pub struct Address {
    pub is_tls: bool,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// At least one. An IPv6 address has its brackets.
    pub servers: Vec<(String, u16)>,
    /// Without its first slash.
    pub path: String,
}

impl Address {
    /// `password` takes the place of one in `url`. No error quotes either.
    pub fn parse(url: &Secret, password: Option<&Secret>, ports: Ports) -> Result<Self> {
        let (scheme, rest) = url.expose().trim().split_once("://").unwrap_or_default();
        let wrong = || {
            Error::setting("url", "`url` is not the address of a broker").with_help(format!(
                "write it as {scheme}://user@host:{}, with commas between the hosts of a cluster, and nothing after a `?`",
                ports.plain
            ))
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| wrong());
        let is_tls = scheme.ends_with(['s', 'S']);
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, own_password) = login.split_once(':').map_or((login, None), |(user, own)| (user, Some(own)));
        let rest = rest.replace(&format!("{scheme}://"), "");
        let (servers, path) = rest.split_once('/').unwrap_or((&rest, ""));
        if rest.contains(['?', '#']) || login.contains("://") {
            return Err(wrong());
        }
        let server = |text: &str| {
            let url = Url::parse(&format!("broker://{}", text.trim())).ok()?;
            let port = url.port().unwrap_or(if is_tls { ports.tls } else { ports.plain });
            Some((url.host_str().filter(|host| !host.is_empty())?.to_owned(), port))
        };
        Ok(Self {
            is_tls,
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: password.cloned().or(own_password.map(decode).transpose()?.map(Secret::new)),
            servers: servers.split(',').map(server).collect::<Option<_>>().ok_or_else(wrong)?,
            path: decode(path)?,
        })
    }

    pub fn first_server(&self) -> String {
        self.servers.first().map(|(host, port)| format!("{host}:{port}")).unwrap_or_default()
    }
}
