use super::*;

#[tokio::test]
async fn a_small_body_cannot_unpack_past_max_size() {
    let config = toml::from_str("token = 't'\nmax_size = '64KiB'").unwrap();
    let BuiltSource { source: _source, hook } = build(&config, &Context::for_test("/".as_ref())).unwrap();
    let hook = hook.unwrap();
    let body = zstd::encode_all("{}\n".repeat(1_000_000).as_bytes(), 1).unwrap();
    let error = hook.deliver(Some("application/x-ndjson"), None, body.into()).await.unwrap_err();
    assert_eq!((error.class(), error.message().ends_with("larger than max_size")), (Class::Invalid, true));
}
