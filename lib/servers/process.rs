//! Processes and folders that go away with the test process, even if that is killed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::util::{free_port, listening, wait_for, wait_until};

/// A shell that cleans up when its input closes, which the kernel sees to however this process ends.
/// Statics are never dropped, so the shared servers rely on this even when all goes well.
struct Janitor(Child);

impl Janitor {
    fn new(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "janitor"]).arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().unwrap())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder that other users can read, since a server may run as one.
pub struct Scratch {
    folder: tempfile::TempDir,
    _janitor: Janitor,
}

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("tidepoll-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        Self { _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, folder.path()), folder }
    }
}

impl std::ops::Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.folder.path()
    }
}

/// A child that is killed, with all that it started, when this is dropped.
pub struct Process {
    child: Child,
    janitor: Option<Janitor>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        // PostgreSQL frees its shared memory on SIGQUIT, but not on SIGKILL.
        let janitor = Janitor::new(r#"kill -QUIT "$1"; sleep 0.5; kill -KILL "-$1""#, child.id().to_string());
        Self { child, janitor: Some(janitor) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exited().is_none() {
            send(self.id(), signal);
        }
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.janitor = None;
        Some(status)
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.exited())
    }

    /// `kill -9`, for its sessions too: servers move those out of their process group.
    pub fn kill(&mut self) {
        if self.exited().is_none() {
            self.signal(Signal::STOP);
            family(self.id()).into_iter().for_each(|id| send(id, Signal::KILL));
            let _ = self.child.wait();
            self.janitor = None;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(id: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(id as i32).unwrap(), signal);
}

/// A process and all its descendants.
fn family(id: u32) -> Vec<u32> {
    let parent_of = |entry: fs::DirEntry| {
        let child: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent: u32 = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
        Some((child, parent))
    };
    let all: Vec<_> = fs::read_dir("/proc").unwrap().flatten().filter_map(parent_of).collect();
    let (mut family, mut next) = (vec![id], 0);
    while let Some(&member) = family.get(next) {
        family.extend(all.iter().filter(|(_, parent)| *parent == member).map(|(child, _)| child));
        next += 1;
    }
    family
}

/// A server that keeps its port and its files from one start to the next.
pub struct Server {
    pub port: u16,
    process: Option<Process>,
    command: Command,
    stop_signal: Signal,
    ready: fn(u16) -> bool,
    sweeper: Option<Janitor>,
    pub dir: Scratch,
}

impl Server {
    /// `prepare` writes the server's files into the folder and gives its command for that port.
    pub fn launch(prepare: impl FnOnce(&Path, u16) -> Command) -> Self {
        Self::launch_with(Signal::KILL, listening, prepare)
    }

    pub fn launch_with(
        stop_signal: Signal,
        ready: fn(u16) -> bool,
        prepare: impl FnOnce(&Path, u16) -> Command,
    ) -> Self {
        let (dir, port) = (Scratch::new(), free_port());
        let mut server =
            Self { command: prepare(&dir, port), port, process: None, stop_signal, ready, sweeper: None, dir };
        server.start();
        server
    }

    /// Returns once the server answers.
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the server is running already");
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        self.command.current_dir(&*self.dir).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = Process::spawn(&mut self.command);
        wait_until("a server to start", || {
            assert!(process.exited().is_none(), "{:?} did not start:\n{}", self.command, self.log());
            (self.ready)(self.port)
        });
        self.process = Some(process);
    }

    /// Ends the server and every session. A database shuts down in good order.
    pub fn stop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        if self.stop_signal != Signal::KILL {
            process.signal(self.stop_signal);
            process.wait();
        }
    }

    /// Runs this shell script, with the folder as `$1`, once the server is gone for good.
    pub(super) fn sweep_with(&mut self, script: &str) {
        self.sweeper = Some(Janitor::new(script, &*self.dir));
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.dir.join("log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of {:?}\n{}", self.command.get_program(), self.log());
        } else {
            self.stop();
        }
        if let Some(Janitor(shell)) = &mut self.sweeper {
            let _ = shell.wait(); // which closes its input first
        }
    }
}
