//! After random changes and kills, delta-rs finds the table equal to its source. `TIDEPOLL_SEED` runs one seed, and
//! `TIDEPOLL_SEEDS` says how many there are.

use super::*;

const ROUNDS: usize = 24;

fn change(random: &mut fastrand::Rng, round: usize) -> String {
    let (id, every) = (random.u32(0..3000), random.u32(2..40));
    let some = format!("id % {every} = {}", id % every);
    match random.u8(0..12) {
        0..=2 => format!("update t set v = md5(v || '{round}'), shop = 's' || (id + {round}) % 3 where {some}"),
        3 => format!("update t set v = null, shop = null where {some}"),
        4 => format!("update t set v = 'one' where id = {id}"),
        5 | 6 => format!("delete from t where {some} and id % 5 < 2"),
        7 => format!("update t set id = -id - {} where id > 0 and {some} and id % 7 = 0", round * 10_000),
        8 => format!("alter table t add n{round} int default {id}"),
        9 if round.is_multiple_of(2) => "alter table t alter id type bigint".into(),
        _ => format!(
            "insert into t (id, v, shop) select g, 'new', 's' || g % 3 from generate_series({id}, {id} + 300) g on conflict do nothing"
        ),
    }
}

fn run(seed: u64) {
    let (site, database, mut random) = (Site::new(), Database::postgres(), fastrand::Rng::with_seed(seed));
    database.sql(
        "create table t(id int primary key, v text, shop text); \
         insert into t select g, md5(g::text), 's' || g % 3 from generate_series(1, 2000) g",
    );
    let partitions = if seed.is_multiple_of(2) { "partition_by = 'shop'" } else { "" };
    site.job(&[&source(&database, "tables = ['t']\npage_size = 500"), MIRROR, partitions]);
    for round in 0..ROUNDS {
        for _ in 0..random.u8(1..3) {
            // A column of this round's name may be there already.
            let _ = database.session().try_sql(&change(&mut random, round));
        }
        let mut command = site.command(&["run", "--once"]);
        if random.bool() {
            command.env("TIDEPOLL_FAILPOINT", format!("{}:{}", COMMIT_STEPS[random.usize(..5)], random.u8(1..3)));
        }
        let outcome = Running::start(command, "").wait();
        assert!(outcome.status.success() || outcome.stderr.contains("failpoint"), "seed {seed}: {}", outcome.stderr);
        if round % 12 == 7 && versions(&site, "out/t") > 0 {
            python(&site, "DeltaTable('out/t').optimize.compact()");
        } else if round % 12 == 11 {
            site.once();
            let found =
                python(&site, "show(q('out/t', 'select ' + ', '.join(types('out/t')) + ' from t order by id'))");
            assert!(found == rows_at_source(&database, "t"), "seed {seed}, round {round}");
        }
    }
    site.run(&["audit", "job"]);
}

#[test]
fn no_seed_leaves_a_table_that_differs_from_its_source() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match number("TIDEPOLL_SEED") {
        Some(seed) => run(seed),
        None => (0..number("TIDEPOLL_SEEDS").unwrap_or(2)).for_each(run),
    }
}
