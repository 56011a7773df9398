//! Random snapshots, through kills, against a map in memory.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const ANY_DELETES: &str = "max_deletes = '100%'";
use crate::model::for_each_seed;

/// Without an id its key cannot be read, and without a price it fails the cast.
type Row = (Option<u32>, Option<u32>);

/// What `changes` must give, as `brief` spells it.
#[derive(Default)]
struct Model {
    last: BTreeMap<u32, u32>,
    changes: Vec<String>,
    dead_letters: usize,
}

impl Model {
    fn compare(&mut self, rows: &[Row]) {
        let mut met = BTreeSet::new();
        for row in rows {
            match *row {
                (Some(id), Some(price)) if met.insert(id) => match self.last.insert(id, price) {
                    None => self.changes.push(format!("+{id}={price}")),
                    Some(before) if before != price => self.changes.push(format!("~{id}={price}")),
                    Some(_) => {}
                },
                _ => self.dead_letters += 1,
            }
        }
        if rows.iter().all(|(id, _)| id.is_some()) {
            let gone = self.last.extract_if(.., |id, _| rows.iter().all(|row| row.0 != Some(*id)));
            self.changes.extend(gone.map(|(id, _)| format!("-{id}")));
        }
    }
}

/// It has at least one good row.
fn snapshot(dice: &mut Rng, has_bad_rows: bool) -> Vec<Row> {
    let mut rows: Vec<Row> = (1..30).map(|id| (Some(id), Some(dice.u32(..3)))).collect();
    dice.shuffle(&mut rows);
    rows.truncate(dice.usize(10..30));
    for _ in 0..if has_bad_rows { dice.u8(..4) } else { 0 } {
        let row = ((dice.u8(..6) > 0).then(|| dice.u32(1..30)), dice.bool().then(|| dice.u32(..3)));
        rows.insert(dice.usize(..=rows.len()), row);
    }
    rows
}

/// The file's extension and its content.
fn saved(dice: &mut Rng, rows: &[Row]) -> (&'static str, String) {
    let texts = rows.iter().map(|(id, price)| {
        (id.map(|id| id.to_string()).unwrap_or_default(), price.map_or("x".to_owned(), |price| price.to_string()))
    });
    match dice.u8(..3) {
        0 => ("csv", texts.fold("id,price\n".to_owned(), |file, (id, price)| file + &format!("{id},{price}\n"))),
        1 => ("csv", texts.fold("price;id\r\n".to_owned(), |file, (id, price)| file + &format!("{price};{id}\r\n"))),
        _ => ("jsonl", texts.map(|(id, price)| json!({"price": price, "id": id}).to_string() + "\n").collect()),
    }
}

fn check(seed: u64) {
    let (mut dice, site, mut model) = (Rng::with_seed(seed), Site::new(), Model::default());
    let (has_bad_rows, second_sink) = (dice.bool(), dice.u8(..3));
    let (after, whole) = (["", "after = 'delete'"][dice.usize(..2)], ["", "whole = true"][dice.usize(..2)]);
    let (head, other) = (if has_bad_rows { DEAD_LETTERS } else { "" }, "[[sink]]\ntype = 'file'\npath = 'other'");
    let own = [CAST, CHANGES, ANY_DELETES, LABEL].join("\n").replace("[transform]", "[sink.transform]");
    let job = match second_sink {
        0 => [CAST, CHANGES, ANY_DELETES, LABEL, TO_FOLDER, whole].join("\n"),
        1 => [CAST, CHANGES, ANY_DELETES, LABEL, TO_FOLDER, whole, other].join("\n"),
        _ => [other, TO_FOLDER, whole, &own].join("\n"),
    };
    println!("TIDEPOLL_SEED={seed}\n{head}\n{after}\n{job}");
    site.job(&[head, FROM_FOLDER, BY_NAME, after, &job]);
    let steps = [["after-changes", "before-set", "after-set", "before-release"].as_slice(), &COMMIT_STEPS].concat();
    let mut row_count = 0;
    for number in 0..6 {
        let rows = snapshot(&mut dice, has_bad_rows);
        let (extension, content) = saved(&mut dice, &rows);
        site.put(format!("in/{number}.{extension}"), content);
        model.compare(&rows);
        row_count += rows.len();
        if dice.bool() {
            let mut command = site.command(&["run", "--once"]);
            command.env("TIDEPOLL_FAILPOINT", format!("{}:{}", steps[dice.usize(..steps.len())], dice.u8(1..3)));
            Running::start(command, "").wait();
        }
    }
    site.once();
    assert_eq!(brief(&site.records("out")), model.changes.join(" "));
    assert_eq!(site.dead_letters("job").len(), model.dead_letters);
    match second_sink {
        1 => assert_eq!(site.records("other"), site.records("out")),
        2 => assert_eq!(site.records("other").len(), row_count),
        _ => {}
    }
}

#[test]
fn random_snapshots_give_what_the_model_does() {
    for_each_seed(30, check);
}
