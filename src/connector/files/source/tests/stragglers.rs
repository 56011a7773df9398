//! Files that arrive while the folder is being listed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::connector::files::source::backlog::Candidate;
use crate::connector::files::source::stragglers::Stragglers;
use crate::connector::files::volume_tests::quirks::ftp_with;

#[tokio::test]
async fn a_file_that_a_listing_missed_still_comes_before_a_later_one_that_it_held() {
    let server = FileServer::vsftpd();
    let (listings, now) = (Arc::new(AtomicUsize::new(0)), UNIX_EPOCH.elapsed().unwrap().as_secs());
    let (counted, writer) = (Arc::clone(&listings), Rig::at(&server.folder, "", ""));
    let place = ftp_with(&server, move |verb, _| {
        match (verb == "LIST").then(|| counted.fetch_add(1, Relaxed)) {
            Some(1) => writer.put("b.csv", "2", now),
            Some(2) => {
                writer.put("a.csv", "1", now);
                writer.put("d.csv", "4", now + 1);
            }
            _ => {}
        }
        None
    });
    let mut rig = Rig::at(&server.folder, &place, "");
    rig.put("old.csv", "0", 1);
    assert_eq!((&*rig.poll().await, listings.load(Relaxed)), ("0", 1));
    assert_eq!(rig.poll().await, "1 2");
    // The second listing may have missed this one, as it held d.csv.
    rig.put("c.csv", "3", now + 1);
    assert_eq!((&*rig.poll().await, &*rig.poll().await), ("3 4", ""));
}

#[test]
fn a_local_file_counts_as_just_arrived_whatever_its_date() {
    let rig = Rig::local("watermark = 'name'");
    let (place, config) = parse_keys(&rig.keys);
    let (folder, mut stragglers) = (Folder::new(&*place, &config, &rig.context).unwrap(), Stragglers::new());
    for name in ["a.csv", "b.csv", "c.csv"] {
        rig.put(name, "1", 1);
    }
    stragglers.note_listed(&Candidate::new(b"b.csv", folder.volume.stat(b"b.csv").unwrap().unwrap(), folder.mode));
    let mut found = Vec::new();
    let note = |file: Candidate| {
        found.push(file.path);
        Ok(())
    };
    stragglers.find(&folder, |_, _| Ok(true), note).unwrap();
    assert_eq!(found, [b"a.csv"]);
}
