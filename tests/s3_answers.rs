//! MinIO behind a relay on loopback, which gives the answers that Amazon and Google document.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";

struct Relay {
    minio: Arc<Minio>,
    receiver: Receiver,
}

impl Relay {
    /// `before` sees each request first, and may refuse it with a status and a code.
    fn start(before: impl Fn(&Minio, &Request) -> Option<(u16, &'static str)> + Send + Sync + 'static) -> Self {
        let (minio, receiver) = (Arc::new(Minio::start()), Receiver::start());
        let behind = Arc::downgrade(&minio);
        receiver.answer(move |asked| {
            let Some(minio) = behind.upgrade() else { return Reply::status(503) };
            if let Some((status, code)) = before(&minio, asked) {
                return Reply::status(status).with_body(format!("<Error><Code>{code}</Code></Error>"));
            }
            let headers: Vec<(&str, &str)> = asked.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
            let url = format!("{}{}", minio.endpoint, asked.target);
            let mut reply = request(&asked.method, &url, &headers, &asked.body).unwrap();
            reply.headers.remove("transfer-encoding");
            reply
        });
        Self { minio, receiver }
    }

    fn keys(&self, prefix: &str) -> String {
        self.minio.keys(prefix).replace(&self.minio.endpoint, &self.receiver.url)
    }
}

fn is_completion(request: &Request) -> bool {
    request.method == "POST" && request.target.contains("uploadId=")
}

#[test]
fn an_object_that_is_put_just_before_the_delete_stays() {
    for after in ["after = 'delete'", "after = 'move'\nmove_to = '../done'"] {
        let is_first = AtomicBool::new(true);
        let relay = Relay::start(move |minio, request| {
            if request.method != "DELETE" || !is_first.swap(false, Relaxed) {
                return None;
            }
            minio.put("in/a.csv", csv([2]));
            request.headers.contains_key("if-match").then_some((412, "PreconditionFailed"))
        });
        let site = Site::new();
        site.job(&[ONE_TRY, "[source]", &relay.keys("in"), after, TO_FOLDER]);
        relay.minio.put("in/a.csv", csv([1]));
        (0..2).for_each(|_| drop(site.once()));
        assert_eq!(site.ids(), [1, 2]);
        assert!(relay.minio.names().iter().all(|key| key.starts_with("done/")));
    }
}

#[test]
fn a_move_that_cannot_delete_makes_one_copy() {
    let is_denied = Arc::new(AtomicBool::new(true));
    let denies = Arc::clone(&is_denied);
    let relay = Relay::start(move |_, request| {
        (request.method == "DELETE" && denies.load(Relaxed)).then_some((403, "AccessDenied"))
    });
    let (writer, site) = (Site::new(), Site::new());
    // A sink uploads in parts, so a copy has another ETag.
    writer.job(&[FROM_FOLDER, "[[sink]]", &relay.minio.keys("in"), "file_name = 'a.jsonl'"]);
    writer.put("in/a.csv", csv([1]));
    writer.once();
    site.job(&[ONE_TRY, "[source]", &relay.keys("in"), "after = 'move'\nmove_to = '../done'", TO_FOLDER]);
    (0..2).for_each(|_| drop(site.try_run(&["run", "--once"]).exits(1)));
    is_denied.store(false, Relaxed);
    site.once();
    assert_eq!((relay.minio.names(), site.ids()), (vec!["done/a.jsonl".to_owned()], vec![1]));
}

#[test]
fn an_upload_that_meets_a_conflict_is_made_again() {
    for drops_upload in [true, false] {
        let is_first = AtomicBool::new(true);
        let relay = Relay::start(move |minio, request| {
            if !is_completion(request) || !is_first.swap(false, Relaxed) {
                return None;
            }
            if drops_upload {
                minio.request("DELETE", request.target.strip_prefix("/lake").unwrap(), b"").unwrap();
            }
            Some((409, "ConditionalRequestConflict"))
        });
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", "[[sink]]", &relay.keys("out")]);
        site.put("in/a.csv", csv([1]));
        site.put("in/b.csv", csv([2]));
        site.try_run(&["run", "--once"]).exits(1).says("written again");
        (0..2).for_each(|_| drop(site.once()));
        assert_eq!(ids(&json_lines(&relay.minio.text())), [1, 2]);
        assert!(relay.minio.uploads().is_empty() && site.files("in").is_empty());
    }
}

#[test]
fn a_marker_that_meets_conflicts_is_made_again_and_its_file_is_not() {
    for drops_upload in [true, false] {
        let conflicts = AtomicUsize::new(0);
        let relay = Relay::start(move |minio, request| {
            if !is_completion(request) || !request.target.contains(".ok?") || conflicts.fetch_add(1, Relaxed) >= 2 {
                return None;
            }
            if drops_upload {
                minio.request("DELETE", request.target.strip_prefix("/lake").unwrap(), b"").unwrap();
            }
            Some((409, "ConditionalRequestConflict"))
        });
        let site = Site::new();
        let names = "file_name = '{stem}.jsonl'\ndone_file = '{stem}.ok'\ndone_text = '.name'";
        site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &relay.keys("out"), names]);
        site.put("in/a.csv", csv([1]));
        (0..2).for_each(|_| drop(site.try_run(&["run", "--once"]).exits(1).says("the upload of a.ok")));
        site.once();
        assert_eq!(relay.minio.names(), ["out/a.jsonl", "out/a.ok"]);
        assert_eq!(relay.minio.get("out/a.ok"), b"a.jsonl\n");
        assert!(relay.minio.uploads().is_empty());
    }
}

#[test]
fn a_server_may_want_checksums_and_know_no_conditions() {
    let relay = Relay::start(|_, request| {
        let has = |header: &str| request.headers.contains_key(header);
        if request.method == "PUT" && !has("content-md5") {
            return Some((400, "InvalidRequest"));
        }
        (has("if-none-match") || has("if-match")).then_some((400, "NotImplemented"))
    });
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &relay.keys("x")]);
    site.put("in/a.csv", csv([1]));
    site.run(&["check", "--connect"]);
    site.once();
    site.named_job("back", &[ONE_TRY, "[source]", &relay.keys("x"), "after = 'delete'", TO_FOLDER]);
    site.once();
    assert_eq!((site.ids(), relay.minio.names().len()), (vec![1], 0));
}

#[test]
fn an_archived_object_is_named_and_can_be_left_out() {
    let relay = Relay::start(|_, request| {
        (request.method == "GET" && request.target.ends_with("/a.csv")).then_some((403, "InvalidObjectState"))
    });
    let site = Site::new();
    relay.minio.put("in/a.csv", csv([1]));
    relay.minio.put("in/b.csv", csv([2]));
    site.job(&[ONE_TRY, "[source]", &relay.keys("in"), TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("archived").says("restore");
    site.job(&[ONE_TRY, "[source]", &relay.keys("in"), "exclude = 'a.csv'", TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [2]);
}

#[test]
fn an_archived_parquet_file_holds_up_no_later_one() {
    let earlier = "out/job-000000000000.parquet";
    let relay = Relay::start(move |_, request| {
        (request.method == "GET" && request.target.ends_with(earlier)).then_some((403, "InvalidObjectState"))
    });
    relay.minio.put(earlier, csv(1..=9));
    let site = Site::new();
    // The relay carries only text.
    let format = "format = 'parquet'\nencode_command = ['base64']";
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &relay.keys("out"), format]);
    site.put("in/a.csv", csv([1]));
    site.once().says("may have other types");
    assert_eq!(relay.minio.names(), [earlier, "out/job-000000000001.parquet"]);
}
