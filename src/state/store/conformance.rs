//! What every store must do, run on RocksDB, on PostgreSQL and on the one in memory that other tests trust.

use std::sync::Arc;

use tidepoll_base::error::Class;
use tidepoll_config::Secret;
use tidepoll_servers::{Database, Scratch};
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Append, Durability, KeyRange, SCAN_BYTES, Scope, Txn, keys};

use crate::state::{Location, Opened, State};

async fn open(location: &Location) -> State {
    match State::open(location).await.unwrap() {
        Opened::Ready(state) => state,
        Opened::Busy => panic!("the state is in use"),
    }
}

async fn commit(scope: &Scope, change: impl FnOnce(&mut Txn)) {
    let mut txn = Txn::default();
    change(&mut txn);
    scope.commit(txn, Durability::Logged).await.unwrap();
}

async fn keys_in(scope: &Scope) -> Vec<Vec<u8>> {
    scope.all(KeyRange::prefix([])).await.unwrap().into_iter().map(|(key, _)| key).collect()
}

async fn keys_are_bytes_in_order(scope: Scope) {
    let sorted: [&[u8]; 7] = [b"A", b"a", b"a\0", b"a\0b", b"a'\\", b"a\xfe", b"a\xff\xff"];
    commit(&scope, |txn| sorted.iter().rev().for_each(|key| txn.put(*key, *key))).await;
    commit(&scope, |txn| txn.put("empty", [])).await;
    assert_eq!(keys_in(&scope).await[..7], sorted);
    let values = scope.get_many([b"a\0".as_slice(), b"missing", b"empty", b"a\0"]).await.unwrap();
    assert_eq!(values, [Some(b"a\0".to_vec()), None, Some(Vec::new()), Some(b"a\0".to_vec())]);
    let between = scope.scan(&KeyRange::new("a", b"a\xfe".as_slice()), 3).await.unwrap();
    assert_eq!(between.iter().map(|(key, _)| key.as_slice()).collect::<Vec<_>>(), sorted[1..4]);
    assert_eq!(scope.scan(&KeyRange::new("z", "a"), 9).await.unwrap(), []);
}

async fn a_scan_is_bounded_but_never_empty_too_early(scope: Scope) {
    commit(&scope, |txn| (0..5).for_each(|n| txn.put(numbered(b"k", n), vec![n as u8; SCAN_BYTES * 3 / 4]))).await;
    assert_eq!(scope.scan(&KeyRange::prefix([]), 100).await.unwrap().len(), 2);
    assert_eq!(keys_in(&scope).await.len(), 5);
}

async fn a_commit_clears_and_then_writes(scope: Scope) {
    // Few keys and many, which RocksDB clears in different ways.
    for count in [3, 2000] {
        commit(&scope, |txn| (0..=count).for_each(|n| txn.put(numbered(b"k", n), "old"))).await;
        commit(&scope, |txn| {
            txn.put(numbered(b"k", 0), "cleared again");
            txn.clear(KeyRange::new("k", numbered(b"k", count)));
            txn.put(numbered(b"k", 1), "new");
        })
        .await;
        assert_eq!(keys_in(&scope).await, [numbered(b"k", 1), numbered(b"k", count)]);
    }
}

async fn a_failed_guard_changes_nothing(scope: Scope) {
    let attempt = async |expected: Option<&str>| {
        let mut txn = Txn::default();
        txn.put("fence", "taken");
        txn.add("count", 1);
        scope
            .guarded(b"fence", expected.map(Vec::from))
            .commit(txn, Durability::Synced)
            .await
            .map_err(|error| error.class())
    };
    assert_eq!(attempt(Some("")).await, Err(Class::Superseded));
    assert_eq!(attempt(None).await, Ok(()));
    assert_eq!(attempt(None).await, Err(Class::Superseded));
    assert_eq!(attempt(Some("other")).await, Err(Class::Superseded));
    assert_eq!(attempt(Some("taken")).await, Ok(()));
    assert_eq!(scope.count(b"count").await.unwrap(), 2);
}

async fn of_racing_commits_one_passes_a_guard(scope: Scope) {
    for round in 0..10_u8 {
        let racers = (0..8).map(|_| {
            let (guarded, mut txn) =
                (scope.guarded(b"round", round.checked_sub(1).map(|last| vec![last])), Txn::default());
            txn.put("round", [round]);
            tokio::spawn(async move { guarded.commit(txn, Durability::Synced).await.is_ok() })
        });
        let passed = futures_util::future::try_join_all(racers).await.unwrap();
        assert_eq!(passed.iter().filter(|&&passed| passed).count(), 1);
    }
}

async fn racing_counts_and_appends_lose_nothing(scope: Scope) {
    let writers = (0..8).map(|_| {
        let scope = scope.clone();
        tokio::spawn(async move {
            for _ in 0..10 {
                let mut txn = Txn::default();
                txn.add("count", 2);
                (1..=2).for_each(|items| txn.append(Append { log: b"log/".to_vec(), items, value: vec![items as u8] }));
                scope.commit(txn, Durability::Synced).await.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(writers).await.unwrap();
    assert_eq!((scope.count(b"count").await.unwrap(), scope.shared().count(b"log/").await.unwrap()), (160, 240));
    let mut last = 0;
    for (key, items) in scope.shared().all(KeyRange::prefix("log/").after(b"log/")).await.unwrap() {
        last += u64::from(items[0]);
        assert_eq!(trailing_number(&key).unwrap(), last);
    }
    assert_eq!(last, 240);
    commit(&scope, |txn| txn.add("count", -1000)).await;
    assert_eq!(scope.count(b"count").await.unwrap(), 0);
}

async fn export(state: &State) -> Vec<u8> {
    let mut out = Vec::new();
    state.export(&mut out).await.unwrap();
    out
}

async fn conforms(state: &State) {
    let part = |name: &str| state.root().nested(format!("test/{name}/").as_bytes());
    keys_are_bytes_in_order(part("order")).await;
    a_scan_is_bounded_but_never_empty_too_early(part("scan")).await;
    a_commit_clears_and_then_writes(part("clear")).await;
    a_failed_guard_changes_nothing(part("guard")).await;
    of_racing_commits_one_passes_a_guard(part("race")).await;
    racing_counts_and_appends_lose_nothing(part("count")).await;
}

/// `second` is another, empty state of the same kind.
async fn conforms_and_lasts(location: &Location, second: &Location) {
    let state = open(location).await;
    conforms(&state).await;
    let (token, exported) = (state.token().await.unwrap(), export(&state).await);
    drop(state);

    let state = open(location).await;
    assert!(export(&state).await == exported, "the state changed while it was closed");
    assert_eq!(state.token().await.unwrap().expose(), token.expose());
    assert_eq!(state.import(exported.as_slice(), Txn::default()).await.unwrap_err().class(), Class::Invalid);

    let copy = open(second).await;
    let without_last_line =
        &exported[..exported[..exported.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap()];
    assert!(copy.import(without_last_line, Txn::default()).await.unwrap_err().message().contains("cut short"));
    copy.import(exported.as_slice(), Txn::default()).await.unwrap();
    assert!(export(&copy).await == exported, "the import differs from its export");
    assert_ne!(copy.token().await.unwrap().expose(), token.expose());

    commit(&state.root(), |txn| txn.put(keys::FORMAT, (crate::state::version::FORMAT_VERSION + 1).to_string())).await;
    drop(state);
    assert!(State::open(location).await.err().unwrap().message().contains("newer"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rocksdb_conforms() {
    let scratch = Scratch::new();
    conforms_and_lasts(&Location::Folder(scratch.join("one")), &Location::Folder(scratch.join("two"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_conforms() {
    let (one, two) = (Database::postgres(), Database::postgres());
    conforms_and_lasts(&Location::Postgres(Secret::new(&one.url)), &Location::Postgres(Secret::new(&two.url))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_memory_store_conforms() {
    conforms(&State::on(Arc::new(MemoryStore::default()), false).await.unwrap()).await;
}

#[tokio::test]
async fn a_folder_has_one_owner_and_a_lost_database_is_not_made_anew() {
    let scratch = Scratch::new();
    let location = Location::Folder(scratch.join("state"));
    let owner = open(&location).await;
    assert!(matches!(State::open(&location).await, Ok(Opened::Busy)));
    drop(owner);
    std::fs::remove_dir_all(scratch.join("state/db")).unwrap();
    assert!(State::open(&location).await.err().unwrap().help().unwrap().contains("backup"));
}
