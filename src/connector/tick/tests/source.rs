use tidepoll_store::memory::MemoryStore;

use super::*;

async fn poll(state: &Scope) -> Chunk {
    let mut source = Ticker { unread: None };
    source.open(state, None).await.unwrap();
    let Ok(Read::Records(chunk)) = source.read().await else { panic!("no tick") };
    assert!(matches!(source.read().await, Ok(Read::End)));
    chunk
}

#[tokio::test]
async fn a_tick_comes_again_until_it_has_succeeded() {
    let state = MemoryStore::scope();
    let name = |chunk: &Chunk| chunk.positions.name(&chunk.batch, 0);
    let first = poll(&state).await;
    assert_eq!(name(&poll(&state).await), name(&first));

    let mut txn = Txn::default();
    first.positions.advance(&first.batch, 0..1, &mut txn);
    state.commit(txn, Durability::Logged).await.unwrap();
    let watermark = state.watermark().await.unwrap().unwrap();
    assert_eq!(first.batch.record(0).to_json(), format!(r#"{{"event_time":"{watermark}"}}"#));
    assert_ne!(name(&poll(&state).await), name(&first));
}
