//! Servers that remove a file once it has been fetched.

use super::*;
use crate::connector::files::volume_tests::quirks::ftp_with;

fn mailbox(server: &FileServer) -> String {
    let fetched = Mutex::new(None);
    ftp_with(server, move |verb, path| {
        let earlier = std::mem::replace(&mut *fetched.lock(), (verb == "RETR").then(|| path.to_owned()));
        let _ = earlier.map(fs::remove_file);
        None
    })
}

#[tokio::test]
async fn a_file_that_goes_when_it_is_fetched_outlasts_a_sink_that_is_down() {
    let server = FileServer::vsftpd();
    for (count, keys) in [(2, ""), (40_000, ""), (40_000, "atomic = true")] {
        let mut rig = Rig::at(&server.folder, &mailbox(&server), keys);
        let ids = (0..count).map(|id| id.to_string()).collect::<Vec<_>>().join(" ");
        rig.put("a.csv", &ids, 1);
        let mut source = rig.build().unwrap();
        source.open(&rig.state, None).await.unwrap();
        while !matches!(source.read().await.unwrap(), Read::End) {}
        assert_eq!(rig.files(), "");
        rig.assert_explains("a.csv", Verdict::Pending, "copy").await;
        rig.put("a.csv", "new", 2);
        assert!(rig.poll().await == ids);
        assert_eq!((&*rig.poll().await, &*rig.poll().await), ("new", ""));
        assert!(rig.state.all(KeyRange::prefix("kept/")).await.unwrap().is_empty());
        assert!(rig.state.notices().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_fetched_file_that_goes_later_is_reported() {
    let server = FileServer::openssh();
    let mut rig = Rig::at(&server.folder, &server.keys(), "");
    rig.put("a.csv", "1 2", 1);
    assert_eq!(rig.crash_after(1).await, "1");
    fs::remove_file(rig.folder.join("a.csv")).unwrap();
    assert_eq!(rig.poll().await, "");
    assert!(rig.state.notices().await.unwrap()[0].contains("a.csv was fetched"));
    rig.assert_explains("a.csv", Verdict::Absent, "before all of it").await;
}

/// Ids whose file is too large for a copy in memory.
fn long_ids() -> String {
    (0..18_000).map(|id| format!("{id:01000}")).collect::<Vec<_>>().join(" ")
}

/// A poll that reads up to `reads` times, and whose sinks commit nothing.
async fn read_in_vain(rig: &Rig, reads: usize) {
    let mut source = rig.build().unwrap();
    source.open(&rig.state, None).await.unwrap();
    for _ in 0..reads {
        if matches!(source.read().await.unwrap(), Read::End) {
            break;
        }
    }
    source.close(None).await;
}

#[tokio::test]
async fn a_large_file_that_was_read_ahead_of_the_sinks_is_kept() {
    let server = FileServer::vsftpd();
    let (mut rig, ids) = (Rig::at(&server.folder, &mailbox(&server), ""), long_ids());
    // Once the server is known to remove files, one is kept before its first record is given.
    for (name, reads) in [("a.csv", usize::MAX), ("b.csv", 1)] {
        rig.put(name, &ids, 1);
        read_in_vain(&rig, reads).await;
        assert_eq!(rig.files(), "");
        let start = rig.crash_after(9_000).await;
        assert!(format!("{start} {}", rig.poll().await) == ids);
        assert!(rig.state.all(KeyRange::prefix("kept/")).await.unwrap().is_empty());
    }
    assert!(rig.state.notices().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_file_that_goes_with_a_resumed_download_is_kept() {
    let server = FileServer::vsftpd();
    let (mut rig, ids) = (Rig::at(&server.folder, &server.keys(), ""), long_ids());
    rig.put("a.csv", &ids, 1);
    let start = rig.crash_after(2).await;
    rig.keys = format!("{}settle = '0s'", mailbox(&server));
    read_in_vain(&rig, usize::MAX).await;
    assert_eq!(rig.files(), "");
    assert!(format!("{start} {}", rig.poll().await) == ids);
}
