//! The same steps and sinks behind a table that is compared, whose rows come, change, go and come back.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::{Ending, Model, Row, Step, for_each_seed, run};
use crate::support::*;

/// The `serial` of each row, by its `id`.
type Serials = BTreeMap<u32, u32>;

struct Table {
    database: Database,
    model: Model,
    /// What each file sink's records and deletes add up to.
    copies: Vec<Serials>,
    /// It also loses a row that the filter drops.
    mirror: Serials,
}

impl Table {
    fn put(&self, Row { serial, id, shop, is_bad, .. }: Row) {
        let qty = if is_bad { "x" } else { "1" };
        self.database.sql(&format!(
            "insert into t values ({id}, {serial}, {shop}, '{qty}', '', '') \
             on conflict (id) do update set serial = excluded.serial, shop = excluded.shop, qty = excluded.qty"
        ));
    }

    fn delete(&mut self, id: u32) {
        self.database.sql(&format!("delete from t where id = {id}"));
        self.model.seen.remove(&id);
        self.mirror.remove(&id);
        for (sink, copy) in self.model.sinks.iter_mut().zip(&mut self.copies) {
            sink.seen.remove(&id);
            copy.remove(&id);
        }
    }

    fn take(&mut self, row: Row) {
        let dead_letters = self.model.dead_letters;
        self.model.take(&[row]);
        for (sink, copy) in self.model.sinks.iter().zip(&mut self.copies) {
            copy.extend((sink.serials.last() == Some(&row.serial)).then_some((row.id, row.serial)));
        }
        match self.model.dead_letters > dead_letters {
            true => None,
            false if row.shop == 0 && self.model.steps.contains(&Step::Filter) => self.mirror.remove(&row.id),
            false => self.mirror.insert(row.id, row.serial),
        };
    }
}

/// The serials of `records`, sorted, and what they and the deletes among them add up to.
fn replay(records: &[Value]) -> (Vec<u32>, Serials) {
    let (mut serials, mut copy) = (Vec::new(), Serials::new());
    for record in records {
        let number = |field: &str| record[field].as_u64().unwrap() as u32;
        if record["_deleted"] == true {
            copy.remove(&number("id"));
        } else {
            serials.push(number("serial"));
            copy.insert(number("id"), number("serial"));
        }
    }
    serials.sort_unstable();
    (serials, copy)
}

fn check(seed: u64) {
    let (site, database, mut dice) = (Site::new(), Database::postgres(), Rng::with_seed(seed));
    let mut model = Model::new(&mut dice, &[Ending::Rows]);
    // Before a `dedupe` that several sinks share, rows wait in the state, where no fix reaches them.
    let has_outbox = model.steps.contains(&Step::Dedupe) && model.sinks.len() > 1;
    model.steps.sort_by_key(|step| has_outbox && model.blocks && *step != Step::Cast);
    database.sql("create table t (id int primary key, serial int, shop int, qty text, at text, note text)");
    let (url, watermark) = (&database.url, if dice.bool() { "id" } else { "none" });
    let source =
        format!("[source]\ntype = 'sql'\nurl = '{url}'\ntable = 't'\nwatermark = '{watermark}'\ncompare = true\n");
    let has_mirror = !model.steps.contains(&Step::Dedupe) && dice.bool();
    let mirror = format!("[[sink]]\ntype = 'sql'\nurl = '{url}'\ntable = 'copy'\nmode = 'mirror'");
    let job = model.job_file(&source) + if has_mirror { &mirror } else { "" };
    site.job(&[&job]);
    println!("TIDEPOLL_SEED={seed}\n{job}");
    let mut table = Table { database, copies: vec![Serials::new(); model.sinks.len()], model, mirror: Serials::new() };
    // The deletes of a table that has become empty would wait.
    let lasting = Row { serial: 0, id: 0, shop: 1, is_bad: false, is_refused: false };
    table.put(lasting);
    table.take(lasting);
    for round in 1..5 {
        let mut blocking = Vec::new();
        for id in 1..7 {
            let row = Row { serial: round * 100 + id, id, shop: dice.u32(..4), is_bad: dice.u8(..6) == 0, ..lasting };
            match dice.u8(..4) {
                0 => {}
                1 => table.delete(id),
                _ => {
                    table.put(row);
                    if table.model.stop_in(&[row]).is_some() { blocking.push(row) } else { table.take(row) }
                }
            }
        }
        if !blocking.is_empty() {
            run(&site, &mut dice, 1);
        }
        for row in blocking.into_iter().map(|row| Row { is_bad: false, ..row }) {
            if dice.bool() {
                table.delete(row.id);
            } else {
                table.put(row);
                table.take(row);
            }
        }
        run(&site, &mut dice, 0);
        for (n, (sink, copy)) in table.model.sinks.iter().zip(&table.copies).enumerate() {
            let mut serials = sink.serials.clone();
            serials.sort_unstable();
            assert_eq!(replay(&site.records(format!("out{n}"))), (serials, copy.clone()), "seed {seed}, sink {n}");
        }
        if has_mirror {
            let wanted: Vec<String> = table.mirror.values().map(u32::to_string).collect();
            assert_eq!(table.database.column("select serial from copy order by id"), wanted, "seed {seed}");
        }
    }
    assert_eq!(site.dead_letters("job").len(), table.model.dead_letters, "seed {seed}");
}

#[test]
fn a_random_job_follows_the_deletes_of_its_table_as_the_model_does() {
    for_each_seed(12, check);
}
