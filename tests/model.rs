//! Random jobs through kills, bad rows, refused groups, and fixed and withdrawn files, against a plain model in memory.
//! `TIDEPOLL_SEEDS` runs more of them, and `TIDEPOLL_SEED` one.

mod tables;

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::Value;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// Fails on a bad row.
    Cast,
    /// Drops the rows of shop 0.
    Filter,
    Map,
    Dedupe,
}

impl Step {
    fn keys(self) -> &'static str {
        match self {
            Self::Cast => "{ type = 'fields', cast = { qty = 'int' } }",
            Self::Filter => "{ type = 'filter', expr = '(.shop | tonumber) != 0' }",
            Self::Map => "{ type = 'map', expr = '{id, shop, qty, serial, at, note}' }",
            Self::Dedupe => "{ type = 'dedupe', key = 'id' }",
        }
    }
}

/// What comes after the steps.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Rows,
    /// By shop. A transform behind it fails on a group that has a refused row.
    Groups,
    /// Gives each row with the number of the rows so far.
    Window,
}

impl Ending {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Rows => &[],
            Self::Groups => &[
                "{ type = 'group', by = ['shop'] }",
                r#"{ type = 'map', expr = 'if any(.records[]; .note == "refuse") then error("refused") else . end' }"#,
            ],
            Self::Window => &[
                "{ type = 'sql', event_time = 'at', idle = '0s', query = 'SELECT *, COUNT(*) OVER () AS n FROM input' }",
            ],
        }
    }
}

/// Where a file blocks the job.
#[derive(Clone, Copy)]
enum Stop {
    Row(usize),
    Group { shop: u32 },
}

#[derive(Clone, Copy, Debug)]
struct Row {
    /// Tells it from every other row.
    serial: u32,
    id: u32,
    shop: u32,
    is_bad: bool,
    is_refused: bool,
}

#[derive(Clone, Debug, Default)]
struct ModelSink {
    is_whole: bool,
    dedupes: bool,
    seen: BTreeSet<u32>,
    serials: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Model {
    steps: Vec<Step>,
    ending: Ending,
    blocks: bool,
    deletes_files: bool,
    sinks: Vec<ModelSink>,
    seen: BTreeSet<u32>,
    dead_letters: usize,
}

impl Model {
    fn new(dice: &mut Rng, endings: &[Ending]) -> Self {
        let mut steps = vec![Step::Cast, Step::Filter, Step::Map, Step::Dedupe];
        steps.retain(|_| dice.u8(..4) > 0);
        dice.shuffle(&mut steps);
        let (ending, blocks) = (endings[dice.usize(..endings.len())], dice.u8(..3) > 0);
        // A duplicate of a dead letter comes at the end of its poll, when its window has closed.
        steps.sort_by_key(|step| ending == Ending::Window && !blocks && *step != Step::Cast);
        let count = dice.usize(1..=3);
        let sink = |_| ModelSink {
            is_whole: dice.u8(..3) == 0,
            dedupes: ending == Ending::Rows && dice.u8(..4) == 0,
            ..ModelSink::default()
        };
        let sinks = (0..count).map(sink).collect();
        Self { steps, ending, blocks, deletes_files: dice.bool(), sinks, seen: BTreeSet::new(), dead_letters: 0 }
    }

    fn job_file(&self, source: &str) -> String {
        let transforms: Vec<&str> =
            self.steps.iter().map(|step| step.keys()).chain(self.ending.keys().iter().copied()).collect();
        let on_error = if self.blocks { "block" } else { "dead-letter" };
        let mut text = format!("on_error = '{on_error}'\ntransform = [{}]\n{source}", transforms.join(", "));
        for (n, sink) in self.sinks.iter().enumerate() {
            let own = if sink.dedupes { Step::Dedupe.keys() } else { "" };
            text +=
                &format!("[[sink]]\ntype = 'file'\npath = 'out{n}'\nwhole = {}\ntransform = [{own}]\n", sink.is_whole);
        }
        text
    }

    fn stop_in(&self, rows: &[Row]) -> Option<Stop> {
        let mut after = self.clone();
        if let Some(place) = after.take(rows) {
            return Some(Stop::Row(place));
        }
        let refused = rows.iter().filter(|row| row.is_refused && after.sinks[0].serials.contains(&row.serial));
        refused.map(|row| row.shop).min().map(|shop| Stop::Group { shop })
    }

    /// Gives the place of the row that blocks the job, if one does. The rows before it have then been taken.
    fn take(&mut self, rows: &[Row]) -> Option<usize> {
        for (place, row) in rows.iter().enumerate() {
            let stops = |step: &&Step| match step {
                Step::Cast => row.is_bad,
                Step::Filter => row.shop == 0,
                Step::Map => false,
                Step::Dedupe => self.seen.contains(&row.id),
            };
            let passed: Vec<Step> = self.steps.iter().take_while(|step| !stops(step)).copied().collect();
            match self.steps.get(passed.len()) {
                Some(Step::Cast) if self.blocks => return Some(place),
                Some(Step::Cast) => {
                    self.dead_letters += 1;
                    continue;
                }
                Some(_) => {}
                None => self.sinks.iter_mut().for_each(|sink| {
                    if !sink.dedupes || sink.seen.insert(row.id) {
                        sink.serials.push(row.serial);
                    }
                }),
            }
            self.seen.extend(passed.contains(&Step::Dedupe).then_some(row.id));
        }
        None
    }

    /// The file is taken away while it blocks the job.
    fn withdraw(&mut self, rows: &[Row], stop: Stop) {
        let before = self.clone();
        self.take(if let Stop::Row(place) = stop { &rows[..place] } else { rows });
        let has_stayed = self.ending == Ending::Groups || self.sinks.iter().any(|sink| sink.is_whole);
        for (sink, before) in self.sinks.iter_mut().zip(before.sinks).filter(|_| has_stayed) {
            sink.seen = before.seen;
            if sink.is_whole || self.ending != Ending::Rows {
                sink.serials = before.serials;
            }
        }
        if has_stayed {
            self.seen = before.seen;
        }
    }
}

fn file(rows: &[Row]) -> String {
    let line = |&Row { serial, id, shop, is_bad, is_refused }: &Row| {
        let (qty, note) = (if is_bad { "x" } else { "1" }, if is_refused { "refuse" } else { "fine" });
        format!("{serial},{id},{shop},{qty},2026-03-02T10:{:02}:{:02}Z,{note}\n", serial / 100, serial % 100)
    };
    format!("serial,id,shop,qty,at,note\n{}", rows.iter().map(line).collect::<String>())
}

/// Perhaps one run that is killed, and then one that ends with `status`.
fn run(site: &Site, dice: &mut Rng, status: i32) {
    if dice.bool() {
        let mut command = site.command(&["run", "--once"]);
        command.env("TIDEPOLL_FAILPOINT", format!("{}:{}", dice.choice(COMMIT_STEPS).unwrap(), dice.u8(1..=3)));
        Running::start(command, "").wait();
    }
    site.try_run(&["run", "--once"]).exits(status);
}

fn serials(records: &[Value]) -> Vec<u32> {
    let of_record = |record: &Value| match record["records"].as_array() {
        Some(members) => serials(members),
        None => vec![record["serial"].as_str().unwrap().parse().unwrap()],
    };
    records.iter().flat_map(of_record).collect()
}

fn check(seed: u64) {
    let (site, mut dice) = (Site::new(), Rng::with_seed(seed));
    let mut model = Model::new(&mut dice, &[Ending::Rows, Ending::Groups, Ending::Window]);
    let job = model.job_file(&[FROM_FOLDER, if model.deletes_files { "after = 'delete'\n" } else { "" }].concat());
    site.job(&[&job]);
    println!("TIDEPOLL_SEED={seed}\n{job}");
    for number in 0..3 {
        let name = format!("in/{number}.csv");
        let count = dice.u32(1..10);
        let row = |n| Row {
            serial: number * 100 + n,
            id: dice.u32(..10),
            shop: dice.u32(..4),
            is_bad: dice.u8(..6) == 0,
            is_refused: model.ending == Ending::Groups && model.blocks && dice.u8(..4) == 0,
        };
        let mut rows: Vec<Row> = (0..count).map(row).collect();
        site.put(&name, file(&rows));
        while let Some(stop) = model.stop_in(&rows) {
            run(&site, &mut dice, 1);
            assert!(site.dir.join(&name).exists(), "seed {seed}: a file that blocks was deleted");
            if dice.u8(..4) == 0 {
                std::fs::remove_file(site.dir.join(&name)).unwrap();
                model.withdraw(&std::mem::take(&mut rows), stop);
                continue;
            }
            match stop {
                Stop::Row(place) => rows[place].is_bad = false,
                Stop::Group { shop } => rows.iter_mut().for_each(|row| row.is_refused &= row.shop != shop),
            }
            site.put(&name, file(&rows));
        }
        model.take(&rows);
        run(&site, &mut dice, 0);
    }
    assert!(!model.deletes_files || site.files("in").is_empty(), "seed {seed}");
    assert_eq!(site.dead_letters("job").len(), model.dead_letters, "seed {seed}");
    for (n, sink) in model.sinks.iter().enumerate() {
        let records = site.records(format!("out{n}"));
        let mut got = serials(&records);
        if model.ending == Ending::Window {
            assert!(records.iter().zip(1..).all(|(row, count)| row["n"] == count), "seed {seed}: {records:?}");
        }
        // A group has an order of its own, and what follows a dead letter of its key comes late.
        if model.ending == Ending::Groups || model.dead_letters > 0 {
            got.sort_unstable();
        }
        assert_eq!(got, sink.serials, "seed {seed}, sink {n}");
    }
}

pub fn for_each_seed(seeds: u64, check: fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("TIDEPOLL_SEED").map_or(0..number("TIDEPOLL_SEEDS").unwrap_or(seeds), |seed| seed..seed + 1).for_each(check);
}

#[test]
fn a_random_job_gives_what_the_model_does() {
    for_each_seed(60, check);
}
