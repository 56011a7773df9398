//! Passes a file through `decode_command` or `encode_command`. Its output counts as complete only if all the input could
//! be read and the command exited with 0.

use std::io::{self, Cursor, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tidepoll_base::environment;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Names};
use tidepoll_net::redact::Redactor;

const BLOCK_BYTES: usize = 64 * 1024;
const STDERR_BYTES: usize = 64 * 1024;
/// An agent that the command has started may keep stderr open for good.
const STDERR_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct FilterCommand {
    /// The setting that names it.
    key: &'static str,
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    pass_env: Vec<String>,
    redactor: Redactor,
    timeout: Duration,
}

impl FilterCommand {
    pub fn new(key: &'static str, words: &[String], context: &Context) -> Result<Self> {
        let Some((program, arguments)) = words.split_first().filter(|(program, _)| !program.is_empty()) else {
            return Err(Error::setting(key, "the command is empty")
                .with_help("list the program and its arguments, such as [\"gpg\", \"--decrypt\"]"));
        };
        let program = if program.contains('/') { context.path(program) } else { program.into() };
        Ok(Self {
            key,
            program,
            arguments: arguments.to_vec(),
            folder: context.folder.clone(),
            pass_env: Vec::new(),
            redactor: redactor(arguments),
            timeout: context.call_timeout(),
        })
    }

    /// Hands on these variables, though they hold secrets.
    #[must_use]
    pub fn with_pass_env(mut self, names: &Names) -> Self {
        environment::passed_values(&names.0).for_each(|value| self.redactor.hide(&value));
        Self { pass_env: names.0.clone(), ..self }
    }

    /// `file` is for the log.
    pub fn start(&self, mut input: Box<dyn Read + Send>, file: &str) -> Result<Running> {
        // The arguments may hold a passphrase, so messages name only the program.
        let name = format!("{} `{}`", self.key, self.program.display());
        let (stdin, mut feed) = io::pipe()?;
        let (mut output, stdout) = io::pipe()?;
        let (mut messages, stderr) = io::pipe()?;
        let mut command = Command::new(&self.program);
        environment::withhold_secrets(&mut command, &self.pass_env);
        let child = command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::from(stdin))
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn()
            .map_err(|error| {
                Error::needs_person(format!("{name} cannot be started: {error}"))
                    .with_help("install it, or give its full path")
            })?;
        // It holds the child's ends of the pipes, which would otherwise never close.
        drop(command);
        let (send_block, blocks) = mpsc::sync_channel(2);
        let (stderr_open, stderr_closed) = mpsc::channel::<()>();
        let said = Arc::<Mutex<Vec<u8>>>::default();
        let mut running = Running {
            name,
            file: file.to_owned(),
            child,
            reaped: false,
            feeder: None,
            blocks,
            block: Cursor::default(),
            said: Arc::clone(&said),
            stderr_closed,
            redactor: self.redactor.clone(),
            timeout: self.timeout,
        };

        running.feeder = Some(thread::Builder::new().spawn(move || {
            // A command may stop reading early; its exit status says whether that is a fault.
            while let Some(block) = read_block(&mut input)? {
                if feed.write_all(&block).is_err() {
                    break;
                }
            }
            Ok(())
        })?);
        thread::Builder::new().spawn(move || {
            while let Some(block) = read_block(&mut output).transpose() {
                if send_block.send(block).is_err() {
                    break;
                }
            }
        })?;
        thread::Builder::new().spawn(move || {
            while let Ok(Some(block)) = read_block(&mut messages) {
                let mut said = said.lock();
                if said.len() < STDERR_BYTES {
                    said.extend(block);
                }
            }
            drop(stderr_open);
        })?;
        Ok(running)
    }
}

/// A program may repeat an argument, or only the value in one: that of `--key=…`, or a word of a script.
fn redactor(arguments: &[String]) -> Redactor {
    let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    let mut redactor = Redactor::default();
    for argument in arguments.iter().filter(|argument| !(argument.starts_with("--") && is_plain(argument))) {
        redactor.hide(argument);
        if let Some((_, value)) = argument.split_once(['=', ':']) {
            redactor.hide(value);
        }
        argument
            .split([' ', '\n', '=', '"', '\'', ';'])
            .filter(|word| !is_plain(word))
            .for_each(|word| redactor.hide(word));
        let variables = std::env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        variables.filter(|value| argument.contains(value)).for_each(|value| redactor.hide(&value));
    }
    redactor
}

fn read_block(stream: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut block = vec![0; BLOCK_BYTES];
    loop {
        match stream.read(&mut block) {
            Ok(length) => {
                block.truncate(length);
                return Ok((length > 0).then_some(block));
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

pub struct Running {
    name: String,
    file: String,
    child: Child,
    reaped: bool,
    feeder: Option<JoinHandle<io::Result<()>>>,
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    said: Arc<Mutex<Vec<u8>>>,
    stderr_closed: Receiver<()>,
    redactor: Redactor,
    timeout: Duration,
}

impl Running {
    fn silent(&self) -> Error {
        Error::outage(format!("{} was silent for {}", self.name, humantime::format_duration(self.timeout)))
            .with_help("check that it asks for no input from a terminal, or raise `timeout`")
    }

    fn finish(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let status = loop {
            match self.child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => return Err(self.silent()),
                None => thread::sleep(Duration::from_millis(1)),
            }
        };
        self.reaped = true;
        if let Some(feeder) = self.feeder.take() {
            feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        let _ = self.stderr_closed.recv_timeout(STDERR_WAIT);
        let said = self.redactor.excerpt(&std::mem::take(&mut *self.said.lock()));
        if status.success() {
            if !said.is_empty() {
                tracing::warn!(file = self.file, "{} succeeded, and said: {said}", self.name);
            }
            return Ok(());
        }
        let message = format!("{} failed ({status}){}{said}", self.name, if said.is_empty() { "" } else { ": " });
        Err(match status.code() {
            Some(_) => Error::bad_record(message).with_help("run the command on the file by hand to see why"),
            None => Error::outage(message),
        })
    }
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            match self.blocks.recv_timeout(self.timeout) {
                Ok(block) => self.block = Cursor::new(block?),
                Err(RecvTimeoutError::Timeout) => return Err(self.silent().into()),
                Err(RecvTimeoutError::Disconnected) => self.finish()?,
            }
        }
        self.block.read(buffer)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        // The feeder holds the input's stream, which must be closed before another is opened.
        if let Some(feeder) = self.feeder.take() {
            let _ = feeder.join();
        }
    }
}
