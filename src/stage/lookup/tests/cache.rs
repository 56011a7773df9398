use super::*;

#[test]
fn a_full_cache_drops_what_is_not_asked_for() {
    let mut cache = Cache::new(2000, Duration::MAX);
    cache.insert("often", "{}".into());
    for key in 0..1000 {
        cache.insert(&key.to_string(), "{}".into());
        assert!(cache.get("often").is_some());
    }
    assert!(cache.get("0").is_none());
    assert!((cache.recent.len() + cache.older.len()) * ENTRY_BYTES <= 2000);
}

#[tokio::test(start_paused = true)]
async fn a_row_is_not_given_past_its_age() {
    let mut cache = Cache::new(2000, Duration::from_secs(60));
    cache.insert("a", "{}".into());
    tokio::time::advance(Duration::from_secs(59)).await;
    assert!(cache.get("a").is_some());
    tokio::time::advance(Duration::from_secs(1)).await;
    assert!(cache.get("a").is_none());
}
