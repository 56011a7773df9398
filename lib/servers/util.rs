//! Ports, waiting, and running the servers' tools.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tokio::runtime::{Builder, Runtime};

const PATIENCE: Duration = Duration::from_secs(60);

/// The harness's own runtime, so that a test's paused clock or blocked thread never stalls a server.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// Waits on another thread, because the caller may be inside a runtime already.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join().unwrap())
}

/// A port that stays this process's while its server is stopped. It lies below the range that the
/// kernel hands out, and an abstract socket named after it keeps other test processes away.
pub fn free_port() -> u16 {
    loop {
        let port = fastrand::u16(12_000..30_000);
        let name = SocketAddr::from_abstract_name(format!("tidepoll-test-port-{port}")).unwrap();
        if let Ok(claim) = UnixDatagram::bind_addr(&name)
            && TcpListener::bind(("127.0.0.1", port)).is_ok()
        {
            std::mem::forget(claim);
            return port;
        }
    }
}

pub fn listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// Asks until `probe` gives a value. Fails the test after a minute.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Makes a file appear whole, with its folders.
pub fn put(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let hidden = path.with_file_name(format!(".put-{}", fastrand::u64(..)));
    fs::write(&hidden, content).unwrap();
    fs::rename(hidden, path).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Finds a program on `PATH`, or in the folders that an ordinary user's `PATH` leaves out.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| missing(name))
}

/// A folder that `scripts/test` has filled in tidepoll's cache.
pub fn cached(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = cache.map(|cache| cache.join("tidepoll").join(name));
    folder.filter(|folder| folder.exists()).unwrap_or_else(|| missing(name))
}

pub fn missing(what: &str) -> ! {
    panic!("{what} is not installed: scripts/test installs what the tests need")
}

/// Runs a tool to its end and gives what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{command:?}: {printed}{}", String::from_utf8_lossy(&output.stderr));
    printed.trim_end().to_owned()
}

pub fn user_name() -> String {
    run(Command::new("id").arg("-un"))
}

/// File servers run with the tester's own rights, so other users of the machine must not guess their way in.
pub fn random_password() -> String {
    format!("p@ss/w:rd-{:016x}", getrandom::u64().unwrap())
}

/// The full path of a shared library that Debian installs.
pub fn library(name: &str) -> String {
    let path = format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH);
    if Path::new(&path).exists() { path } else { missing(name) }
}

pub fn write_private(path: &Path, content: &str) {
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(path).unwrap();
    file.write_all(content.as_bytes()).unwrap();
}

/// Bytes that do not compress, and are the same each time.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}
