//! The `query` command. It succeeds only if the result has come to its end.

use tidepoll_base::error::{Error, Result};

use super::output;
use super::places::Places;
use super::session::Session;
use crate::api::{Problem, Route};
use crate::control::views::QueryRequest;

pub async fn query(places: &Places, request: &QueryRequest) -> Result<()> {
    let mut client = Session::open(places).await?.client;
    let (mut pending, mut event, mut has_ended) = (Vec::new(), Vec::new(), false);
    let each = |piece: &[u8]| {
        let complete = memchr::memrchr(b'\n', piece).map_or(0, |last| pending.len() + last + 1);
        pending.extend_from_slice(piece);
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for line in pending[..complete].split_inclusive(|&byte| byte == b'\n') {
            if let Some(name) = line.strip_prefix(b"event: ") {
                event = name.trim_ascii().to_vec();
            }
            let Some(data) = line.strip_prefix(b"data: ") else { continue };
            match event.as_slice() {
                b"rows" => rows.extend_from_slice(data),
                b"warning" => output::warn(serde_json::from_slice::<String>(data).unwrap_or_default()),
                b"error" => {
                    outcome = Err(serde_json::from_slice::<Problem>(data).map_or_else(Error::outage, Error::from))
                }
                b"end" => has_ended = true,
                _ => {}
            }
        }
        pending.drain(..complete);
        output::write(&rows).and(outcome)
    };
    let streamed = client.events(Route::new("/v1/query"), request, each).await;
    client.close().await;
    streamed?;
    if has_ended { Ok(()) } else { Err(Error::outage("the daemon has stopped")) }
}
