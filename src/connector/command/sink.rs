//! A command as a sink. Its exit status alone says what became of the records.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use async_trait::async_trait;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use tidepoll_base::environment;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::redact::Redactor;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::time::timeout;

use super::settings::CommandSink;
use crate::connector::message;
use crate::connector::sink::{Answer, AtLeastOnceSink, Built, Limits, Request, Sink};

/// `EX_DATAERR` of sysexits.h.
const BAD_RECORD_STATUS: i32 = 65;
const KEPT_STDERR_BYTES: usize = 16 * 1024;

pub fn build(config: &CommandSink, context: &Context) -> Result<Built> {
    let Some((program, arguments)) = config.command.split_first().filter(|(first, _)| !first.expose().is_empty())
    else {
        return Err(Error::setting("command", "`command` names no program")
            .with_help("write it as a list, such as [\"./import\", \"--quiet\"]"));
    };
    let program = program.expose();
    let name = program.split_whitespace().next().and_then(|path| path.rsplit('/').next()).unwrap_or("").to_owned();
    let sink = Command {
        program: if program.contains('/') { context.path(program) } else { program.into() },
        name,
        arguments: arguments.to_vec(),
        pass_env: config.pass_env.0.clone(),
        limits: message::limits(config.batch_size, context)?,
        context: context.clone(),
    };
    Ok(Built { default_name: format!("command:{}", sink.name), sink: Sink::AtLeastOnce(Box::new(sink)) })
}

struct Command {
    program: PathBuf,
    /// For messages, which leave out the arguments because those may hold a secret.
    name: String,
    arguments: Vec<Secret>,
    pass_env: Vec<String>,
    limits: Limits,
    context: Context,
}

impl Command {
    fn start(&self, request: &Request) -> Result<Running> {
        let mut command = tokio::process::Command::new(&self.program);
        environment::withhold_secrets(command.as_std_mut(), &self.pass_env);
        command
            .args(self.arguments.iter().map(Secret::expose))
            .current_dir(&self.context.folder)
            .env("TIDEPOLL_JOB", &self.context.job)
            .env("TIDEPOLL_IDEMPOTENCY_KEY", message::key_text(request.key))
            .stdin(input(request).map_err(|error| Error::outage(format!("cannot hold the command's input: {error}")))?)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Ctrl-C then lets it finish, and a time-out ends its children with it.
            .process_group(0);
        if let Some(part) = request.members[0].batch.as_file_part() {
            command.env("TIDEPOLL_FILE", OsStr::from_bytes(&part.path));
        }
        command.spawn().map(Running).map_err(|error| self.cannot_run(error))
    }

    fn cannot_run(&self, cause: impl std::fmt::Display) -> Error {
        Error::outage(format!("cannot run {}: {cause}", self.name))
            .with_public_cause("the command cannot be run")
            .with_help("the first item of `command` is a program on the PATH, or a path to one; no shell splits it")
    }

    fn failure(&self, status: ExitStatus, stderr: &[u8], request: &Request) -> Error {
        let mut redactor = Redactor::default();
        self.arguments.iter().for_each(|argument| redactor.hide(argument.expose()));
        environment::passed_values(&self.pass_env).for_each(|value| redactor.hide(&value));
        let values = message::values(&request.members);
        // The cause tends to come last, as after a stack trace.
        let lines: Vec<&[u8]> = stderr.trim_ascii_end().rsplitn(3, |&byte| byte == b'\n').take(2).collect();
        let said: Vec<String> = lines.iter().rev().map(|line| redactor.excerpt_without(line, &values)).collect();
        let class = if status.code() == Some(BAD_RECORD_STATUS) { Class::BadRecord } else { Class::Outage };
        let colon = if stderr.trim_ascii().is_empty() { "" } else { ": " };
        Error::new(class, format!("{} failed ({status}){colon}{}", self.name, said.join(" ").trim()))
            .with_public_cause(format!("the command failed ({status})"))
    }
}

/// A file rather than a pipe: if tidepoll is killed, the command still reads whole records.
fn input(request: &Request) -> std::io::Result<File> {
    let mut bytes = Vec::new();
    for member in &request.members {
        if let Some(part) = member.batch.as_file_part() {
            bytes.extend_from_slice(&part.data);
        } else {
            member.record().write_json(&mut bytes);
            bytes.push(b'\n');
        }
    }
    let mut file = File::from(memfd_create("records", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Dropped before the command has ended, it kills the command's process group.
struct Running(Child);

impl Running {
    async fn finish(&mut self) -> std::io::Result<(ExitStatus, Vec<u8>)> {
        let (pipe, mut stderr) = (self.0.stderr.take(), Vec::new());
        let status = {
            let mut reading = std::pin::pin!(keep_tail(pipe, &mut stderr));
            tokio::select! {
                () = &mut reading => self.0.wait().await?,
                status = self.0.wait() => {
                    // A child that it left running may keep the pipe open for good.
                    let _ = timeout(Duration::from_millis(50), reading).await;
                    status?
                }
            }
        };
        Ok((status, stderr))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // There is an ID only until the command has been waited for, so it cannot be another's yet.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn keep_tail(pipe: Option<ChildStderr>, tail: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    while pipe.read_buf(tail).await.is_ok_and(|read| read > 0) {
        tail.drain(..tail.len().saturating_sub(KEPT_STDERR_BYTES));
    }
}

#[async_trait]
impl AtLeastOnceSink for Command {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let (mut running, limit) = (self.start(request)?, self.context.call_timeout());
        let Ok(ended) = timeout(limit, running.finish()).await else {
            let limit = humantime::format_duration(limit);
            return Err(Error::outage(format!("{} did not end within {limit}, and was killed", self.name))
                .with_help("raise the sink's `timeout` if it is only slow"));
        };
        let (status, stderr) = ended.map_err(|error| self.cannot_run(error))?;
        if status.success() { Ok(Answer::Accepted) } else { Err(self.failure(status, &stderr, request)) }
    }

    async fn check(&self) -> Result<Vec<String>> {
        let runnable =
            |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        // Joining an absolute path gives that path.
        let found = std::env::split_paths(&search).any(|folder| runnable(&folder.join(&self.program)));
        if found { Ok(Vec::new()) } else { Err(self.cannot_run("there is no such executable file")) }
    }
}

#[cfg(test)]
#[path = "tests/sink.rs"]
mod tests;
