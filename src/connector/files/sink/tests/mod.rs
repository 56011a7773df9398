//! The sink alone, driven step by step as the engine would. Dropping it stands for a crash.

mod servers;

use std::fs;
use std::path::{Path, PathBuf};

use tidepoll_base::error::Class;
use tidepoll_config::Raw;
use tidepoll_record::{DocumentBuilder, FilePart};
use tidepoll_servers::{FileServer, Scratch, put};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Scope};

use super::*;
use crate::connector::files::volume_tests::{noise, parse_keys};
use crate::connector::sink::Owner;

struct Rig {
    folder: PathBuf,
    keys: String,
    context: Context,
    state: Scope,
    owner: Owner,
    _scratch: Scratch,
}

type Driven = Box<dyn ExactlyOnceSink>;

impl Rig {
    fn local(keys: &str) -> Self {
        let rig = Self::at(Path::new(""), &format!("type = 'file'\npath = 'out'\n{keys}"));
        Self { folder: rig.context.folder.join("out"), ..rig }
    }

    fn at(folder: &Path, keys: &str) -> Self {
        let scratch = Scratch::new();
        let owner = Owner { state: "s".into(), job: "j".into(), sink: "k".into(), epoch: 1, clustered: false };
        let (context, state) = (Context::in_folder(&scratch), MemoryStore::scope());
        Self { folder: folder.into(), keys: keys.into(), context, state, owner, _scratch: scratch }
    }

    fn build(&self) -> Result<Driven> {
        let (place, config) = parse_keys(&self.keys);
        let Sink::ExactlyOnce(sink) = build(&*place, &config, &self.context)?.sink else { unreachable!() };
        Ok(sink)
    }

    async fn recover(&self, intent: Option<&[u8]>) -> Result<Driven> {
        let mut sink = self.build()?;
        let landed = sink.recover(Recovery { state: &self.state, owner: &self.owner, landed: 0, intent }).await?;
        assert_eq!(landed, intent.is_some());
        Ok(sink)
    }

    async fn start(&self) -> Driven {
        self.recover(None).await.unwrap()
    }

    async fn commit(&self, sink: &mut Driven) -> Result<()> {
        let mut txn = Txn::default();
        if let Some(receipt) = sink.prepare(1, &mut txn).await? {
            sink.publish(&receipt).await?;
        }
        self.state.commit(txn, Durability::Synced).await
    }

    /// `name=content` for each published file, and `.` for each dot file.
    fn files(&self) -> String {
        let entries = walkdir::WalkDir::new(&self.folder).sort_by_file_name().into_iter().flatten();
        let shown = entries.filter(|entry| entry.file_type().is_file()).map(|entry| match entry.is_hidden() {
            true => ".".to_owned(),
            false => {
                let content = fs::read_to_string(entry.path()).unwrap().trim().replace('\n', ",");
                format!("{}={content}", entry.relative_path().display()).replace("00000000000", "")
            }
        });
        shown.collect::<Vec<_>>().join(" ")
    }
}

async fn write(sink: &mut Driven, origin: &str, records: &[&str]) {
    let mut builder = DocumentBuilder::default();
    records.iter().for_each(|record| builder.push(record));
    let (batch, mut next) = (Arc::new(builder.finish()), 0);
    while next < records.len() {
        next += sink.write(&batch, next..records.len(), origin).await.unwrap().taken;
    }
}

async fn write_file(sink: &mut Driven, origin: &str, records: &[&str]) {
    write(sink, origin, records).await;
    sink.cut().await.unwrap();
}

async fn write_part(sink: &mut Driven, path: &str, offset: usize, data: &[u8], last: bool) -> Result<Written> {
    let part = FilePart {
        path: path.into(),
        version: 7,
        offset: offset as u64,
        data: data.to_vec().into(),
        last,
        mode: None,
        is_moved: false,
    };
    sink.write(&Arc::new(Batch::file_part(part)), 0..usize::from(last), path).await
}

async fn prepare(sink: &mut Driven) -> Vec<u8> {
    sink.prepare(1, &mut Txn::default()).await.unwrap().unwrap()
}

#[tokio::test]
async fn recovery_rolls_an_intent_forward_and_throws_away_the_rest() {
    let (sftp, ftp) = (FileServer::openssh(), FileServer::vsftpd());
    for rig in [Rig::local(""), Rig::at(&sftp.folder, &sftp.keys()), Rig::at(&ftp.folder, &ftp.keys())] {
        let mut sink = rig.start().await;
        for id in ["1", "2", "3"] {
            write_file(&mut sink, "a", &[id]).await;
        }
        let intent = prepare(&mut sink).await;
        write_file(&mut sink, "a", &["9"]).await;
        prepare(&mut sink).await;
        assert_eq!(rig.files(), ". . . .");
        // The first file was published before the crash, and a consumer has taken it.
        fs::remove_file(rig.folder.join(&decode::<Receipt>(&intent).unwrap().files[0].staged)).unwrap();

        rig.recover(Some(&intent)).await.unwrap();
        let mut sink = rig.recover(Some(&intent)).await.unwrap();
        write_file(&mut sink, "a", &["4"]).await;
        rig.commit(&mut sink).await.unwrap();
        assert_eq!(rig.files(), "job-2.jsonl=2 job-3.jsonl=3 job-4.jsonl=4");
    }
}

#[tokio::test]
async fn a_folder_that_is_missing_or_another_is_not_taken_for_a_landing() {
    let rig = Rig::local("file_name = 'sub/{seq}'");
    let mut sink = rig.start().await;
    write_file(&mut sink, "a", &["1"]).await;
    let (intent, away) = (prepare(&mut sink).await, rig.folder.with_file_name("away"));
    fs::rename(&rig.folder, &away).unwrap();
    for _ in ["missing", "an empty mount point"] {
        assert_eq!(rig.recover(Some(&intent)).await.err().unwrap().class(), Class::NeedsPerson);
        fs::create_dir_all(&rig.folder).unwrap();
    }
    fs::rename(&away, &rig.folder).unwrap();
    rig.recover(Some(&intent)).await.unwrap();
    assert_eq!(rig.files(), "sub/1=1");

    fs::rename(&rig.folder, &away).unwrap();
    put(rig.folder.join(StagedNames::new(&rig.owner, &rig.state).owner.prefix), "");
    rig.recover(Some(&intent)).await.expect("a person has vouched for the new folder");
}

#[tokio::test]
async fn an_old_owner_that_wakes_publishes_nothing_twice_and_removes_nothing_newer() {
    let mut rig = Rig::local("if_exists = 'replace'");
    rig.owner.clustered = true;
    let mut old = rig.start().await;
    write_file(&mut old, "a", &["1"]).await;
    let intent = prepare(&mut old).await;

    rig.owner.epoch = 2;
    let mut new = rig.recover(Some(&intent)).await.unwrap();
    fs::remove_file(rig.folder.join("job-000000000001.jsonl")).unwrap();
    write_file(&mut new, "a", &["2"]).await;
    let newer = prepare(&mut new).await;

    old.publish(&intent).await.unwrap();
    old.abandon().await;
    rig.owner.epoch = 1;
    rig.start().await;
    (rig.owner.job, rig.owner.epoch, rig.owner.clustered) = ("another".into(), 9, false);
    rig.start().await;
    new.publish(&newer).await.unwrap();
    assert_eq!(rig.files(), ". job-2.jsonl=2");
}

#[tokio::test]
async fn a_node_with_a_folder_of_its_own_is_blocked() {
    let mut rig = Rig::local("");
    rig.owner.clustered = true;
    rig.start().await;
    let elsewhere = Scratch::new();
    rig.context.folder = elsewhere.to_path_buf();
    assert!(rig.recover(None).await.err().unwrap().to_string().contains("same folder"));
}

#[tokio::test]
async fn a_taken_name_is_numbered_replaced_or_refused() {
    for (choice, wanted) in [("number", "a-1.x=1 a-2.x=2 a.x=0"), ("replace", "a.x=2"), ("error", ". . a.x=0")] {
        let rig = Rig::local(&format!("file_name = '{{stem}}.x'\nif_exists = '{choice}'"));
        put(rig.folder.join("a.x"), "0");
        let mut sink = rig.start().await;
        write_file(&mut sink, "in/a.csv.gz", &["1"]).await;
        write_file(&mut sink, "a.json", &["2"]).await;
        let refusal = rig.commit(&mut sink).await.err().map(|error| error.class());
        assert_eq!((&*rig.files(), refusal), (wanted, (choice == "error").then_some(Class::NeedsPerson)));
    }
}

#[tokio::test]
async fn the_rest_of_a_source_file_never_replaces_its_start() {
    let rig = Rig::local("file_name = '{stem}.x'\nif_exists = 'replace'");
    let mut sink = rig.start().await;
    write(&mut sink, "a", &["1"]).await;
    assert_eq!(sink.readiness(), Readiness::Open);
    rig.commit(&mut sink).await.unwrap();
    write_file(&mut sink, "a", &["2"]).await;
    sink.expect(Expected { is_fragment: true, ..Expected::default() });
    write_file(&mut sink, "a", &["3"]).await;
    rig.commit(&mut sink).await.unwrap();
    assert_eq!(rig.files(), "a-1.x=2 a-2.x=3 a.x=1");
    write_file(&mut sink, "a", &["4"]).await;
    rig.commit(&mut sink).await.unwrap();
    assert_eq!(rig.files(), "a-1.x=2 a-2.x=3 a.x=4");
}

#[tokio::test]
async fn files_end_at_their_limits_and_many_ask_for_a_commit() {
    for keys in ["max_records = 2", "max_size = 5"] {
        let rig = Rig::local(keys);
        let mut sink = rig.start().await;
        write(&mut sink, "a", &["1", "2"]).await;
        write_file(&mut sink, "a", &["3", "4", "5"]).await;
        rig.commit(&mut sink).await.unwrap();
        assert_eq!(rig.files(), "job-1.jsonl=1,2 job-2.jsonl=3,4 job-3.jsonl=5");
        write(&mut sink, "a", &["1"; 600]).await;
        sink.cut().await.unwrap();
        assert_eq!(sink.readiness(), Readiness::Full);
    }
}

#[tokio::test]
async fn no_name_from_a_source_leads_out_of_the_folder() {
    let rig = Rig::local("file_name = '{stem}'");
    let mut sink = rig.start().await;
    for origin in ["../../a.csv", "...", "", "b\\..\\c\n.csv"] {
        write_file(&mut sink, origin, &["1"]).await;
    }
    for path in ["../a", "/a", "x/../../a", ""] {
        let written = write_part(&mut sink, path, 0, b"1", true).await.unwrap();
        assert_eq!((written.taken, written.rejected.unwrap().class()), (0, Class::BadRecord));
    }
    rig.commit(&mut sink).await.unwrap();
    let files = rig.files();
    let starts: Vec<&str> = files.split(' ').filter_map(|file| file.split(['-', '=']).next()).collect();
    assert_eq!(starts, ["_", "_.", "a", "b_.._c_"]);
}

#[tokio::test]
async fn names_that_are_made_safe_stay_apart() {
    let rig = Rig::local("file_name = '{stem}.{ext}'");
    let mut sink = rig.start().await;
    for path in ["a\tb.x", "a\nb.x", "a_b.x", &format!("{:0200}.x", 1), &format!("{:0200}.x", 2)] {
        write_part(&mut sink, path, 0, b"1", true).await.unwrap();
    }
    rig.commit(&mut sink).await.unwrap();
    assert_eq!(fs::read_dir(&rig.folder).unwrap().count(), 5);
}

#[tokio::test]
async fn a_drop_box_that_hides_its_files_blocks_before_the_intent() {
    let server = FileServer::vsftpd_with("hide_file=.tidepoll-*\ncmds_denied=SIZE,RNFR");
    let rig = Rig::at(&server.folder, &server.keys());
    let mut sink = rig.start().await;
    write_file(&mut sink, "a", &["1"]).await;
    assert_eq!(sink.prepare(1, &mut Txn::default()).await.unwrap_err().class(), Class::NeedsPerson);
    assert_eq!(rig.files(), "");
}

#[tokio::test]
async fn an_unfinished_copy_is_never_published_and_carries_on_after_a_crash() {
    let (sftp, ftp, bytes) = (FileServer::openssh(), FileServer::proftpd(), noise(1_000_000));
    for rig in [Rig::local(""), Rig::at(&sftp.folder, &sftp.keys()), Rig::at(&ftp.folder, &ftp.keys())] {
        let mut sink = rig.start().await;
        write_part(&mut sink, "x/a", 0, &bytes[..600_000], false).await.unwrap();
        rig.commit(&mut sink).await.unwrap();
        write_part(&mut sink, "x/a", 600_000, &bytes[600_000..700_000], false).await.unwrap();
        let staged_bytes = || fs::read_dir(&rig.folder).unwrap().next().unwrap().unwrap().metadata().unwrap().len();
        // FTP has no sync, and a server drops what it has not read when the link goes.
        tidepoll_servers::wait_until("the server to store what was sent", || staged_bytes() >= 600_000);
        sink.rest();

        let mut sink = rig.start().await;
        assert_eq!(
            (&*rig.files(), sink.as_folder().unwrap().partial_copy()),
            (".", Some(PartialCopy { version: 7, length: 600_000 }))
        );
        // Another sink has less of it.
        write_part(&mut sink, "x/a", 500_000, &bytes[500_000..], true).await.unwrap();
        rig.commit(&mut sink).await.unwrap();
        assert!(fs::read(rig.folder.join("x/a")).unwrap() == bytes);
        assert_eq!(rig.start().await.as_folder().unwrap().partial_copy(), None);
    }
}

#[tokio::test]
async fn a_copy_starts_again_under_a_new_epoch_or_where_the_server_cannot_resume() {
    let server = FileServer::vsftpd_with("cmds_denied=REST");
    for epoch in [1, 2] {
        let mut rig = Rig::at(&server.folder, &server.keys());
        let mut sink = rig.start().await;
        write_part(&mut sink, "a", 0, b"12", false).await.unwrap();
        sink.cut().await.unwrap();
        rig.owner.epoch = epoch;
        let failure = write_part(&mut rig.start().await, "a", 2, b"3", true).await.err().unwrap();
        assert_eq!(
            (failure.class(), rig.start().await.as_folder().unwrap().partial_copy(), &*rig.files()),
            (Class::Outage, None, "")
        );
    }
}

#[test]
fn senseless_settings_are_refused_by_name() {
    for (keys, raw, key) in [
        ("file_name = '../a'", Raw::No, "file_name"),
        ("file_name = '.{seq}'", Raw::No, "file_name"),
        ("file_name = '{sequence}'", Raw::No, "file_name"),
        ("file_name = 'a'\nmax_records = 5\nif_exists = 'replace'", Raw::No, "file_name"),
        ("max_records = 0", Raw::No, "max_records"),
        ("compress = 'gzip'", Raw::Streamed, "compress"),
    ] {
        let mut rig = Rig::local(keys);
        rig.context.raw = raw;
        assert_eq!(rig.build().err().expect(keys).key(), Some(key));
    }
}
