use super::*;

fn hook(max_size: &str) -> (Box<dyn Operable>, Arc<dyn Hook>) {
    let config = toml::from_str(&format!("token = 't'\nmax_size = '{max_size}'")).unwrap();
    let BuiltSource { source, hook } = build(&config, &Context::in_folder("/".as_ref())).unwrap();
    (source, hook.unwrap())
}

#[tokio::test]
async fn a_small_body_cannot_unpack_past_max_size() {
    let (_source, hook) = hook("64KiB");
    let packed = |text: &str| zstd::encode_all(text.repeat(1_000_000).as_bytes(), 1).unwrap();
    let skippable_frame = vec![0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];
    for body in [packed("{}\n"), packed("\n"), [skippable_frame, packed("{}\n")].concat()] {
        let (memory, content_type) = (hook.admit(body.len()).await.unwrap(), Some("application/x-ndjson".into()));
        let request = HookRequest { content_type, idempotency_key: None, body: body.into(), memory };
        assert_eq!(hook.deliver(request).await.unwrap(), HookAnswer::TooLarge);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_is_not_read_until_there_is_memory_for_it() {
    let (_source, hook) = hook("16MiB");
    let (first, _second) = (hook.admit(16 << 20).await.unwrap(), hook.admit(16 << 20).await.unwrap());
    assert_eq!(hook.admit(1).await.unwrap_err().class(), Class::Outage);
    drop(first);
    assert!(hook.admit(16 << 20).await.is_ok());
}
