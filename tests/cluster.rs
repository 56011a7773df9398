//! Several daemons on one PostgreSQL state.

use rustix::process::Signal;

use crate::support::*;

const OFTEN: &str = "schedule = \"100ms\"\n[retry]\nmax_backoff = \"300ms\"";

fn clustered(database: &Database) -> Site {
    Site::new().with_env("TIDEPOLL_STATE", &database.url)
}

fn owned(node: &Daemon) -> usize {
    node.get("/v1/jobs").json().as_array().unwrap().iter().filter(|job| job["state"] != "standby").count()
}

#[test]
fn jobs_spread_evenly_and_follow_a_node_that_stops_or_dies() {
    let (database, receiver) = (Database::postgres(), Receiver::start());
    let site = clustered(&database);
    (0..6).for_each(|n| site.named_job(&format!("job{n}"), &[OFTEN, FROM_FOLDER, &receiver.sink()]));
    let mut nodes = [site.daemon(), site.daemon(), site.daemon()];
    wait_until("an even spread", || nodes.iter().all(|node| owned(node) == 2));
    nodes[0].stop().exits(0);
    wait_until("the stopped node's jobs", || nodes[1..].iter().all(|node| owned(node) == 3));
    assert!(!nodes[1].log().contains("silent"), "a clean stop was taken for a death");
    nodes[1].kill();
    wait_until("the dead node's jobs", || owned(&nodes[2]) == 6);
    site.put("in/a.csv", csv([1]));
    wait_until("every job", || receiver.records().len() >= 6);
    nodes[2].stop().exits(0);
    assert_eq!(ids(&receiver.records()), [1; 6]);
}

#[test]
fn an_owner_that_wakes_in_mid_commit_repeats_nothing() {
    let database = Database::postgres();
    let site = clustered(&database);
    database.sql("create table copies(id int, name text)");
    let table = format!("[[sink]]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"copies\"", database.url);
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER, &table]);
    let mut old = site.daemon();
    site.put("in/a.csv", csv(1..=100));
    wait_until("the first file", || old.job("job")["delivered"] == 100);
    let mut gate = database.session();
    gate.sql("begin; lock table copies in share mode");
    site.put("in/b.csv", csv(101..=200));
    wait_until("a write", || {
        database.value("select count(*) from pg_locks where relation = 'copies'::regclass and not granted") != "0"
    });
    old.signal(Signal::STOP);
    gate.sql("commit");
    let mut new = site.daemon();
    site.put("in/c.csv", csv(201..=300));
    wait_until("the new owner", || new.job("job")["delivered"] == 300);
    old.signal(Signal::CONT);
    wait_until("the old owner to stand by", || old.job("job")["state"] == "standby");
    old.stop().exits(0);
    new.stop().exits(0);
    assert_eq!(site.ids(), (1..=300).collect::<Vec<_>>());
    assert_eq!(database.sql("select count(*), count(distinct id) from copies"), [["300", "300"]]);
}

#[test]
fn jobs_wait_while_the_states_database_is_down() {
    let mut postgres = Postgres::start();
    let site = clustered(&postgres.database());
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let mut daemon = site.daemon();
    wait_until("the first file", || site.ids() == [1]);
    postgres.server.stop();
    wait_until("the outage to show", || daemon.log().contains("until the state is back"));
    site.put("in/b.csv", csv([2]));
    postgres.server.start();
    wait_until("the second file", || site.ids().len() >= 2);
    daemon.stop().exits(0);
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn a_state_moves_to_postgres_and_back_with_its_queue() {
    let (site, database) = (Site::new(), Database::postgres());
    let queue = "type = \"queue\"\nqueue = \"work\"";
    site.named_job("publisher", &[FROM_FOLDER, "[sink]", queue]);
    site.named_job("subscriber", &["[source]", queue, TO_FOLDER]);
    let back = site.dir.join("back").display().to_string();
    let mut exported: Option<String> = None;
    for (id, state) in (1..).zip([site.dir.join("first").display().to_string(), database.url.clone(), back.clone()]) {
        if let Some(exported) = &exported {
            site.run_with_input(&["--state", &state, "state", "import"], exported).exits(0);
            site.run(&["--state", &state, "run", "--once", "subscriber"]);
        }
        site.put(format!("in/{id}.csv"), csv([id]));
        site.run(&["--state", &state, "run", "--once", "publisher"]);
        exported = Some(site.run(&["--state", &state, "state", "export"]).stdout);
    }
    site.run(&["--state", &back, "run", "--once"]);
    assert_eq!(site.ids(), [1, 2, 3]);
}

/// Has the table `commits` note, for each commit that counts a delivery, whether it waited for its sync.
fn note_commits(database: &Database) {
    database.sql(
        "create table commits (id bigint, is_synced boolean);
         create function note() returns trigger language plpgsql as $$ begin
             insert into commits values (txid_current(), current_setting('synchronous_commit') <> 'off'); return null;
         end $$;
         create constraint trigger note after insert or update on tidepoll_state initially deferred for each row
             when (position('delivered'::bytea in new.key) > 0) execute function note()",
    );
}

#[test]
fn one_request_at_a_time_costs_one_synced_commit_and_a_kill_repeats_only_that_request() {
    let (database, receiver) = (Database::postgres(), Receiver::start());
    let site = clustered(&database);
    site.job(&[FROM_FOLDER, &receiver.sink()]);
    site.once();
    note_commits(&database);
    site.put("in/a.csv", csv(1..=300));
    let mut daemon = site.daemon();
    wait_until("the first records", || receiver.records().len() > 20);
    daemon.kill();
    let mut daemon = site.daemon();
    wait_until("the rest", || daemon.job("job")["delivered"] == 300);
    daemon.stop().exits(0);
    let mut sent = ids(&receiver.records());
    assert!(sent.len() <= 301, "{} requests", sent.len());
    sent.dedup();
    assert_eq!(sent, Vec::from_iter(1..=300));
    assert_eq!(database.value("select count(distinct id) from commits"), "300");
    // A crash of the server, or a failover, would undo one that is not, and its record would be sent again.
    assert_eq!(database.value("select count(*) from commits where not is_synced"), "0");
}
