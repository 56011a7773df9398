//! The commands that need no job and no state: starter jobs, completions and the man page.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use tidepoll_base::error::{Error, Result};

use super::args::Cli;
use super::output::{print, tell};
use super::places::LOCAL_JOBS;
use crate::catalog::{CATALOG, WHOLE_JOBS};

/// `place` is a folder, or a file ending in `.toml`. An existing file is never replaced.
pub fn init(kind: &str, place: Option<&Path>) -> Result<()> {
    let folder_or_file = place.unwrap_or(Path::new(LOCAL_JOBS));
    let whole_job = WHOLE_JOBS.iter().find(|(name, _)| *name == kind).map(|(name, text)| (*name, (*text).to_owned()));
    let found = whole_job.or_else(|| CATALOG.source_called(kind).map(|kind| (kind.name, starter(kind.starter))));
    let (name, text) = found.ok_or_else(|| Error::invalid(format!("there is no starter for {kind}")))?;
    let file: PathBuf = match folder_or_file.extension() {
        Some(end) if end == "toml" && !folder_or_file.is_dir() => folder_or_file.to_owned(),
        _ => folder_or_file.join(format!("{name}.toml")),
    };
    let folder = file.parent().unwrap_or(Path::new(""));
    let write = || {
        fs::create_dir_all(folder)?;
        File::create_new(&file)?.write_all(text.as_bytes())?;
        if name == "file" { fs::create_dir_all(folder.join("in")) } else { Ok(()) }
    };
    write().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::invalid(format!("{} exists already", file.display()))
            .with_help("name another file with -c NAME.toml"),
        _ => Error::invalid(format!("cannot write {}: {error}", file.display())),
    })?;
    let command = place.map_or_else(|| "tidepoll".to_owned(), |place| format!("tidepoll -c {}", place.display()));
    tell(format!("wrote {}\nEdit it, then: {command} check --connect && {command} run --once", file.display()));
    Ok(())
}

fn starter(source: &str) -> String {
    let token = crate::state::random_hex::<16>().unwrap_or_default();
    [source.replace("RANDOM", &token).as_str(), include_str!("starter-sink.toml")].join("\n")
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tidepoll", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}

/// One page, with every command in it.
pub fn man() -> Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    let (man, mut page) = (clap_mangen::Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    describe(&mut page, "tidepoll", &command)?;
    man.render_extra_section(&mut page)?;
    page.extend_from_slice(include_bytes!("man.roff"));
    print(String::from_utf8_lossy(&page).trim_end())
}

fn describe(page: &mut Vec<u8>, path: &str, parent: &clap::Command) -> io::Result<()> {
    let roff = |text: String| text.replace('\\', "\\e").replace('-', "\\-");
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let path = format!("{path} {}", command.get_name());
        if command.has_subcommands() {
            describe(page, &path, command)?;
            continue;
        }
        let mut command = command.clone().bin_name(&path).disable_help_flag(true);
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(page, ".TP\n\\fB{}\\fR\n{}.\n.RS", roff(usage), roff(about))?;
        for (argument, help) in command.get_arguments().filter_map(|argument| Some((argument, argument.get_help()?))) {
            writeln!(page, ".TP\n\\fI{}\\fR\n\\&{}", roff(argument.to_string()), roff(help.to_string()))?;
        }
        writeln!(page, ".RE")?;
    }
    Ok(())
}
