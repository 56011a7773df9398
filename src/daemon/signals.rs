//! Signals. The first SIGTERM or SIGINT stops the jobs in good order; a second does not wait for that.

use tidepoll_base::error::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Gives a token that the first such signal cancels.
pub fn stop_token() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        stop.cancel();
        tracing::info!("stopping once what is in flight has finished");
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::warn!("stopping at once; what was in flight is taken up at the next start");
        std::process::exit(1);
    });
    Ok(token)
}

pub fn hangups() -> Result<Signal> {
    listen(SignalKind::hangup())
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Error::fatal(format!("cannot listen for signals: {error}")))
}
