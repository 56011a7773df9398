//! Follows docs/tutorial.md in an empty folder.
//!
//! One shell runs each `sh` block in turn, and must print the `text` block that follows it, or else nothing. A block that
//! starts with `sleep` waits for the daemon and only looks, so it is tried again in the place of that sleep.

use std::fs;
use std::io::{PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use regex::Regex;

use crate::support::*;

/// The reader's home, and the daemon's address, as the page shows them.
const HOME: &str = "/home/you";
const ADDRESS: &str = "127.0.0.1:8471";
const PATIENCE: Duration = Duration::from_secs(60);

struct Shell {
    _process: Process,
    input: PipeWriter,
    address: String,
    home: Scratch,
    /// The block that runs, and its output.
    exchange: Scratch,
}

impl Shell {
    fn start() -> Self {
        let (home, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
        let (stdin, input) = std::io::pipe().unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_tidepoll")).parent().unwrap();
        let mut bash = Command::new("bash");
        bash.env_clear().env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        bash.env("HOME", &*home).env("TIDEPOLL_LISTEN", &address).env("TZ", "UTC").current_dir(&*home).stdin(stdin);
        Self { _process: Process::spawn(&mut bash), input, address, home, exchange: Scratch::new() }
    }

    fn run(&mut self, block: &str) -> String {
        let [script, output, done] = ["script", "output", "done"].map(|name| self.exchange.join(name));
        fs::write(&script, block).unwrap();
        writeln!(self.input, ". {script:?} </dev/null >{output:?} 2>&1; touch {done:?}").unwrap();
        wait_until(block, || fs::remove_file(&done).is_ok());
        let printed = fs::read_to_string(output).unwrap();
        printed.replace(self.home.to_str().unwrap(), HOME).replace(&self.address, ADDRESS)
    }
}

/// Leaves out what differs from run to run: times, the token, the width of columns, and the shell's word on a killed job.
fn masked(text: &str) -> String {
    let masks = [
        (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| \+00:00)", "TIME"),
        (r"seconds=[\d.]+|\b\d+s ago|\bin \d+s\b", "SPAN"),
        ("token=[0-9a-f]{64}", "TOKEN"),
        (r"(?m)^.*: line \d+: +\d+ Killed .*\n", ""),
        (r"(\S) {2,}", "$1  "),
    ];
    masks.iter().fold(text.to_owned(), |text, (pattern, mask)| {
        Regex::new(pattern).unwrap().replace_all(&text, *mask).into_owned()
    })
}

#[test]
fn following_the_tutorial_gives_the_output_that_it_shows() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tutorial.md")).unwrap();
    let mut blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).peekable();
    let (mut shell, mut steps) = (Shell::start(), 0);
    while let Some((kind, commands)) = blocks.next() {
        assert_eq!(kind, "sh", "no command gives this block:\n{commands}");
        let shown = masked(blocks.next_if(|(kind, _)| *kind == "text").map_or("", |(_, text)| text));
        let look = commands.strip_prefix("sleep ").map(|rest| rest.split_once('\n').unwrap().1);
        let (start, mut printed) = (Instant::now(), shell.run(look.unwrap_or(commands)));
        while let Some(look) = look.filter(|_| masked(&printed) != shown && start.elapsed() < PATIENCE) {
            std::thread::sleep(Duration::from_millis(200));
            printed = shell.run(look);
        }
        assert!(masked(&printed) == shown, "{commands}\nprinted:\n{printed}\nbut the page shows:\n{shown}");
        steps += 1;
    }
    assert!(steps > 15);
}
