//! The daemon's own audits, and what a job's status keeps of the last audit.

use serde_json::Value;

use crate::alerts::events;
use crate::support::*;

const ALERTS: &str = "[[alert]]\ntype = 'file'\npath = 'alerts'";

/// A site whose job mirrors the table `t`, with the source and the copy. The copy has been filled.
fn mirrored(site: Site, top: &str, reading: &str) -> (Site, Database, Database) {
    let (from, to) = (Database::postgres(), Database::postgres());
    from.sql("create table t(id int primary key, v text); insert into t select generate_series(1, 50), 'secret'");
    let source = format!("[source]\ntype = 'sql'\nurl = {:?}\ntable = 't'\n{reading}", from.reader_url);
    let sink = format!("[[sink]]\nname = 'copy'\ntype = 'sql'\nurl = {:?}\ntable = 't'\nmode = 'mirror'", to.url);
    site.job(&[top, &source, &sink, ALERTS]);
    site.once();
    (site, from, to)
}

fn last_audit(site: &Site) -> Value {
    serde_json::from_str::<Value>(&site.run(&["status", "--json"]).stdout).unwrap()[0]["last_audit"][0].clone()
}

fn wait_for_audits(daemon: &Daemon, count: usize) {
    let time = || daemon.job("job")["last_audit"][0]["at"].clone();
    for _ in 0..count {
        let before = time();
        wait_until("another audit", || time() != before);
    }
}

#[test]
fn a_damaged_copy_is_announced_once_and_is_unwell_until_it_is_repaired() {
    let state = Database::postgres();
    let clustered = Site::new().with_env("TIDEPOLL_STATE", &state.url);
    let (site, _from, to) = mirrored(clustered, "schedule = '1h'\naudit_every = '200ms'", "compare = '1h'");
    to.sql("delete from t where id = 2; update t set v = 'x' where id = 3; insert into t values (99)");
    let mut daemon = site.daemon();
    wait_until("the alert", || events(&site, "alerts") == ["audit"]);
    wait_for_audits(&daemon, 1);
    assert!(daemon.get("/metrics").body.contains("tidepoll_last_audit_ok{job=\"job\"} 0"));
    daemon.kill();

    let found = last_audit(&site);
    assert_eq!(["missing", "extra", "different"].map(|count| found[count].as_u64()), [Some(1); 3]);
    assert!(found["ok"] == false && found["examples"] == serde_json::json!([]), "{found}");
    assert!(site.run(&["status"]).stdout.contains("idle, audit failed"));
    site.run(&["audit", "job", "--repair"]);
    let found = last_audit(&site);
    assert!(found["ok"] == true && found["repaired"] == true, "{found}");
    let _daemon = site.daemon();
    wait_until("the recovery", || events(&site, "alerts") == ["audit", "recovered"]);
}

#[test]
fn changes_that_are_on_their_way_raise_no_alarm() {
    let (site, from, _to) =
        mirrored(Site::new(), "schedule = '1h'\naudit_every = '50ms'", "watermark = 'id'\ncompare = '1h'");
    let daemon = site.daemon();
    let (mut round, mut audits) = (0, std::collections::HashSet::new());
    wait_until("audits of a table that keeps changing", || {
        round += 1;
        from.sql(&format!(
            "update t set v = '{round}' where id % 5 = 0; insert into t values ({}); delete from t where id = {}",
            100 + round,
            99 + round
        ));
        let found = daemon.job("job")["last_audit"][0].clone();
        assert_ne!(found["ok"], false, "{found}");
        audits.insert(found["at"].to_string());
        audits.len() > 3
    });
    assert_eq!(site.text("alerts"), "");
}

#[test]
fn a_job_on_its_own_schedule_is_not_polled_for_an_audit() {
    let (site, from, to) = mirrored(Site::new(), "schedule = 'manual'\naudit_every = '50ms'", "compare = '1h'");
    from.sql("delete from t where id = 1");
    to.sql("delete from t where id = 2");
    let daemon = site.daemon();
    wait_until("the first audit", || daemon.job("job")["last_audit"][0]["pending"] == 2);
    assert_eq!(daemon.job("job")["polls"], 0);
    wait_until("the alert", || {
        site.run(&["trigger", "job", "--wait"]);
        events(&site, "alerts") == ["audit"]
    });
    assert!(site.text("alerts").contains("1 missing, 0 extra"));
}

#[test]
fn an_audit_that_fell_due_while_no_daemon_ran_is_made_up() {
    let (site, _from, _to) = mirrored(Site::new(), "audit_every = '1000h'", "compare = '1h'");
    let mut daemon = site.daemon();
    wait_until("its first sight of the key", || site.run(&["state", "export"]).stdout.contains("audited-at"));
    let now = chrono::Utc::now() + chrono::TimeDelta::seconds(1);
    daemon.stop();
    assert!(last_audit(&site).is_null());

    let once = format!("time_zone = 'UTC'\naudit_every = '{}'", now.format("%S %M %H %d %m * %Y"));
    let file = std::fs::read_to_string(site.dir.join("job.toml")).unwrap();
    site.put("job.toml", file.replace("audit_every = '1000h'", &once));
    wait_until("that time", || chrono::Utc::now() > now);
    let daemon = site.daemon();
    wait_until("the audit", || daemon.job("job")["last_audit"][0]["ok"] == true);
}

#[test]
fn an_audit_that_cannot_run_keeps_the_faults_that_are_known() {
    let (site, from, to) = mirrored(Site::new(), "", "compare = '1h'");
    to.sql("delete from t where id = 2");
    site.try_run(&["audit", "job"]).exits(1);
    from.sql("alter table t rename to away");
    site.try_run(&["audit", "job"]).exits(1);
    let found = last_audit(&site);
    assert!(found["ok"] == false && found["missing"] == 1 && found["error"].is_string(), "{found}");
    assert!(site.run(&["status"]).stdout.contains("could not run"));
    from.sql("alter table away rename to t");
    site.run(&["audit", "job", "--repair"]);
    assert!(last_audit(&site)["error"].is_null());
    site.once();
    assert_eq!(events(&site, "alerts"), ["audit", "audit", "recovered"]);
}

#[test]
fn audit_every_is_refused_where_nothing_can_be_audited() {
    let table = "[source]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntable = 't'\nwatermark = 'id'";
    let to = |mode: &str| format!("[[sink]]\ntype = 'sql'\nurl = 'sqlite:b.db'\ntable = 't'\n{mode}");
    let (insert, upsert) = (to("mode = 'insert'"), to("mode = 'upsert'\nkey = 'id'"));
    for (parts, expected) in [
        (["audit_every = '1h'", FROM_FOLDER, "", &*upsert], "nothing to audit"),
        (["audit_every = '1h'", table, "", &*insert], "nothing to audit"),
        (["audit_every = '1h'", table, "[[transform]]\ntype = 'dedupe'\nkey = 'id'", &*upsert], "cannot be audited"),
        (["audit_every = 'manual'", table, "", &*upsert], "does not say when"),
    ] {
        let site = Site::new();
        site.job(&parts);
        site.try_run(&["check"]).exits(2).says("line 1:").says(expected);
    }
}
