//! Logs that are rotated while they are read.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rotation {
    Rename,
    CopyAndTruncate,
    RenameAndCompress,
}

/// Writes `app.log` as a program would, on a clock that moves a second with each write.
struct Log {
    rig: Rig,
    written: u64,
    read: Vec<String>,
}

impl Log {
    fn new(rig: Rig) -> Self {
        Self { rig, written: 0, read: Vec::new() }
    }

    fn write_to(&mut self, name: &str, lines: u64) {
        let mut file = fs::File::options().create(true).append(true).open(self.rig.folder.join(name)).unwrap();
        let ids = self.written..self.written + lines;
        file.write_all(ids.map(|id| format!("{{\"id\":\"{id}\"}}\n")).collect::<String>().as_bytes()).unwrap();
        self.written += lines;
        self.rig.date(name, UNIX_EPOCH + Duration::from_secs(self.written));
    }

    fn write(&mut self, lines: u64) {
        self.write_to("app.log", lines);
    }

    fn rotate(&self, how: Rotation) {
        let at = |name: &str| self.rig.folder.join(name);
        let ending = if how == Rotation::RenameAndCompress { ".gz" } else { "" };
        for number in (1..20).rev() {
            let _ =
                fs::rename(at(&format!("app.log.{number}{ending}")), at(&format!("app.log.{}{ending}", number + 1)));
        }
        match how {
            Rotation::Rename => return fs::rename(at("app.log"), at("app.log.1")).unwrap(),
            Rotation::CopyAndTruncate => {
                fs::copy(at("app.log"), at("app.log.1")).and_then(|_| fs::write(at("app.log"), "")).unwrap();
                self.rig.date("app.log", UNIX_EPOCH + Duration::from_secs(self.written));
            }
            Rotation::RenameAndCompress => {
                let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                packed.write_all(&fs::read(at("app.log")).unwrap()).unwrap();
                fs::write(at("app.log.1.gz"), packed.finish().unwrap()).and(fs::remove_file(at("app.log"))).unwrap();
            }
        }
        self.rig.date(&format!("app.log.1{ending}"), UNIX_EPOCH + Duration::from_secs(self.written));
    }

    async fn poll(&mut self, limit: usize) {
        let ids = self.rig.crash_after(limit).await;
        self.read.extend(ids.split_whitespace().map(str::to_owned));
    }

    async fn assert_each_line_once(&mut self, case: &str) {
        for _ in 0..2 {
            self.poll(usize::MAX).await;
        }
        assert!(self.read.iter().cloned().eq((0..self.written).map(|id| id.to_string())), "{case}: {:?}", self.read);
    }
}

fn keys(include: &str) -> String {
    format!("on_change = 'append'\nformat = 'jsonl'\ninclude = '{include}'")
}

#[tokio::test]
async fn writes_rotations_and_crashes_in_any_order_give_each_line_once() {
    let (sftp, ftp) = (FileServer::openssh(), FileServer::proftpd());
    for seed in 0..96_u64 {
        let how = [Rotation::Rename, Rotation::CopyAndTruncate, Rotation::RenameAndCompress][seed as usize % 3];
        let keys = keys(["app.log", "app.log*"][seed as usize % 2]);
        let mut log = Log::new(match [&sftp, &ftp].get(seed as usize / 6) {
            Some(server) => {
                fs::remove_dir_all(&server.folder).and_then(|()| fs::create_dir(&server.folder)).unwrap();
                Rig::at(&server.folder, &server.keys(), &keys)
            }
            None => Rig::local(&keys),
        });
        let (mut random, mut steps) = (fastrand::Rng::with_seed(seed), String::new());
        log.write(3);
        log.poll(usize::MAX).await;
        for _ in 0..14 {
            let step = random.choice(['w', 'w', 'r', 'r', 'p', 'c']).unwrap();
            steps.push(step);
            match step {
                'w' => log.write([1, 5, 400][random.usize(..3)]),
                'r' => {
                    log.write(2);
                    log.rotate(how);
                }
                'p' => log.poll(usize::MAX).await,
                _ => log.poll(1).await,
            }
        }
        log.assert_each_line_once(&format!("seed {seed}, {how:?}, {steps}")).await;
    }
}

#[tokio::test]
async fn a_writer_may_go_on_in_the_rotated_file() {
    let mut log = Log::new(Rig::local(&keys("app.log")));
    log.write_to("app.log.2", 1);
    log.read.push("0".into());
    log.write(2);
    log.poll(usize::MAX).await;
    fs::rename(log.rig.folder.join("app.log"), log.rig.folder.join("app.log-20260301")).unwrap();
    log.poll(usize::MAX).await;
    log.write_to("app.log-20260301", 2);
    log.write(2);
    put(log.rig.folder.join("app-2.log"), "{\"id\":\"another writer's\"}\n");
    log.assert_each_line_once("").await;
}

#[tokio::test]
async fn polls_between_a_copy_and_the_truncation_repeat_nothing() {
    let mut log = Log::new(Rig::local(&keys("app.log*")));
    log.write(1000);
    log.poll(usize::MAX).await;
    fs::copy(log.rig.folder.join("app.log"), log.rig.folder.join("app.log.1")).unwrap();
    log.poll(usize::MAX).await;
    log.write(2);
    log.poll(usize::MAX).await;
    fs::write(log.rig.folder.join("app.log"), "").unwrap();
    log.write(2);
    log.assert_each_line_once("").await;
}

#[tokio::test]
async fn a_line_added_to_a_large_log_costs_only_its_end_and_a_rewrite_is_noticed() {
    let server = FileServer::openssh();
    let proxy = Proxy::to(server.server.port);
    let mut rig = Rig::at(&server.folder, &server.keys_via(proxy.port), &keys("app.log"));
    let line = |id: &str| format!("{{\"id\":\"{id}\",\"pad\":\"{}\"}}\n", "x".repeat(3_000_000));
    put(rig.folder.join("app.log"), ["1", "2", "3"].map(line).concat());
    assert_eq!(rig.poll().await, "1 2 3");
    rig.append("app.log", "{\"id\":\"4\"}\n");
    proxy.cut_after(1_000_000, Direction::ToClient);
    assert_eq!((&*rig.poll().await, proxy.strikes()), ("4", 0));
    proxy.cut_after(usize::MAX, Direction::ToClient);
    put(rig.folder.join("app.log"), ["5", "2", "3", "4"].map(line).concat());
    assert_eq!(rig.poll().await, "5 2 3 4");
}

#[test]
fn rotated_names_lead_to_their_log() {
    let live = |name: &str| log_names::parse(name.as_bytes()).map(|it| String::from_utf8(it.live).unwrap());
    for name in [
        "app.log.1",
        "app.log.12.gz",
        "app.log-20260301",
        "app.log.2026-03-01_09.zst",
        "app.log.old",
        "app.1.log",
        "app-2026-03-01.log",
        "app.2026-03-01.0.log.gz",
    ] {
        assert_eq!(live(&format!("x/{name}")).as_deref(), Some("x/app.log"), "{name}");
    }
    assert_eq!([live("syslog.1"), live("syslog-2026-03-01")], [Some("syslog".into()), Some("syslog".into())]);
    assert_eq!([live("app.log"), live("app-2.log"), live("app.log.gz")], [None, None, None]);
}
