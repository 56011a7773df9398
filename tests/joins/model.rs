//! Holds joins to a batch computation, whatever the bound, the order in which the two sides' files come, and the crashes.

use fastrand::Rng;

use super::*;

const STEPS: [&str; 6] =
    ["before-prepare", "after-prepare", "after-apply", "before-join-step", "after-intent", "after-publish"];

#[derive(Clone, Copy)]
struct Event {
    id: i64,
    key: Option<i64>,
    minute: i64,
}

struct Case {
    sides: [Vec<Event>; 2],
    /// In minutes, with both ends.
    bound: (i64, i64),
    is_left: bool,
    /// `ON` also asks that the two ids add up to an even number.
    has_condition: bool,
    /// How many minutes rows are out of order at most.
    disorder: i64,
    /// The length of a field that both sides keep.
    padding: usize,
}

impl Case {
    fn new(dice: &mut Rng, rows: i64, keys: i64, disorder: i64) -> Self {
        let mut side = || {
            let mut minute = 0;
            let event = |id| {
                minute += dice.i64(0..3);
                Event {
                    id,
                    key: (dice.u8(..20) > 0).then(|| dice.i64(0..keys)),
                    minute: minute - dice.i64(0..=disorder),
                }
            };
            (0..rows).map(event).collect::<Vec<_>>()
        };
        let (sides, from) = ([side(), side()], dice.i64(-30..20));
        let bound = (from, from + dice.i64(0..40));
        Self { sides, bound, is_left: dice.bool(), has_condition: dice.bool(), disorder, padding: 0 }
    }

    /// In the order of the left rows' times, and then of the right rows'.
    fn batch(&self) -> Vec<(i64, Option<i64>)> {
        let [mut left, mut right] = self.sides.clone();
        left.sort_by_key(|event| event.minute);
        right.sort_by_key(|event| (event.key, event.minute));
        let mut rows = Vec::new();
        for one in left {
            let same_key = &right[right.partition_point(|other| other.key < one.key)..];
            let matches =
                same_key.iter().take_while(|other| one.key.is_some() && other.key == one.key).filter(|other| {
                    (self.bound.0..=self.bound.1).contains(&(other.minute - one.minute))
                        && (!self.has_condition || (one.id + other.id) % 2 == 0)
                });
            let before = rows.len();
            rows.extend(matches.map(|other| (one.id, Some(other.id))));
            rows.extend((self.is_left && rows.len() == before).then_some((one.id, None)));
        }
        rows
    }

    fn job(&self, is_swapped: bool) -> String {
        let [left, right] = if is_swapped { ["payments", "input"] } else { ["input", "payments"] };
        let (kind, (from, to)) = (if self.is_left { "LEFT" } else { "INNER" }, self.bound);
        let condition = if self.has_condition { "AND (l.id + r.id) % 2 = 0" } else { "" };
        let query = format!(
            "SELECT STREAM l.id, r.id AS amount, l.pad = r.pad AS same FROM {left} l {kind} JOIN {right} r ON l.k = r.k AND r.ROWTIME \
             BETWEEN l.ROWTIME + INTERVAL '1' MINUTE * {from} AND l.ROWTIME + INTERVAL '1' MINUTE * {to} {condition}"
        );
        let pace = format!("lateness = \"{}m\"\nmax_jump = \"1000d\"", self.disorder);
        join(&query, &pace, &format!("{PAYMENTS}\n{pace}"))
    }

    /// Gives both sides in up to `most_files` files each, and polls and crashes in between.
    fn run(&self, dice: &mut Rng, most_files: usize) -> Site {
        let (site, is_swapped) = (site_with("", ""), dice.bool());
        site.job(&[FROM_FOLDER, &self.job(is_swapped), TO_FOLDER]);
        let pad = "x".repeat(self.padding);
        let line = |event: &Event| {
            let key = event.key.map_or("null".to_owned(), |key| key.to_string());
            format!("{{\"id\":{},\"k\":{key},\"pad\":\"{pad}\",\"at\":\"{}\"}}\n", event.id, at(event.minute))
        };
        // A last row on each side takes the frontier past all others.
        let end = Event { id: -1, key: None, minute: 300_000 };
        let mut files = self.sides.each_ref().map(|events| {
            let cut = events.chunks(events.len().div_ceil(dice.usize(1..=most_files)));
            let mut files: Vec<String> = cut.map(|events| events.iter().map(line).collect()).collect();
            files.last_mut().unwrap().push_str(&line(&end));
            files.into_iter().enumerate()
        });
        let (wanted, folders) = (self.batch(), if is_swapped { ["payments", "in"] } else { ["in", "payments"] });
        while files.iter().any(|side| side.len() > 0) {
            let side = dice.usize(..2);
            let Some((number, text)) = files[side].next() else { continue };
            site.put(format!("{}/{number}.jsonl", folders[side]), text);
            if dice.bool() {
                let mut command = site.command(&["run", "--once"]);
                command.env("TIDEPOLL_FAILPOINT", format!("{}:{}", STEPS[dice.usize(..STEPS.len())], dice.u8(1..3)));
                Running::start(command, "").wait();
                assert!(wanted.starts_with(&results(&site)), "a row came out that the batch has not got there");
            }
        }
        site.once();
        assert!(results(&site) == wanted, "{}", self.job(is_swapped));
        site
    }
}

#[test]
fn any_interleaving_and_any_crash_give_the_rows_of_a_batch() {
    let seeds = std::env::var("TIDEPOLL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        eprintln!("seed {seed}");
        let mut dice = Rng::with_seed(seed);
        let (keys, disorder) = (dice.i64(1..30), dice.i64(0..10));
        let site = Case::new(&mut dice, 200, keys, disorder).run(&mut dice, 6);
        assert!(site.dead_letters("job").is_empty());
    }
}

#[test]
fn sides_that_are_larger_than_a_step_and_in_no_order_give_the_same() {
    for (seed, disorder) in [(1, 3), (2, 20_000)] {
        let mut dice = Rng::with_seed(seed);
        let case = Case::new(&mut dice, 12_000, 6_000, disorder);
        let site = Case { bound: (-2_000, 5_000), is_left: true, padding: 1000, ..case }.run(&mut dice, 3);
        assert_eq!(status(&site)["open_windows"], 2, "only the last row of each side is left");
    }
}

#[test]
fn many_matches_take_smaller_steps_and_too_many_for_one_row_are_refused() {
    let query = format!("SELECT o.id, LEFT(p.pad, o.size) AS pad FROM input o JOIN payments p {ON}");
    let site = site_with("", "");
    let sizes = "[[transform]]\ntype = \"sql\"\nquery = \"SELECT id, OCTET_LENGTH(pad) AS amount FROM input\"";
    site.job(&["on_error = \"dead-letter\"", FROM_FOLDER, &join(&query, "", PAYMENTS), sizes, TO_FOLDER]);
    let order = |(size, minute)| format!("{}\n", json!({ "id": 1, "size": size, "at": at(minute) }));
    site.put("in/a.jsonl", [(10, 0), (1 << 20, 1), (20, 2), (0, 900)].map(order).concat());
    let payment = format!("{}\n", json!({ "order_id": 1, "pad": "x".repeat(1 << 20), "at": at(5) }));
    site.put("payments/a.jsonl", payment.repeat(33) + &payments(&[(9, 900)]));
    site.try_run(&["run", "--once"]);
    assert_eq!(results(&site), [[(1, Some(10)); 33], [(1, Some(20)); 33]].concat());
    assert!(site.dead_letters("job")[0]["error"].as_str().unwrap().contains("more than 32 MiB"));
}
