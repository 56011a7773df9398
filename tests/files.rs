//! Folders as sources and sinks, through the real binary.

use std::fs;
use std::process::Command;

use crate::support::*;

/// The lines of a `[source]` that reads a server's folder with no wait.
fn from_server(keys: &str) -> String {
    format!("[source]\n{keys}settle = \"0s\"")
}

/// A loss of power cannot be staged, so this checks what it depends on: the order of the system calls.
#[test]
fn each_step_of_a_commit_is_durable_before_the_next_begins() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "after = \"delete\"", TO_FOLDER]);
    site.once();
    // A small file waits in memory and a large one does not.
    for rows in [3, 40_000] {
        site.put("in/a.csv", csv(1..=rows));
        let (log, tidepoll) = (site.dir.join("strace.txt"), site.command(&["run", "--once"]));
        let mut strace = Command::new(program("strace"));
        let calls = "trace=/^(write|pwrite64|fsync|fdatasync|rename|unlink).*";
        strace.args(["-f", "-y", "-s", "0", "-e", calls, "-o"]).arg(&log);
        strace.arg(tidepoll.get_program()).args(tidepoll.get_args()).env_clear();
        Running::start(strace, "").wait().exits(0);

        let log = fs::read_to_string(log).unwrap();
        let mut steps: Vec<&str> = log.lines().filter_map(step).skip_while(|step| *step != "write staged").collect();
        // The state may be written at any time. Only the intent, just before the rename, matters here.
        let staged = steps.iter().position(|step| *step == "sync out").expect(&log);
        let mut rest = steps.split_off(staged);
        steps.retain(|step| !step.ends_with("state"));
        steps.append(&mut rest);
        steps.dedup();
        let published = ["write staged", "sync staged", "sync out", "write state", "sync state", "rename", "sync out"];
        assert_eq!(steps[..7], published, "{steps:?}");
        let deleted = steps.iter().position(|step| *step == "delete source").unwrap();
        assert_eq!(steps[7..9], ["write state", "sync state"], "{steps:?}");
        assert!(deleted >= 9 && steps[deleted + 1..deleted + 3] == ["sync in", "write state"], "{steps:?}");
    }
    assert_eq!(site.ids().len(), 40_003);
}

/// Names a line of `strace -y`, such as `12 fsync(7</site/out>) = 0`.
fn step(line: &str) -> Option<&'static str> {
    let (call, arguments) = line.split_once('(')?;
    let steps = [
        ("write", "/out/.tidepoll-", "write staged"),
        ("sync", "/out/.tidepoll-", "sync staged"),
        ("sync", "/out>", "sync out"),
        ("sync", "/in>", "sync in"),
        ("write", ".log>", "write state"),
        ("sync", ".log>", "sync state"),
        ("rename", "/out/.tidepoll-", "rename"),
        ("unlink", "/in/a.csv", "delete source"),
    ];
    steps.iter().find(|(verb, path, _)| call.contains(verb) && arguments.contains(path)).map(|(.., step)| *step)
}

#[test]
fn server_to_server_is_exactly_once_through_a_kill_at_each_step() {
    let (sftp, ftp) = (FileServer::openssh(), FileServer::proftpd_tls());
    for (source, sink) in [(&sftp, &ftp), (&ftp, &sftp)] {
        let (site, mut total) = (Site::new(), 0);
        let (inbox, outbox) = (source.keys().replace("/drop", "/drop/in"), sink.keys().replace("/drop", "/drop/out"));
        site.job(&[&from_server(&inbox), "after = \"delete\"", "[[sink]]", &outbox, "max_records = 2"]);
        for step in
            ["before-prepare", "after-prepare", "after-intent", "after-publish", "after-apply", "before-release"]
        {
            source.put(format!("in/{total:03}.csv"), csv(total + 1..=total + 5));
            total += 5;
            site.once_killed_at(step);
            site.once();
            assert_eq!(ids(&site.records(sink.folder.join("out"))), Vec::from_iter(1..=total), "{step}");
            assert_eq!(fs::read_dir(source.folder.join("in")).unwrap().count(), 0, "{step}");
        }
        assert_eq!(fs::read_dir(sink.folder.join("out")).unwrap().count(), 18, "staged files were left behind");
    }
}

#[test]
fn a_download_goes_on_where_its_link_fell_silent() {
    let (first, content) = (csv(1..=50_000), csv(50_001..=350_000));
    for format in ["csv", "raw"] {
        let server = FileServer::openssh();
        let (site, proxy) = (Site::new(), Proxy::to(server.server.port));
        let source = from_server(&server.keys_via(proxy.port));
        site.job(&["timeout = \"2s\"\n[retry]\nattempts = 1", &source, &format!("format = {format:?}"), TO_FOLDER]);
        // This shows that the server leaves its files, so no whole copy is needed of the next.
        server.put("a.csv", &first);
        site.once();
        server.put("b.csv", &content);
        proxy.stall_after(content.len() * 3 / 4, Direction::ToClient);
        site.try_run(&["run", "--once"]).exits(1);
        // Starting again would run into this one.
        proxy.stall_after(content.len() * 3 / 4, Direction::ToClient);
        site.once();
        assert_eq!(proxy.strikes(), 1);
        match format {
            "raw" => assert!(site.text("out") == format!("{first}{content}")),
            _ => assert!(site.ids() == Vec::from_iter(1..=350_000)),
        }
    }
}

#[test]
fn each_of_the_agents_keys_is_tried() {
    let mut server = FileServer::openssh();
    let socket = server.server.dir.join("agent");
    let _agent = Process::spawn(
        Command::new(program("ssh-agent")).args(["-D", "-a"]).arg(&socket).stdout(std::process::Stdio::null()),
    );
    wait_until("the agent to listen", || socket.exists());
    let site = Site::new().with_env("SSH_AUTH_SOCK", socket.to_str().unwrap());
    let add = |key| {
        assert!(
            Command::new(program("ssh-add")).arg(key).env("SSH_AUTH_SOCK", &socket).output().unwrap().status.success()
        )
    };
    let right_key = server.key_file.take().unwrap();
    server.put("a.csv", csv([1]));
    site.job(&["[retry]\nattempts = 1", &from_server(&server.keys()), TO_FOLDER]);
    add(server.server.dir.join("host_ed25519"));
    site.try_run(&["run", "--once"]).exits(1).says("ssh-agent");
    add(right_key);
    site.once();
    assert_eq!(site.ids(), [1]);
}

#[test]
fn an_ftp_password_stays_out_of_the_most_talkative_log() {
    let (server, site) = (FileServer::vsftpd(), Site::new().with_env("TIDEPOLL_LOG", "trace,suppaftp=trace"));
    server.put("a.csv", csv([1]));
    site.job(&[&from_server(&server.keys()), TO_FOLDER]);
    assert!(!site.once().stderr.contains(server.password.as_ref().unwrap()));
    assert_eq!(site.ids(), [1]);
}

#[test]
fn a_sink_whose_files_its_own_source_would_take_is_refused() {
    let (site, sink) = (Site::new(), "[[sink]]\ntype = \"file\"\npath = \"in\"");
    site.job(&[FROM_FOLDER, sink]);
    site.try_run(&["check"]).exits(2);
    site.job(&[FROM_FOLDER, "include = \"*.csv\"", sink]);
    site.run(&["check"]);
}

#[test]
fn names_that_are_not_text_are_copied_as_they_are() {
    use std::os::unix::ffi::OsStrExt;
    let site = Site::new();
    let names = [&b"a\nb"[..], b"caf\xe9", b"sub/\xff"].map(std::ffi::OsStr::from_bytes);
    names.iter().for_each(|name| site.put(site.dir.join("in").join(name), name.as_bytes()));
    site.job(&[FROM_FOLDER, "format = \"raw\"\nrecursive = true", TO_FOLDER]);
    site.once();
    assert_eq!(site.files("out"), names.map(|name| site.dir.join("out").join(name)));
}

#[test]
fn a_gzip_file_that_ends_early_is_not_done_and_goes_on_once_it_is_whole() {
    use std::io::Write;
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(csv(1..=100_000).as_bytes()).unwrap();
    let (site, packed) = (Site::new(), packer.finish().unwrap());
    site.job(&["[retry]\nattempts = 1", FROM_FOLDER, "after = \"delete\"", TO_FOLDER]);
    site.put("in/a.csv.gz", &packed[..packed.len() - 2_000]);
    site.try_run(&["run", "--once"]).exits(1).says("a.csv.gz");
    assert_eq!(site.files("in").len(), 1);
    site.put("in/a.csv.gz", &packed);
    site.once();
    assert!(site.ids() == Vec::from_iter(1..=100_000) && site.files("in").is_empty());
}
