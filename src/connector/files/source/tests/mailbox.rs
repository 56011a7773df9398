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
