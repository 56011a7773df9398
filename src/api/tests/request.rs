use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_body_that_drips_or_never_ends_is_refused() {
    let status = async |pause, piece: &'static [u8]| {
        let pieces = stream::repeat(piece).then(move |piece| async move {
            tokio::time::sleep(pause).await;
            Ok::<_, std::io::Error>(piece)
        });
        read_body(Body::from_stream(pieces), 1 << 20).await.unwrap_err().into_response().status()
    };
    assert_eq!(status(Duration::from_secs(1), b"x").await, StatusCode::REQUEST_TIMEOUT);
    assert_eq!(status(Duration::from_millis(1), &[0; 4096]).await, StatusCode::PAYLOAD_TOO_LARGE);
}
