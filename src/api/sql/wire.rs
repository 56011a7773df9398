//! One connection's messages. Each is buffered whole, so any wait here may be dropped without garbling the next.

use std::collections::BTreeMap;
use std::io;

use bytes::BytesMut;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use tidepoll_base::error::{Class, Error};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Above the longest query, so that a longer one gets that error.
const MAX_MESSAGE_BYTES: usize = 256 << 10;
const FLUSH_BYTES: usize = 64 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub struct Wire {
    pub socket: Box<dyn Socket>,
    pub phase: DecodeContext,
    /// What the client's first message named, such as its user and database.
    pub startup_parameters: BTreeMap<String, String>,
    received: BytesMut,
    unsent: BytesMut,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        let phase = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        Self { socket, phase, startup_parameters: BTreeMap::new(), received: BytesMut::new(), unsent: BytesMut::new() }
    }

    /// Sends what is waiting, if it has to wait for the message.
    pub async fn receive(&mut self) -> io::Result<PgWireFrontendMessage> {
        loop {
            if let Some(message) =
                PgWireFrontendMessage::decode(&mut self.received, &self.phase).map_err(io::Error::other)?
            {
                return Ok(message);
            }
            self.flush().await?;
            self.read_more().await?;
        }
    }

    /// Returns once the client has gone. What it sends meanwhile is kept for `receive`.
    pub async fn closed(&mut self) -> io::Error {
        loop {
            if let Err(error) = self.read_more().await {
                return error;
            }
        }
    }

    async fn read_more(&mut self) -> io::Result<()> {
        if self.received.len() >= MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("a message may have {MAX_MESSAGE_BYTES} bytes at most")));
        }
        self.received.reserve(4096);
        match self.socket.read_buf(&mut self.received).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    pub fn send(&mut self, message: impl Message) -> io::Result<()> {
        let before = self.unsent.len();
        message.encode(&mut self.unsent).map_err(|error| {
            self.unsent.truncate(before);
            io::Error::other(error)
        })
    }

    /// `severity` is `ERROR`, or `FATAL` if the connection ends.
    pub fn send_error(&mut self, severity: &str, code: &str, error: &Error) -> io::Result<()> {
        let mut fields = fields(severity, code, error.message());
        fields.extend(error.help().map(|help| (b'H', without_nul(help))));
        self.send(ErrorResponse::new(fields))
    }

    pub fn send_warning(&mut self, text: &str) -> io::Result<()> {
        self.send(NoticeResponse::new(fields("WARNING", "01000", text)))
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all_buf(&mut self.unsent).await?;
        self.socket.flush().await
    }

    pub async fn flush_if_full(&mut self) -> io::Result<()> {
        if self.unsent.len() >= FLUSH_BYTES { self.flush().await } else { Ok(()) }
    }
}

/// For a query that grows as values are put into it.
pub fn check_length(query: &str) -> Result<(), Error> {
    if query.len() > MAX_MESSAGE_BYTES {
        return Err(Error::invalid("the query is too long with its values in it"));
    }
    Ok(())
}

fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    [(b'S', severity), (b'V', severity), (b'C', code), (b'M', message)]
        .map(|(kind, text)| (kind, without_nul(text)))
        .into()
}

/// A NUL would end a name or a message early, and the rest would be read as something else.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// The SQLSTATE of an error.
pub fn code_of(error: &Error) -> &'static str {
    match error.class() {
        Class::Invalid => "42601",
        Class::BadRecord => "22000",
        Class::NeedsPerson | Class::Superseded => "55000",
        Class::Outage => "58000",
        Class::Fatal => "XX000",
    }
}
