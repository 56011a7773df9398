//! Servers that answer in misleading ways.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tidepoll_servers::{Minio, ObjectStore};

use super::*;
use crate::connector::files::volume_tests::quirks::{ftp_with, sftp_that_fails, written_at};

#[tokio::test]
async fn a_staged_file_that_is_in_use_does_not_pass_for_published() {
    static IN_USE: AtomicBool = AtomicBool::new(false);
    for server in [FileServer::vsftpd(), FileServer::proftpd()] {
        let keys = ftp_with(&server, |_, path| {
            (IN_USE.load(Relaxed) && path.contains(".tidepoll-")).then_some("550 The process cannot access the file.")
        });
        let rig = Rig::at(&server.folder, &keys);
        let mut sink = rig.start().await;
        write_file(&mut sink, "a", &["1"]).await;
        let intent = prepare(&mut sink).await;
        IN_USE.store(true, Relaxed);
        assert_eq!(sink.publish(&intent).await.unwrap_err().class(), Class::Outage);
        assert_eq!(rig.recover(Some(&intent)).await.err().unwrap().class(), Class::Outage);
        IN_USE.store(false, Relaxed);
        rig.recover(Some(&intent)).await.unwrap();
        assert_eq!(rig.files(), "job-1.jsonl=1");
    }
}

#[tokio::test]
async fn a_copy_to_a_bucket_that_is_dropped_uses_no_number() {
    let (minio, bytes) = (Minio::start(), noise(400_000));
    let rig = Rig::at(Path::new(""), &format!("{}\nfile_name = '{{seq:1}}'", minio.keys("out")));
    let mut sink = rig.start().await;
    write_part(&mut sink, "a", 0, &bytes, false).await.unwrap();
    sink.cut().await.unwrap();
    write_part(&mut sink, "a", 0, &bytes, true).await.unwrap();
    rig.commit(&mut sink).await.unwrap();
    assert_eq!(minio.names(), ["out/1"]);
}

/// The resumed upload fails, and the next try starts from nothing.
async fn starts_again(rig: &Rig) {
    let bytes = noise(900_000);
    let mut sink = rig.start().await;
    write_part(&mut sink, "a", 0, &bytes[..400_000], false).await.unwrap();
    sink.cut().await.unwrap();
    let failure = write_part(&mut rig.start().await, "a", 400_000, &bytes[400_000..], true).await.err().unwrap();
    assert!(failure.class() == Class::Outage && failure.message().contains("starts again"), "{failure}");
    let mut sink = rig.start().await;
    assert_eq!(sink.as_folder().unwrap().partial_copy(), None);
    write_part(&mut sink, "a", 0, &bytes, true).await.unwrap();
    rig.commit(&mut sink).await.unwrap();
    assert!(fs::read(rig.folder.join("a")).unwrap() == bytes);
}

#[tokio::test]
async fn an_upload_whose_offset_the_server_ignores_starts_again() {
    let server = FileServer::proftpd();
    let keys = ftp_with(&server, |verb, offset| (verb == "REST" && offset == "400000").then_some("350 Restarting."));
    starts_again(&Rig::at(&server.folder, &keys)).await;
}

#[tokio::test]
async fn an_upload_that_the_server_resumes_after_a_hole_starts_again() {
    let server = FileServer::vsftpd();
    let keys = ftp_with(&server, |verb, path| {
        if let ("STOR", Ok(about)) = (verb, fs::metadata(path)) {
            fs::write(path, vec![0; about.len() as usize]).unwrap();
        }
        None
    });
    starts_again(&Rig::at(&server.folder, &keys)).await;
}

#[tokio::test]
async fn an_upload_starts_again_where_the_server_refuses_a_write_at_an_offset() {
    static IS_REOPENED: AtomicBool = AtomicBool::new(false);
    let server = sftp_that_fails(|request| {
        let offset = written_at(request);
        if matches!(offset, Some(0 | 400_000)) {
            IS_REOPENED.store(offset != Some(0), Relaxed);
        }
        offset.is_some() && IS_REOPENED.load(Relaxed)
    });
    starts_again(&Rig::at(&server.folder, &server.keys())).await;
}
