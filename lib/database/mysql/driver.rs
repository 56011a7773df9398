//! Logging in to MySQL or MariaDB.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::connection::MySqlSession;
use super::dialect::DIALECT;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::driver::{Driver, Login, Role, Timeouts, parse_url, refuse_tls_switched_off};
use crate::encryption::{is_local, names_ssl_mode};
use crate::relay::{Relay, Socket, no_tls, pass_on};

const PARAMETERS: &[&str] = &["ssl-mode", "sslmode", "ssl-ca", "ssl-cert", "ssl-key", "tls-sni-servername", "socket"];

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    let url = parse_url(login.url, PARAMETERS)?;
    let mut options = MySqlConnectOptions::from_url(&url)
        .map_err(|error| Error::setting("url", format!("the url cannot be used: {error}")))?;
    if let Some(password) = login.password {
        options = options.password(password);
    }
    if !names_ssl_mode(&url) && options.get_socket().is_none() && !is_local(options.get_host()) {
        options = options.ssl_mode(MySqlSslMode::Required);
    }
    let names_authority = url.query_pairs().any(|(name, _)| name == "ssl-ca");
    let options = match (&login.tls.identity, options.get_ssl_mode()) {
        (_, MySqlSslMode::Disabled) => refuse_tls_switched_off(login.tls).map(|()| options)?,
        (Some((cert, key)), MySqlSslMode::Preferred) => {
            options.ssl_client_cert(cert).ssl_client_key(key).ssl_mode(MySqlSslMode::Required)
        }
        (Some((cert, key)), _) => options.ssl_client_cert(cert).ssl_client_key(key),
        (None, _) => options,
    };
    let options = match (&login.tls.ca_file, options.get_ssl_mode()) {
        (Some(path), MySqlSslMode::VerifyCa) => options.ssl_ca(path),
        (Some(path), _) => options.ssl_ca(path).ssl_mode(MySqlSslMode::VerifyIdentity),
        (None, MySqlSslMode::Preferred | MySqlSslMode::Required) if names_authority => {
            options.ssl_mode(MySqlSslMode::VerifyCa)
        }
        (None, _) => options,
    };
    // A user's query means here what it means in their own client.
    let options = options.pipes_as_concat(false).disable_statement_logging();
    let in_url = percent_decode_str(url.password().unwrap_or("")).decode_utf8_lossy();
    let password = Secret::new(login.password.unwrap_or(&in_url));
    Ok(Arc::new(MySqlDriver { relay: Relay::new(login, options.get_host(), options.get_port())?, options, password }))
}

struct MySqlDriver {
    options: MySqlConnectOptions,
    relay: Option<Arc<Relay>>,
    password: Secret,
}

impl MySqlDriver {
    async fn reach(&self) -> sqlx::Result<MySqlConnection> {
        let Some(relay) = &self.relay else { return self.options.connect().await };
        let relayed = async {
            let socket = Socket::bind("mysql")?;
            let options = self.options.clone().socket(&socket.path).ssl_mode(MySqlSslMode::Disabled);
            let serve = async { relay_login(relay, &socket, self.password.expose()).await.map_err(sqlx::Error::Io) };
            tokio::try_join!(biased; serve, options.connect()).map(|((), connection)| connection)
        };
        relay.either(self.options.connect(), relayed).await
    }
}

/// Its sequence number and its payload.
async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut payload = vec![0; (header & 0xff_ffff) as usize];
    from.read_exact(&mut payload).await.map(|_| ((header >> 24) as u8, payload))
}

async fn write_packet(to: &mut (impl AsyncWrite + Unpin), number: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&(payload.len() as u32 | u32::from(number) << 24).to_le_bytes()[..], payload].concat()).await?;
    to.flush().await
}

/// TLS begins in the middle of the login, and changes how a password is sent.
async fn relay_login(relay: &Relay, socket: &Socket, password: &str) -> io::Result<()> {
    let (mut client, mut server) = (socket.accept().await?, relay.dial().await?);
    let (number, greeting) = read_packet(&mut server).await?;
    write_packet(&mut client, number, &greeting).await?;
    // Its first 32 bytes, with the capability CLIENT_SSL, are the request for TLS.
    let (number, mut answer) = read_packet(&mut client).await?;
    let request = answer.first_chunk_mut::<32>().ok_or_else(no_tls)?;
    request[1] |= 0x08;
    write_packet(&mut server, number, &request[..]).await?;
    let mut server = relay.secure(server).await?;
    write_packet(&mut server, number.wrapping_add(1), &answer).await?;
    loop {
        let (number, packet) = read_packet(&mut server).await?;
        // caching_sha2_password asks for the password itself, which sqlx would encrypt once more.
        if packet == [1, 4] {
            write_packet(&mut server, number.wrapping_add(1), &[password.as_bytes(), &[0]].concat()).await?;
            continue;
        }
        write_packet(&mut client, number, &packet).await?;
        // Anything but a switch to another method needs no more help.
        if packet.first() != Some(&0xfe) {
            pass_on(client, server);
            return Ok(());
        }
        let (number, answer) = read_packet(&mut client).await?;
        write_packet(&mut server, number, &answer).await?;
    }
}

#[async_trait]
impl Driver for MySqlDriver {
    fn scheme(&self) -> &'static str {
        "mysql"
    }

    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn place(&self) -> String {
        format!("MySQL at {}:{}", self.options.get_host(), self.options.get_port())
    }

    fn database_name(&self) -> Option<String> {
        self.options.get_database().map(str::to_owned)
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        Ok(Box::new(MySqlSession::open(self.reach().await, &self.options, role, timeouts.call).await?))
    }

    fn listen(&self, _: String, _: Arc<Notify>, _: Timeouts) -> Option<BoxFuture<'static, ()>> {
        None
    }
}
