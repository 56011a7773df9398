//! The source alone, without the engine.

mod mailbox;
mod overlap;
mod rig;
mod rotation;
mod stragglers;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tidepoll_config::{OnError, Raw};
use tidepoll_servers::{Direction, FileServer, Proxy, Scratch, put};
use tidepoll_store::Durability;
use tidepoll_store::memory::MemoryStore;

use self::rig::Rig;
use super::ledger::{KEPT_NS, LedgerEntry};
use super::*;
use crate::connector::files::volume_tests::{noise, parse_keys};
use crate::connector::source::{Naming, Verdict};

#[tokio::test]
async fn new_changed_and_backdated_files_arrive_oldest_first() {
    let mut rig = Rig::local("");
    rig.put("c.csv", "1", 100);
    rig.put("b.csv", "3", 200);
    rig.put("a.csv", "2", 200);
    assert_eq!(rig.poll().await, "1 2 3");
    rig.put("old.csv", "4", 1);
    rig.put("a.csv", "5", 150);
    rig.put("future.csv", "6", 8_000_000_000);
    assert_eq!(rig.poll().await, "4 5 6");
    assert_eq!(rig.poll().await, "");
    assert_eq!(rig.state.watermark().await.unwrap().unwrap(), "1970-01-01T00:03:20Z");
}

#[tokio::test]
async fn by_name_each_name_arrives_once_in_name_order() {
    let mut rig = Rig::local("watermark = 'name'\nstart_after = 'a.csv'");
    for (name, id, second) in [("a.csv", "0", 3), ("d.csv", "2", 1), ("c.csv", "1", 2)] {
        rig.put(name, id, second);
    }
    assert_eq!(rig.poll().await, "1 2");
    rig.put("c.csv", "9 9", 9);
    rig.put("b.csv", "3", 9);
    assert_eq!(rig.poll().await, "3");
    assert_eq!(rig.state.watermark().await.unwrap().unwrap(), "d.csv");
}

#[tokio::test]
async fn without_a_watermark_each_poll_repeats_all_but_a_retry_does_not() {
    let mut rig = Rig::local("watermark = 'none'");
    rig.put("a.csv", "1", 1);
    rig.put("b.csv", "2 3", 2);
    assert_eq!(rig.poll().await, "1 2 3");
    assert_eq!(rig.crash_after(2).await, "1 2");
    assert_eq!(rig.poll().await, "3");
    assert_eq!(rig.poll().await, "1 2 3");
    assert_ne!(rig.names[0], rig.names[2]);
}

#[tokio::test]
async fn a_record_keeps_its_name_through_retries_and_mends_but_not_in_a_new_file() {
    let mut rig = Rig::local("after = 'delete'");
    rig.put("a.csv", "1 2", 1);
    rig.crash_after(0).await;
    rig.put("a.csv", "1 22", 2);
    assert_eq!(rig.poll().await, "1 22");
    rig.put("a.csv", "1 22", 3);
    assert_eq!(rig.poll().await, "1 22");
    assert!(rig.names[0] == rig.names[1] && rig.names[1] != rig.names[2], "{:?}", rig.names);
}

#[tokio::test]
async fn an_unfinished_file_goes_on_unless_its_start_has_changed() {
    let mut rig = Rig::local("");
    rig.put("a.csv", "1 2 3 4", 1);
    assert_eq!(rig.crash_after(1).await, "1");
    rig.put("a.csv", "1 2 33 4", 2);
    assert_eq!(rig.crash_after(2).await, "2 33");
    rig.put("a.csv", "7 2 33 4", 3);
    assert_eq!(rig.poll().await, "7 2 33 4");
}

#[tokio::test]
async fn append_gives_whole_new_records_through_a_skip_and_a_rotation() {
    let mut rig = Rig::local("on_change = 'append'\nstart_after = 'now'");
    rig.put("log.csv", "1", 1);
    assert_eq!(rig.poll().await, "");
    rig.append("log.csv", "2,x\n3");
    assert_eq!(rig.poll().await, "2");
    rig.append("log.csv", "3,x\n");
    assert_eq!(rig.poll().await, "33");
    rig.put("log.csv", "4 5 6 7 8", 2);
    assert_eq!(rig.poll().await, "4 5 6 7 8");
}

#[tokio::test]
async fn globs_sizes_and_defaults_pick_files_and_explain_says_why() {
    let mut rig = Rig::local(
        "recursive = true\ninclude = ['*.csv', 'März*']\nexclude = ['*old*', 'backup', 'x/y/**']\nmin_size = 9\nmax_size = 13",
    );
    for (name, id) in [("A.CSV", "1"), ("MÄRZ.txt", "2"), ("folder/a.csv", "3")] {
        rig.put(name, id, 1);
    }
    let skipped = [
        ("a.txt", "9", "include"),
        ("x/old.csv", "9", "exclude"),
        ("x/backup/a.csv", "9", "exclude"),
        ("x/y/z/a.csv", "9", "exclude"),
        (".git/a.csv", "9", "default_excludes"),
        ("~$a.csv", "9", "default_excludes"),
        ("März.PART", "9", "default_excludes"),
        ("small.csv", "", "min_size"),
        ("large.csv", "9 9 9", "max_size"),
    ];
    skipped.iter().for_each(|(name, ids, _)| rig.put(name, ids, 1));
    rig.assert_explains("A.CSV", Verdict::Pending, "new").await;
    assert_eq!(rig.poll().await, "1 2 3");
    for (name, _, setting) in skipped {
        rig.assert_explains(name, Verdict::Skipped, setting).await;
    }
    rig.assert_explains("./folder/a.csv", Verdict::Delivered, "").await;
    rig.assert_explains("b.csv", Verdict::Absent, "no such file").await;
    rig.assert_explains("../in/A.CSV", Verdict::Absent, "inside").await;
}

#[tokio::test]
async fn now_skips_what_exists_but_not_what_is_moved_in_later() {
    let mut rig = Rig::local("start_after = 'now'");
    rig.put("a.csv", "1", 100);
    assert_eq!(rig.poll().await, "");
    rig.put("b.csv", "2", 50);
    assert_eq!(rig.poll().await, "2");
    assert_eq!((rig.reset(ResetTo::Start).await, &*rig.poll().await), (1, "2"));
    assert_eq!((rig.reset(ResetTo::Value("1970-01-01 00:00:50".into())).await, &*rig.poll().await), (1, "1"));
    rig.assert_explains("b.csv", Verdict::Skipped, "reset").await;
    rig.put("c.csv", "3", 200);
    assert_eq!(rig.reset(ResetTo::Now).await, 0);
    rig.put("d.csv", "4", 1);
    assert_eq!(rig.poll().await, "4");
    let wrong = rig.build().unwrap().reset(&rig.state, &ResetTo::Value("banana".into())).await;
    assert_eq!(wrong.unwrap_err().class(), Class::Invalid);
}

#[tokio::test]
async fn a_poll_waits_for_a_file_to_settle_and_reads_it_as_it_is_then() {
    let server = FileServer::vsftpd();
    for mut rig in [Rig::local("settle = '900ms'"), Rig::at(&server.folder, &server.keys(), "settle = '1ms'")] {
        // The server's clock is an hour ahead.
        rig.put("a.csv", "1", 0);
        rig.date("a.csv", SystemTime::now() + Duration::from_secs(3600));
        let (began, file) = (Instant::now(), rig.folder.join("a.csv"));
        let writer = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            put(file, "id,v\n2,x\n");
        });
        assert_eq!(rig.poll().await, "2");
        assert!(began.elapsed() >= Duration::from_millis(900));
        writer.join().unwrap();
    }
}

#[tokio::test]
async fn a_file_that_changes_while_it_is_read_gives_no_torn_record() {
    let rig = Rig::local("after = 'delete'");
    put(rig.folder.join("a.csv"), format!("id\n{}12", "1234\n".repeat(600_000)));
    let mut source = rig.build().unwrap();
    source.open(&rig.state, None).await.unwrap();
    let failure = loop {
        match source.read().await {
            Ok(Read::Records(chunk)) => {
                assert!(chunk.batch.records().all(|record| record.cell(0).as_text() == Some("1234")));
                rig.append("a.csv", "3");
            }
            Ok(read) => assert!(matches!(read, Read::Progress(_))),
            Err(error) => break error,
        }
    };
    assert!(failure.class() == Class::Outage && failure.message().contains("changed"), "{failure}");
}

#[tokio::test]
async fn an_owed_delete_is_done_later_and_spares_a_newer_file() {
    let mut rig = Rig::local("after = 'delete'");
    for name in ["a.csv", "b.csv", "c.csv"] {
        rig.put(name, "1", 1);
    }
    assert_eq!(rig.crash_after(9).await, "1 1 1");
    // Long enough for another birth time.
    std::thread::sleep(Duration::from_millis(20));
    rig.put("b.csv", "2", 2);
    rig.put("c.csv", "3", 1);
    assert_eq!((&*rig.poll().await, &*rig.files()), ("2", "c.csv"));
    assert_eq!((&*rig.poll().await, &*rig.files()), ("3", ""));
    rig.assert_explains("a.csv", Verdict::Delivered, "deleted").await;
}

#[tokio::test]
async fn a_link_that_drops_before_the_delete_repeats_nothing() {
    let server = FileServer::vsftpd();
    let proxy = Proxy::to(server.server.port);
    let mut rig = Rig::at(&server.folder, &server.keys_via(proxy.port), "after = 'delete'\nwatermark = 'none'");
    rig.put("a.csv", "1", 1);
    proxy.cut_at("DELE", Direction::ToServer);
    let mut source = rig.build().unwrap();
    assert_eq!(rig.read(&mut *source, 9).await.unwrap(), "1");
    assert_eq!(source.release().await.unwrap_err().class(), Class::Outage);
    assert_eq!((&*rig.poll().await, &*rig.files()), ("", ""));
}

#[tokio::test]
async fn a_marker_goes_where_its_last_file_goes_and_a_taken_name_is_numbered() {
    let mut rig = Rig::local("done_file = '{stem}.ok'\nafter = 'move'\nmove_to = './done/'\nrecursive = true");
    rig.put("done/a.csv", "9", 1);
    rig.put("done/a.ok", "9", 1);
    rig.put("a.csv", "1", 1);
    rig.put("a.txt", "2 3", 2);
    assert_eq!(rig.poll().await, "");
    rig.assert_explains("a.csv", Verdict::Pending, "a.ok").await;
    rig.put("a.ok", "9", 1);
    let mut source = rig.build().unwrap();
    assert_eq!(rig.read(&mut *source, 2).await.unwrap(), "1 2");
    source.release().await.unwrap();
    assert_eq!(rig.files(), "a.ok a.txt done/a-1.csv done/a.csv done/a.ok");
    assert_eq!(rig.poll().await, "3");
    assert_eq!(rig.files(), "done/a-1.csv done/a-1.ok done/a.csv done/a.ok done/a.txt");
}

#[tokio::test]
async fn a_marker_that_is_older_than_its_file_does_not_spare_the_wait() {
    let mut rig = Rig::local("done_file = '{name}.done'\nsettle = '1h'");
    rig.put("a.csv", "1", 1);
    put(rig.folder.join("a.csv.done"), "");
    assert_eq!(rig.poll().await, "1");
    std::thread::sleep(Duration::from_millis(20));
    rig.put("a.csv", "2", 2);
    assert!(tokio::time::timeout(Duration::from_millis(300), rig.poll()).await.is_err());
    rig.keys = rig.keys.replace("1h", "100ms");
    assert_eq!(rig.poll().await, "2");
}

#[tokio::test]
async fn a_crash_just_after_a_delete_does_not_hide_the_next_file_of_that_name() {
    let mut rig = Rig::local("watermark = 'name'\nafter = 'delete'");
    rig.put("a.csv", "1", 1);
    assert_eq!(rig.crash_after(9).await, "1");
    rig.put("a.csv", "2", 2);
    assert_eq!((rig.poll().await + &rig.poll().await, &*rig.files()), ("2".into(), ""));
}

#[tokio::test]
async fn a_file_is_not_deleted_if_a_dead_letter_holds_only_part_of_a_record() {
    for (keys, left) in [("", "a.csv"), ("failed_to = 'failed'", "failed/a.csv")] {
        let mut rig = Rig::local(&format!("after = 'delete'\n{keys}"));
        rig.context.max_record_bytes = 1_000;
        rig.put("a.csv", &format!("1 {} 3 4", "2".repeat(3_000_000)), 1);
        assert_eq!(rig.crash_after(3).await, "1 ! 3");
        assert_eq!((&*rig.poll().await, &*rig.poll().await, &*rig.files()), ("4", "", left));
    }
}

#[tokio::test]
async fn a_dated_shelf_is_never_polled() {
    let mut rig = Rig::local("after = 'move'\nmove_to = '../in/{date}'\nrecursive = true");
    rig.put("2020-01-01/a.csv", "9", 1);
    rig.put("x/a.csv", "1", 1);
    assert_eq!((&*rig.poll().await, &*rig.poll().await), ("1", ""));
    assert!(rig.files().ends_with("/x/a.csv"));
}

#[tokio::test]
async fn atomic_holds_back_a_whole_file_which_is_shelved_or_kept_but_never_deleted() {
    for (keys, left) in [("", "bad.csv"), ("failed_to = 'failed'", "failed/bad.csv")] {
        let mut rig = Rig::local(&format!("atomic = true\nafter = 'delete'\nwatermark = 'name'\n{keys}"));
        rig.put("bad.csv", "1 2 3 4,x 5", 1);
        rig.put("good.csv", "6", 1);
        assert_eq!((&*rig.poll().await, &*rig.poll().await, &*rig.files()), ("! 6", "", left));
        rig.assert_explains("bad.csv", Verdict::Failed, "").await;
        rig.put("bad.csv", "1 2 3 4 5", 2);
        assert_eq!(rig.poll().await, "1 2 3 4 5");
    }
}

#[tokio::test]
async fn an_entry_goes_only_when_its_file_has_long_been_absent() {
    let mut rig = Rig::local("exclude = 'hidden*'");
    rig.put("gone.csv", "1", 1);
    rig.put("stays.csv", "2", 2);
    rig.poll().await;
    let entry: LedgerEntry = rig.state.load(b"file/gone.csv").await.unwrap().unwrap();
    fs::rename(rig.folder.join("gone.csv"), rig.folder.join("hidden.csv")).unwrap();
    let mut txn = Txn::default();
    for (file, absent_ns) in [("gone.csv", KEPT_NS), ("hidden.csv", KEPT_NS), ("away.csv", KEPT_NS / 2)] {
        LedgerEntry { absent_since_ns: Some(position::now_ns() - absent_ns), ..entry.clone() }
            .save(file.as_bytes(), &mut txn);
    }
    rig.state.commit(txn, Durability::Logged).await.unwrap();
    let entries = async |rig: &Rig| rig.state.all(KeyRange::prefix("file/")).await.unwrap().len();

    rig.keys += "\nrecursive = true";
    std::os::unix::fs::symlink(".", rig.folder.join("loop")).unwrap();
    assert_eq!((&*rig.poll().await, entries(&rig).await), ("", 4), "an incomplete listing prunes nothing");
    assert!(rig.state.notices().await.unwrap()[0].contains("loop"));

    fs::remove_file(rig.folder.join("loop")).unwrap();
    assert_eq!((&*rig.poll().await, entries(&rig).await), ("", 3));
    assert!(rig.state.get(b"file/gone.csv").await.unwrap().is_none() && rig.state.notices().await.unwrap().is_empty());
}

#[tokio::test]
async fn many_small_files_fetched_side_by_side_keep_their_order() {
    let server = FileServer::openssh();
    let mut rig = Rig::at(&server.folder, &server.keys(), "after = 'delete'");
    let ids: Vec<String> = (0..300).map(|id| id.to_string()).collect();
    (0..).zip(&ids).for_each(|(second, id)| rig.put(&format!("{id}.csv"), id, second));
    assert_eq!((rig.poll().await, &*rig.files()), (ids.join(" "), ""));
}

#[tokio::test]
async fn a_raw_file_goes_on_from_a_partial_copy_of_the_same_version() {
    let mut rig = Rig::local("format = 'raw'");
    let bytes = noise(1_500_000);
    put(rig.folder.join("a"), &bytes);
    let first = async |rig: &Rig, partial| {
        let mut source = rig.build().unwrap();
        source.open(&rig.state, partial).await.unwrap();
        let Read::Records(chunk) = source.read().await.unwrap() else { return None };
        chunk.batch.as_file_part().cloned()
    };
    rig.context.raw = Raw::Streamed;
    let partial = Some(PartialCopy { version: first(&rig, None).await.unwrap().version, length: 700_000 });
    let rest = first(&rig, partial).await.unwrap();
    assert!(rest.offset == 700_000 && rest.last && rest.data == bytes[700_000..]);
    rig.date("a", UNIX_EPOCH);
    assert_eq!(first(&rig, partial).await.unwrap().offset, 0);
    rig.context.raw = Raw::Whole;
    assert!(first(&rig, None).await.unwrap().data == bytes);
    rig.context.max_record_bytes = 1_000_000;
    assert_eq!(rig.poll().await, "!");
}

#[tokio::test]
async fn a_watch_wakes_the_job_even_after_its_folder_was_replaced() {
    let mut rig = Rig::local("watch = true");
    let (mut source, wake) = (rig.build().unwrap(), Arc::new(Notify::new()));
    source.watch(Arc::clone(&wake));
    for (id, elsewhere) in [("1", "first"), ("2", "second")] {
        assert_eq!(rig.read(&mut *source, 9).await.unwrap(), "");
        let _ = tokio::time::timeout(Duration::from_millis(50), wake.notified()).await;
        rig.put(&format!("{id}.csv"), id, 1);
        tokio::time::timeout(Duration::from_secs(30), wake.notified()).await.unwrap();
        assert_eq!(rig.read(&mut *source, 9).await.unwrap(), id);
        fs::rename(&rig.folder, rig.folder.with_file_name(elsewhere)).unwrap();
        fs::create_dir(&rig.folder).unwrap();
    }
}

#[test]
fn the_fingerprint_is_the_folder_and_the_mode() {
    let print = |place: &str| Rig::at(Path::new(""), place, "").build().unwrap().fingerprint().unwrap();
    assert_eq!(print("type = 'file'\npath = './x/../in/'\ninclude = '*.csv'"), "files in in by modification time");
    assert_eq!(print("type = 'ftp'\nurl = 'ftp://a:b@127.0.0.1//in/'\nwatermark = 'name'"), "files in /in by name");
    assert_eq!(print("type = 'sftp'\nurl = 'sftp://a@127.0.0.1/~/in'"), "files in ~/in by modification time");
}

#[test]
fn senseless_settings_are_refused_by_name() {
    for (keys, key) in [
        ("after = 'move'", "after"),
        ("move_to = 'done'", "move_to"),
        ("after = 'move'\nmove_to = '../in'", "move_to"),
        ("on_change = 'append'\nafter = 'delete'", "after"),
        ("start_after = 'soon'", "start_after"),
        ("done_file = '{name}'", "done_file"),
        ("include = '[a'", "include"),
        ("include = 'sub/*.csv'", "include"),
        ("min_size = 2\nmax_size = 1", "min_size"),
        ("format = 'raw'\ndecode_command = []", "decode_command"),
    ] {
        assert_eq!(Rig::local(keys).build().err().expect(keys).key(), Some(key));
    }
}
