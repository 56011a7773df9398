//! One installation of tidepoll in a scratch folder: its job files, its state and its processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use serde_json::Value;
use tidepoll_servers::{Process, Reply, Scratch, free_port, put, request, wait_until};

pub const TOKEN: &str = "test-token-0123456789abcdef0123456789";
/// A source that reads `in/` with no wait. More keys may follow it.
pub const FROM_FOLDER: &str = "[source]\ntype = \"file\"\npath = \"in\"\nsettle = \"0s\"\n";
/// A sink that writes JSON Lines to `out/`. More keys may follow it.
pub const TO_FOLDER: &str = "[[sink]]\ntype = \"file\"\npath = \"out\"\n";
/// The failpoints of an exactly-once commit, in order.
pub const COMMIT_STEPS: [&str; 5] = ["before-prepare", "after-prepare", "after-intent", "after-publish", "after-apply"];

pub struct Site {
    /// Holds the job files, `in/`, `out/` and the state in `.tidepoll/`.
    pub dir: Scratch,
    /// Given to every process. It starts with `TIDEPOLL_TOKEN`.
    pub env: BTreeMap<String, String>,
}

impl Site {
    pub fn new() -> Self {
        let dir = Scratch::new();
        fs::create_dir(dir.join("in")).unwrap();
        Self { dir, env: BTreeMap::from([("TIDEPOLL_TOKEN".into(), TOKEN.into())]) }
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Writes `job.toml` from its parts.
    pub fn job(&self, parts: &[&str]) {
        self.named_job("job", parts);
    }

    pub fn named_job(&self, name: &str, parts: &[&str]) {
        self.put(format!("{name}.toml"), parts.join("\n") + "\n");
    }

    /// Makes a file appear whole: `site.put("in/a.csv", "id\n1\n")`.
    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        put(self.dir.join(path), content);
    }

    /// The binary, pointed at this site and cut off from the tester's own settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidepoll"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TIDEPOLL_")) {
            command.env_remove(name);
        }
        command.env_remove("STATE_DIRECTORY").env_remove("NOTIFY_SOCKET").env("NO_COLOR", "1").envs(&self.env);
        command.current_dir("/").arg("-c").arg(&*self.dir).args(arguments);
        command
    }

    /// Runs a command to its end, which must be exit status 0.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.try_run(arguments).exits(0)
    }

    /// Runs a command to its end, however it ends: `site.try_run(&["check"]).exits(2).stderr`.
    #[track_caller]
    pub fn try_run(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).wait()
    }

    #[track_caller]
    pub fn run_with_input(&self, arguments: &[&str], input: &str) -> Outcome {
        Running::start(self.command(arguments), input).wait()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments), "")
    }

    /// `run --once`, which must succeed.
    #[track_caller]
    pub fn once(&self) -> Outcome {
        self.run(&["run", "--once"])
    }

    /// `run --once`, killed at a failpoint: `step`, or `step:3` for its third visit. Fails if it never gets there.
    #[track_caller]
    pub fn once_killed_at(&self, failpoint: &str) -> Outcome {
        self.killed_at(failpoint, &["run", "--once"])
    }

    #[track_caller]
    pub fn killed_at(&self, failpoint: &str, arguments: &[&str]) -> Outcome {
        let mut command = self.command(arguments);
        command.env("TIDEPOLL_FAILPOINT", failpoint);
        let outcome = Running::start(command, "").wait();
        let step = failpoint.split(':').next().unwrap();
        let reached = outcome.stderr.contains(&format!("failpoint {step} reached"));
        assert!(reached, "{failpoint} was never reached ({}):\n{}", outcome.status, outcome.stderr);
        assert_eq!(outcome.status.signal(), Some(Signal::KILL.as_raw()), "{}", outcome.stderr);
        outcome
    }

    /// Starts the daemon on a free port, and returns once it is ready.
    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&[])
    }

    #[track_caller]
    pub fn daemon_with(&self, arguments: &[&str]) -> Daemon {
        let address = format!("127.0.0.1:{}", free_port());
        let mut running = self.spawn(&[&["run", "--listen", &address], arguments].concat());
        let url = format!("http://{address}");
        wait_until("the daemon to be ready", || {
            assert!(running.process.exited().is_none(), "the daemon did not start");
            request("GET", &format!("{url}/readyz"), &[], "").is_ok_and(|reply| reply.status == 200)
        });
        Daemon { url, running }
    }

    #[track_caller]
    pub fn watermark(&self, job: &str) -> String {
        self.run(&["watermark", "show", job]).stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn dead_letters(&self, job: &str) -> Vec<Value> {
        json_lines(&self.run(&["dead-letters", "list", job, "--json"]).stdout)
    }

    /// The finished files under a folder, by name. It may be relative to the site, or a server's.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.dir.join(folder)).into_iter().flatten();
        let finished = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let mut files: Vec<_> = finished.map(|entry| entry.path().to_owned()).filter(|path| path.is_file()).collect();
        files.sort();
        files
    }

    /// Those files, one after the other.
    pub fn text(&self, folder: impl AsRef<Path>) -> String {
        self.files(folder).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }

    /// The records in those files, which are JSON Lines.
    pub fn records(&self, folder: impl AsRef<Path>) -> Vec<Value> {
        json_lines(&self.text(folder))
    }

    /// The `id` of each record in `out/`.
    pub fn ids(&self) -> Vec<i64> {
        ids(&self.records("out"))
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// The `id` of each record, be it a number or text.
pub fn ids(records: &[Value]) -> Vec<i64> {
    let id = |record: &Value| record["id"].as_i64().or_else(|| record["id"].as_str()?.parse().ok());
    records.iter().map(|record| id(record).unwrap_or_else(|| panic!("no id in {record}"))).collect()
}

/// A CSV file with the columns `id` and `name`.
pub fn csv(ids: impl IntoIterator<Item = i64>) -> String {
    ids.into_iter().fold("id,name\n".to_owned(), |text, id| text + &format!("{id},name {id}\n"))
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}", self.status, self.stderr);
        self
    }

    /// Fails unless stderr holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }
}

/// A process whose output is kept. Dropping it kills it, and a test that fails shows its log.
pub struct Running {
    pub process: Process,
    streams: Scratch,
}

impl Running {
    pub fn start(mut command: Command, input: &str) -> Self {
        let streams = Scratch::new();
        fs::write(streams.join("stdin"), input).unwrap();
        let create = |name| File::create(streams.join(name)).unwrap();
        command.stdin(File::open(streams.join("stdin")).unwrap()).stdout(create("stdout")).stderr(create("stderr"));
        Self { process: Process::spawn(&mut command), streams }
    }

    pub fn stdout(&self) -> String {
        self.stream("stdout")
    }

    /// What it has written to stderr so far.
    pub fn log(&self) -> String {
        self.stream("stderr")
    }

    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        Outcome { status: self.process.wait(), stdout: self.stdout(), stderr: self.log() }
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn stop(&mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of process {}\n{}", self.process.id(), self.log());
        }
    }
}

/// A `Running` with an HTTP API.
pub struct Daemon {
    /// `http://127.0.0.1:PORT`, with no path.
    pub url: String,
    running: Running,
}

impl Daemon {
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &[("authorization", &format!("Bearer {TOKEN}"))], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Reply {
        self.request("POST", path, &[("authorization", &format!("Bearer {TOKEN}"))], "")
    }

    /// Sends these headers only, and so no token.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        request(method, &format!("{}{path}", self.url), headers, body).unwrap()
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> Value {
        let reply = self.get(&format!("/v1/jobs/{name}"));
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }
}

impl std::ops::Deref for Daemon {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl std::ops::DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.running
    }
}
