use axum::routing::get;
use tokio::io::AsyncReadExt;

use super::*;

/// Sends `request`, reads nothing, and gives what had been written when the server hung up.
async fn after_hanging_up(request: &str) -> String {
    let (mut client, stream) = tokio::io::duplex(256);
    client.write_all(request.as_bytes()).await.unwrap();
    let router = Router::new().route("/", get(async || "x".repeat(10_000)));
    let caller = Caller::Network(([127, 0, 0, 1], 1).into());
    let served = Server::default().answer(WriteTimeout { stream, stalled: None }, router, caller);
    timeout(Duration::from_secs(3600), served).await.expect("the server never hung up");
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_ends_its_headers_is_dropped() {
    assert!(!after_hanging_up("GET / HTTP/1.1\r\nHost: x").await.contains("200"));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_is_dropped() {
    assert_eq!(after_hanging_up("GET / HTTP/1.1\r\nHost: x\r\n\r\n").await.len(), 256);
}
