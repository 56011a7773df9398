use tidepoll_store::memory::MemoryStore;

use super::*;

#[tokio::test]
async fn a_table_is_newly_empty_for_ten_minutes() {
    let state = MemoryStore::scope();
    assert!(is_newly_empty(&state, b"since").await.unwrap());
    for (minutes, is_new) in [(9, true), (11, false)] {
        let mut txn = Txn::default();
        txn.save(b"since".as_slice(), &(Utc::now() - TimeDelta::minutes(minutes)));
        state.commit(txn, Durability::Logged).await.unwrap();
        assert_eq!(is_newly_empty(&state, b"since").await.unwrap(), is_new);
    }
}
