//! Names, in the history, the files that a commit has made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::Utc;
use tidepoll_store::Txn;

use crate::engine::pass::context::Pass;
use crate::engine::pass::trail::Trail;
use crate::state::history::{self, Outputs};

pub struct OutputLog<'a> {
    target: &'a str,
    /// By origin: the line of what has been staged since the last commit.
    lines: HashMap<Arc<str>, u64>,
}

impl<'a> OutputLog<'a> {
    pub fn new(target: &'a str) -> Self {
        Self { target, lines: HashMap::new() }
    }

    pub fn note_staged(&mut self, trail: &Trail) {
        self.lines.extend(trail.line.iter().map(|line| (Arc::clone(&line.origin), line.id)));
    }

    /// Each of `made` is an origin and a file.
    pub fn store(&mut self, pass: &Pass<'_>, sink: &str, commit: u64, made: Vec<(String, String)>, txn: &mut Txn) {
        let (lines, mut by_origin) = (std::mem::take(&mut self.lines), BTreeMap::<String, Vec<String>>::new());
        for (origin, file) in made.into_iter().filter(|_| pass.keeps_outputs) {
            by_origin.entry(origin).or_default().push(file);
        }
        for (spare_id, (origin, files)) in (history::id_at(Utc::now())..).zip(by_origin) {
            let line = lines.get(origin.as_str()).copied();
            let outputs = Outputs { origin, target: self.target.to_owned(), files, are_later: line.is_none() };
            txn.save(history::outputs_key(line.unwrap_or(spare_id), sink, commit), &outputs);
        }
    }
}
