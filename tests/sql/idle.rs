//! Idle tables share their statements, and whatever then happens to one is noticed.

use serde_json::Value;

use crate::support::*;

/// A daemon that mirrors the tables `t*`, with a proxy before each end.
struct Mirror {
    daemon: Daemon,
    source: Proxy,
    target: Proxy,
    site: Site,
}

fn plain(proxy: &Proxy, url: &str) -> String {
    proxy.reroute(&format!(
        "{url}?{}",
        if url.starts_with("postgres") { "sslmode=disable" } else { "ssl-mode=disabled" }
    ))
}

impl Mirror {
    fn start(from: &Database, to: &Database, keys: &str) -> Self {
        let (site, source, target) = (Site::new(), Proxy::to(from.port), Proxy::to(to.port));
        let (from, to) = (plain(&source, &from.reader_url), plain(&target, &to.url));
        site.named_job(
            "db",
            &[
                "schedule = \"300ms\"\n[retry]\nbackoff = \"10ms\"",
                &format!("[source]\ntype = \"sql\"\nurl = \"{from}\"\ntables = [\"t*\"]\nwatermark = \"at\""),
                &format!("lookback = \"0s\"\n{keys}"),
                &format!("[[sink]]\ntype = \"sql\"\nurl = \"{to}\"\nmode = \"mirror\""),
            ],
        );
        Self { daemon: site.daemon(), source, target, site }
    }

    fn polls(&self) -> Vec<u64> {
        let jobs = self.daemon.get("/v1/jobs").json();
        jobs.as_array().unwrap().iter().map(|job| job["polls"].as_u64().unwrap()).collect()
    }

    /// Returns once each job has polled three more times. Gives how many polls those were.
    fn let_poll(&self) -> u64 {
        let before = wait_for("jobs", || Some(self.polls()).filter(|polls| !polls.is_empty()));
        wait_for("three polls of each job", || {
            let more: Vec<u64> = self.polls().iter().zip(&before).map(|(now, then)| now - then).collect();
            more.iter().all(|more| *more >= 3).then(|| more.iter().sum())
        })
    }

    /// Returns once polls fetch no rows but those of `busy`. Gives how many statements and polls showed that.
    fn wait_until_idle(&self, busy: &[&str]) -> (usize, usize) {
        wait_for("the tables to be idle", || {
            let mut polls = 0;
            let requests = self.source.requests_during(|| polls = self.let_poll());
            let fetches = |sql: &String| sql.contains("tp_0") && !busy.iter().any(|name| sql.contains(name));
            (!requests.iter().any(fetches)).then_some((requests.len(), polls as usize))
        })
    }

    fn job(&self, table: &str) -> Value {
        self.daemon.job(&format!("db.{table}"))
    }

    fn wait_for_error(&self, table: &str, text: &str) {
        wait_until(text, || self.job(table)["last_error"].as_str().is_some_and(|error| error.contains(text)));
    }
}

fn wait_until_equal(from: &Database, to: &Database, table: &str) {
    let all = format!("select id, v from {table} order by id");
    wait_until(&format!("the copy of {table}"), || to.session().try_sql(&all).ok() == Some(from.sql(&all)));
}

fn fill(database: &Database, table: &str, columns: &str, rows: usize) {
    let values: Vec<String> = (1..=rows).map(|id| format!("('{id}', 'v{id}')")).collect();
    database.sql(&format!("create table {table}({columns})"));
    if rows > 0 {
        database.sql(&format!("insert into {table}(id, v) values {}", values.join(", ")));
    }
}

const BY_KEY: &str = "id int primary key, v varchar(20)";
const BY_TIME: &str = "id int primary key, v varchar(20), at timestamp(6) default current_timestamp(6)";
const BY_COMPARE: &str = "id varchar(9) primary key, v varchar(20)";
const KEYLESS: &str = "id int, v varchar(20)";

fn idle_tables_share_statements_and_miss_no_change(from: &Database) {
    let to = Database::postgres();
    let changes = [
        "insert into T(id, v) values ('9000', 'new')",
        "insert into T(id, v) values ('0', 'below')",
        "update T set v = null where id = '2'",
        "delete from T where id = '3'",
    ];
    let mut tables = Vec::new();
    for (kind, (columns, rows)) in
        [(BY_KEY, 5), (BY_TIME, 5), (BY_COMPARE, 5), (KEYLESS, 5), (BY_KEY, 1100)].into_iter().enumerate()
    {
        for (number, change) in changes.iter().enumerate() {
            let table = format!("t{kind}_{number}");
            fill(from, &table, columns, rows);
            tables.push((change.replace('T', &table), table));
        }
    }
    fill(from, "t_empty", BY_KEY, 0);
    tables.push(("insert into t_empty values (1, 'first')".into(), "t_empty".into()));
    fill(from, "t_wider", BY_KEY, 5);
    fill(from, "other", KEYLESS, 0);
    let mirror = Mirror::start(from, &to, "");
    mirror.wait_until_idle(&[]);

    let compared = mirror.job("t2_0")["last_comparison"]["at"].clone();
    wait_until("far fewer statements than polls, beside a table that is written to", || {
        from.sql("insert into other values (1, 'busy')");
        let (statements, polls) = mirror.wait_until_idle(&[]);
        statements * 2 < polls
    });
    wait_until("status to show a comparison", || mirror.job("t2_0")["last_comparison"]["at"] != compared);

    from.sql("alter table t_wider add w int default 7");
    for (change, _) in &tables {
        from.sql(change);
    }
    for (_, table) in &tables {
        wait_until_equal(from, &to, table);
    }
    wait_until("the new column", || {
        to.session().try_sql("select sum(w) from t_wider").is_ok_and(|sum| sum[0][0] == "35")
    });
}

#[test]
fn idle_postgres_tables_share_statements_and_miss_no_change() {
    idle_tables_share_statements_and_miss_no_change(&Database::postgres());
}

#[test]
fn idle_mariadb_tables_share_statements_and_miss_no_change() {
    idle_tables_share_statements_and_miss_no_change(&Database::mariadb());
}

#[test]
fn idle_mysql_tables_share_statements_and_miss_no_change() {
    idle_tables_share_statements_and_miss_no_change(&Database::mysql());
}

#[test]
fn what_changes_without_a_write_is_noticed_and_stops_no_other_table() {
    let (from, to) = (Database::postgres(), Database::postgres());
    from.sql("create type mood as enum ('v1', 'v2')");
    for table in ["t_revoked", "t_policy", "t_locked", "t_free", "t_columns", "t_where"] {
        fill(&from, table, BY_KEY, 2);
    }
    fill(&from, "t_enum", "id int primary key, v mood", 2);
    from.sql(
        "revoke select on t_columns from reader; grant select (id, v) on t_columns to reader;
         create table t_parts(id int primary key, v text) partition by range (id);
         create table low partition of t_parts for values from (0) to (10);
         create table high partition of t_parts for values from (10) to (20);
         insert into t_parts values (1, 'a'), (11, 'b'), (12, 'c');
         create table opened(id int)",
    );
    let mirror = Mirror::start(&from, &to, "[source.per_table.t_where]\nwhere = \"id in (select id from opened)\"");
    mirror.wait_until_idle(&["t_columns", "t_where"]);

    let mut locker = from.session();
    locker.sql("begin; lock table t_locked; insert into t_locked values (3, 'late')");
    from.sql(
        "revoke select on t_revoked from reader;
         alter table t_policy enable row level security; create policy one on t_policy using (id = 1);
         alter type mood rename value 'v1' to 'glad';
         alter table t_parts detach partition low;
         insert into opened values (1), (2); update t_columns set v = 'x'; update t_free set v = 'x'",
    );
    mirror.wait_for_error("t_revoked", "permission denied");
    mirror.wait_for_error("t_policy", "row security");
    for table in ["t_enum", "t_parts", "t_columns", "t_where", "t_free"] {
        wait_until_equal(&from, &to, table);
    }
    locker.sql("commit");
    wait_until_equal(&from, &to, "t_locked");
    assert_eq!(to.value("select count(*) from t_policy"), "2");
}

#[test]
fn a_lost_privilege_or_a_truncation_of_an_idle_mariadb_table_is_noticed() {
    let (mut from, to) = (Database::mariadb(), Database::postgres());
    let user = format!("idle_{}", from.name);
    from.sql(&format!("create user {user}@'127.0.0.1'"));
    for table in ["t_revoked", "t_refilled"] {
        fill(&from, table, BY_KEY, 3);
        from.sql(&format!("grant select on {table} to {user}@'127.0.0.1'"));
    }
    from.reader_url = from.reader_url.replace("reader", &user);
    let mirror = Mirror::start(&from, &to, "");
    mirror.wait_until_idle(&[]);
    from.sql(&format!("revoke select on t_revoked from {user}@'127.0.0.1'"));
    from.sql("truncate t_refilled; insert into t_refilled values (1, 'a'), (2, 'b'), (3, 'c')");
    wait_until("an error", || mirror.job("t_revoked")["last_error"].is_string());
    wait_until_equal(&from, &to, "t_refilled");
}

#[test]
fn an_idle_table_that_is_seldom_compared_gets_late_commits_reused_ids_resets_and_triggers() {
    let (from, to) = (Database::postgres(), Database::postgres());
    for table in ["t_late", "t_reused", "t_asked", "t_reset"] {
        fill(&from, table, BY_KEY, 1100);
    }
    let mirror = Mirror::start(&from, &to, "compare = \"1h\"");
    mirror.wait_until_idle(&[]);

    let mut slow = from.session();
    slow.sql("begin; insert into t_late values (2000, 'slow')");
    mirror.let_poll();
    from.sql("insert into t_late values (2001, 'quick')");
    wait_until_equal(&from, &to, "t_late");
    wait_until("the transaction to be named", || mirror.job("t_late")["notices"].to_string().contains("kept open"));
    slow.sql("commit");
    wait_until_equal(&from, &to, "t_late");

    from.sql("truncate t_reused; insert into t_reused select id, 'other' || id from generate_series(1, 1050) id");
    wait_until_equal(&from, &to, "t_reused");

    from.sql("delete from t_asked where id = 7");
    mirror.let_poll();
    assert_eq!(to.value("select count(*) from t_asked"), "1100");
    mirror.site.run(&["trigger", "db.t_asked", "--wait"]);
    wait_until_equal(&from, &to, "t_asked");

    to.sql("update t_reset set v = 'spoilt'");
    mirror.site.run(&["watermark", "reset", "db.t_reset", "--to", "start"]);
    wait_until_equal(&from, &to, "t_reset");
}

#[test]
fn idle_copies_share_statements_and_one_that_is_emptied_or_dropped_is_loaded_again() {
    let (from, to) = (Database::postgres(), Database::mariadb());
    for table in ["t_emptied", "t_dropped", "t_kept"] {
        fill(&from, table, BY_KEY, 3);
    }
    let mirror = Mirror::start(&from, &to, "");
    mirror.wait_until_idle(&[]);
    let requests = mirror.target.requests_during(|| {
        to.sql("delete from t_emptied; drop table t_dropped");
        for table in ["t_emptied", "t_dropped"] {
            wait_until_equal(&from, &to, table);
        }
    });
    let of_kept: Vec<&String> = requests.iter().filter(|sql| sql.contains("t_kept")).collect();
    assert!(!of_kept.is_empty() && of_kept.iter().all(|sql| sql.contains("SELECT 'rows'")), "{of_kept:?}");
}

#[test]
fn a_small_table_of_large_values_is_not_hashed_whole_at_each_poll() {
    let (from, to) = (Database::mariadb(), Database::postgres());
    for table in ["t_light", "t_heavy"] {
        fill(&from, table, "id int primary key, v mediumtext", 40);
    }
    from.sql("update t_heavy set v = repeat('x', 200000) where id <= 10");
    let mirror = Mirror::start(&from, &to, "compare = \"1h\"");
    mirror.wait_until_idle(&[]);
    let requests = mirror.source.requests_during(|| _ = mirror.let_poll()).concat();
    assert!(requests.contains("`t_light` LIMIT") && !requests.contains("`t_heavy` LIMIT"), "{requests}");
    from.sql("insert into t_heavy values (41, 'new')");
    wait_until_equal(&from, &to, "t_heavy");
}
