//! The SQL source on real databases, with a stand-in for the engine that can stop at any record.

mod conformance;
mod late_commits;
mod late_rows;
mod values;

use serde_json::Value as Json;
use tidepoll_base::error::Result;
use tidepoll_config::keys::{self, With};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::stored::SEEN;
use crate::connector::source::{Operable, Read, ResetTo, Verdict};
use crate::connector::sql::fixture::Fixture;
use crate::connector::sql::settings::SqlSource;

struct Job {
    source: Box<dyn Operable>,
    state: Scope,
    /// The errors of the rows that could not be read.
    bad: Vec<String>,
    /// Whether a poll ends with `release`, as it does unless the process dies.
    releases: bool,
}

fn source(fixture: &Fixture, url: &str, keys: &str) -> Result<Box<dyn Operable>> {
    let table = if keys.contains("table =") || keys.contains("query =") { "" } else { "table = 't'" };
    let With(tls, keys) = keys::from_text(&format!("url = '{url}'\n{table}\n{keys}")).unwrap();
    super::build(&SqlSource { tls, ..keys }, &fixture.context())
}

impl Job {
    fn new(fixture: &Fixture, keys: &str) -> Self {
        let url = if keys.contains("'delete'") && !fixture.source_url.starts_with("odbc") {
            &fixture.url
        } else {
            &fixture.source_url
        };
        Self {
            source: source(fixture, url, keys).unwrap(),
            state: MemoryStore::scope(),
            bad: Vec::new(),
            releases: true,
        }
    }

    /// A poll in which only the first `most` records succeed.
    async fn try_poll(&mut self, most: usize) -> Result<Vec<Json>> {
        let mut records = Vec::new();
        let work = async {
            self.source.open(&self.state, None).await?;
            loop {
                let mut txn = Txn::default();
                match self.source.read().await? {
                    Read::End => break,
                    Read::Progress(progress) | Read::Boundary { progress, .. } => txn = progress,
                    Read::Bad(bad) => {
                        self.bad.push(bad.error.message().to_owned());
                        txn = bad.progress;
                    }
                    Read::Records(chunk) => {
                        let taken = chunk.batch.len().min(most - records.len());
                        // Acknowledgements of a short chunk come in two parts, as from an HTTP sink.
                        let half = if taken < 100 { taken / 2 } else { 0 };
                        for part in [0..half, half..taken].into_iter().filter(|part| !part.is_empty()) {
                            chunk.positions.advance(&chunk.batch, part, &mut txn);
                        }
                        records.extend(
                            chunk.batch.records().take(taken).map(|record| record.to_json().parse::<Json>().unwrap()),
                        );
                        if taken < chunk.batch.len() {
                            self.state.commit(txn, Durability::Synced).await?;
                            break;
                        }
                    }
                }
                self.state.commit(txn, Durability::Synced).await?;
            }
            if self.releases { self.source.release().await } else { Ok(()) }
        };
        let result = work.await;
        self.source.close(result.as_ref().err()).await;
        result.map(|()| records)
    }

    async fn records(&mut self) -> Vec<Json> {
        self.try_poll(usize::MAX).await.unwrap()
    }

    async fn first(&mut self, most: usize) -> Vec<i64> {
        self.try_poll(most).await.unwrap().iter().map(|record| record["id"].as_i64().unwrap()).collect()
    }

    async fn ids(&mut self) -> Vec<i64> {
        self.first(usize::MAX).await
    }

    async fn failure(&mut self) -> String {
        self.try_poll(usize::MAX).await.unwrap_err().to_string()
    }

    async fn reset(&mut self, to: ResetTo) {
        let mut txn = Txn::default();
        txn.clear(KeyRange::prefix(""));
        txn.merge(self.source.reset(&self.state, &to).await.unwrap());
        self.state.commit(txn, Durability::Synced).await.unwrap();
    }

    async fn watermark(&self) -> String {
        self.state.watermark().await.unwrap().unwrap_or_default()
    }

    async fn notices(&self) -> String {
        self.state.notices().await.unwrap().join("\n")
    }

    async fn seen(&self) -> usize {
        self.state.all(KeyRange::prefix(SEEN)).await.unwrap().len()
    }

    /// Polls until the watermark has settled. On a shared MariaDB, other tests' transactions keep it open.
    async fn settle_to(&mut self, seen: usize) {
        for _ in 0..300 {
            assert_eq!(self.records().await, [""; 0]);
            if self.seen().await <= seen {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        panic!("the seen map still has {} entries: {}", self.seen().await, self.notices().await);
    }

    async fn verdict(&mut self, key: &str) -> Verdict {
        self.source.explain(&self.state, key).await.unwrap().verdict
    }
}

const NONE: [i64; 0] = [];

#[test]
fn senseless_settings_are_refused_by_their_key() {
    let fixture = Fixture::sqlite();
    let cases = [
        ("sqlite:a", "watermark = 'id'\ntable = 't'\nquery = 'select 1'", "query"),
        ("sqlite:a", "watermark = 'id'\nquery = 'select * from t where id > :watermark'", "query"),
        ("sqlite:a", "watermark = 'id'\nquery = 'select 1; drop table t'", "query"),
        ("sqlite:a", "watermark = 'id'\nquery = 'select 1'\nafter = 'delete'", "after"),
        ("sqlite:a", "watermark = 'none'\nstart_after = 1", "start_after"),
        (
            "sqlite:a",
            "watermark = 'id'\nstart_after = 0\nquery = 'select * from t where id > :watermark limit 2'",
            "query",
        ),
        ("sqlite:a", "watermark = []", "watermark"),
        ("sqlite:a", "watermark = 'id'\nnotify = 'changes'", "notify"),
        ("sqlite:a", "watermark = 'id'\npage_size = 0", "page_size"),
        ("sqlite:a", "watermark = 'id'\ntable = '\"t'", "table"),
        ("oracle://u:hunter2@127.0.0.1/d", "watermark = 'id'", "url"),
        ("postgres://u:hunter2/x@127.0.0.1/d", "watermark = 'id'", "url"),
        ("postgres://u@127.0.0.1/d?sslpassword=hunter2", "watermark = 'id'", "url"),
    ];
    for (url, keys, key) in cases {
        let error = source(&fixture, url, keys).err().unwrap();
        assert_eq!(error.key(), Some(key), "{keys}");
        assert!(!error.to_string().contains("hunter2"));
    }
}

#[test]
fn a_new_host_or_filter_is_the_same_source_and_a_new_table_is_not() {
    let fixture = Fixture::sqlite();
    let print = |url, keys| source(&fixture, url, keys).unwrap().fingerprint();
    let first = print("postgres://a@localhost/shop", "watermark = 'id'");
    assert_eq!(first, print("postgres://b@127.0.0.1/shop", "watermark = 'id'\nquery = 'select * from T where v'"));
    assert_ne!(first, print("postgres://a@localhost/shop", "watermark = 'id'\nquery = 'select * from u'"));
    assert_ne!(first, print("postgres://a@localhost/other", "watermark = 'id'"));
    assert_ne!(first, print("postgres://a@localhost/shop", "watermark = 'at'"));
}
