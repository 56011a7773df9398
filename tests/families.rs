//! One file for many jobs, keys that jobs share, and the commands that take them.

use serde_json::json;

use crate::support::*;

const MEMBER: &str = "[source]\ntype = 'file'\npath = 'in/${each.folder}'\nsettle = '0s'\n\
                      [sink]\ntype = 'file'\npath = 'out/${each.name}'";

fn partners(list: &str) -> Site {
    let site = Site::new();
    site.put("lists/partners.csv", list);
    site.named_job("partners", &["schedule = 'manual'\neach = 'lists/partners.csv'", MEMBER]);
    (1..=3).for_each(|n| site.put(format!("in/f{n}/a.csv"), csv([n])));
    site
}

#[test]
fn each_row_is_a_job_that_commands_reach_by_family_and_glob() {
    let site = partners("\u{feff}Our partners\r\n\r\nName;Folder\r\nacme;f1\r\nabc;f2\r\nzeta;f3\r\n");
    site.run(&["pause", "partners.a*"]);
    site.once();
    assert_eq!(site.ids(), [3]);
    site.run(&["resume", "partners"]);
    site.run(&["run", "--once", "partners.acme"]);
    assert_eq!(site.ids(), [1, 3]);
    site.run(&["trigger", "partners"]);
    assert_eq!(
        site.run(&["watermark", "show", "partners"]).stdout.lines().filter(|line| line.contains(": 20")).count(),
        3
    );
    site.try_run(&["tail", "partners"]).exits(2).says("means 3 jobs");
    site.try_run(&["pause", "partner"]).exits(2).says("did you mean \"partners\"");

    // A member that goes keeps its state.
    for list in ["name,folder\nacme,f1\n", "name,folder\nacme,f1\nzeta,f3\n"] {
        site.put("lists/partners.csv", list);
        site.once();
    }
    assert_eq!(site.ids(), [2, 1, 3]);
}

#[test]
fn a_wrong_list_is_refused_with_its_cause() {
    for (list, cause) in [
        ("partner,folder\nacme,f1\n", "row 1 of `each` has no `name`"),
        ("name,folder\nacme,f1\nacme,f2\n", "the same name (in job \"partners.acme\")"),
        ("name,foldr\nacme,f1\n", "${each.folder} has no value"),
        ("name,folder\n../x,f1\n", "cannot be a name"),
    ] {
        partners(list).try_run(&["check"]).exits(2).says(cause);
    }
}

#[test]
fn own_keys_win_over_shared_ones_whose_paths_start_at_their_file() {
    let site = Site::new();
    site.put("shared/base.toml", "on_error = 'dead-letter'\n[source]\nuse = 'deeper/drop.toml'\ncsv.trim = true");
    site.put("shared/deeper/drop.toml", "type = 'file'\npath = '../../in'\nsettle = '${UNSET}'\ncsv.delimiter = '|'");
    site.put("shared/lake.toml", "type = 'file'\npath = 'lake'");
    let rename = "[[transform]]\ntype = 'fields'\nrename = { use = 'purpose' }";
    site.job(&["use = 'shared/base.toml'\n[source]\nsettle = '0s'", rename, "[sink]\nuse = 'shared/lake.toml'"]);
    site.put("in/a.csv", "id|use\n1| a,b\n2|c|d\n");
    site.once();
    assert_eq!(site.records("shared/lake"), [json!({ "id": "1", "purpose": "a,b" })]);
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn a_mistake_in_a_shared_file_is_reported_once_where_it_stands() {
    let site = Site::new();
    site.job(&["each = [{ name = 1 }, { name = 'b' }]", FROM_FOLDER, "[sink]\nuse = 'shared/lake.toml'"]);
    for (text, cause) in [
        ("type = 'file'\npath = 'out'\n\npth = 1", "lake.toml, line 4: unknown key `pth`"),
        ("type = 'file'\npath = out", "lake.toml, line 2: this is not valid TOML"),
        ("use = 'lake.toml'", "files that use each other"),
    ] {
        site.put("shared/lake.toml", text);
        let refusal = site.try_run(&["check"]).exits(2).says(cause).says("in job \"job.1\" and 1 more");
        assert_eq!(refusal.stderr.matches("error:").count(), 1);
    }
}

#[test]
fn reload_says_what_changed_and_a_broken_family_keeps_running() {
    let site = partners("name,folder\nacme,f1\nabc,f2\n");
    let daemon = site.daemon();
    site.put("lists/partners.csv", "name,folder\nacme,f1\nzeta,f3\n");
    assert_eq!(site.run(&["reload"]).stdout, "added: partners.zeta\nremoved: partners.abc\n1 job unchanged\n");
    site.named_job("partners", &["nonsense"]);
    site.try_run(&["reload"]).exits(2).says("partners.toml, line 1");
    site.run(&["trigger", "partners", "--wait"]);
    assert_eq!((site.ids(), &daemon.job("partners.zeta")["family"]), (vec![1, 3], &json!("partners")));
}

#[test]
fn a_sample_runs_through_the_transforms_without_secrets_servers_or_state() {
    let site = Site::new();
    site.job(&[
        "[source]\ntype = 'sftp'\nurl = 'sftp://shop@${HOST}/out'\ncsv.delimiter = '|'",
        "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }\n[[transform]]\ntype = 'group'\nby = 'name'",
        "[[sink]]\nname = 'erp'\ntype = 'http'\nurl = '${ERP}'\ntransform = [{ type = 'map', expr = '[.records[].id]' }]",
        TO_FOLDER,
    ]);
    site.put("samples/a.csv", "id|name\n1|a\n2|b\nthree|a\n4|a\n");
    let sample = site.dir.join("samples/a.csv").display().to_string();
    let shown = site.try_run(&["preview", "job", "--input", &sample, "--sink", "erp"]).exits(1).says("a.csv, line 4");
    assert_eq!(shown.stdout, "[1,4]\n[2]\n");
    assert!(!site.dir.join(".tidepoll").exists());
}

#[test]
fn preview_says_when_it_leaves_out_a_sinks_transforms() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "[[sink]]\ntype = 'stdout'\ntransform = [{ type = 'map', expr = '.id' }]"]);
    site.put("in/a.csv", csv([7]));
    site.run(&["preview", "job"]).says("--sink NAME");
    assert_eq!(site.run(&["preview", "job", "--sink", "stdout"]).stdout, "\"7\"\n");
}

#[test]
fn the_daemon_follows_a_changed_list() {
    let site = partners("name,folder\nacme,f1\nabc,f2\n");
    let daemon = site.daemon();
    site.put("lists/partners.csv", "name,folder\nacme,f1\nzeta,f3\n");
    wait_until("the new member", || daemon.get("/v1/jobs/partners.zeta").status == 200);
    site.run(&["trigger", "partners", "--wait"]);
    assert_eq!(site.ids(), [1, 3]);
}

#[test]
fn a_job_of_a_broken_file_is_not_called_missing() {
    let site = Site::new();
    site.job(&["nmae = 'payments'", FROM_FOLDER, TO_FOLDER]);
    site.named_job("partners", &["each = [{ name = 'acme' }"]);
    for (job, file) in [("payments", "job.toml, line 1"), ("partners.acme", "partners.toml, line")] {
        for command in
            [&["run", "--once"][..], &["check"], &["status"], &["pause"], &["preview"], &["watermark", "show"]]
        {
            let refusal = site.try_run(&[command, &[job]].concat()).exits(2).says(file);
            assert!(!refusal.stderr.contains("no job"), "{}", refusal.stderr);
        }
    }
}

#[test]
fn a_family_whose_server_is_silent_keeps_no_other_job_from_starting() {
    let (site, silent) = (Site::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgres://reader@{}/shop", silent.local_addr().unwrap());
    site.named_job(
        "shop",
        &[&format!("[source]\ntype = 'sql'\nurl = {url:?}\ntables = ['*']\ntimeout = '1h'"), "[sink]\ntype = 'stdout'"],
    );
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let _daemon = site.daemon();
    wait_until("the other job", || site.ids() == [1]);
}

#[test]
fn run_once_starts_the_other_jobs_while_a_family_waits_for_its_list() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key); insert into t values (2)");
    let queue = "type = 'queue'\nqueue = 'rows'";
    let source = format!("[source]\ntype = 'sql'\nurl = {:?}\ntables = ['*']\ntimeout = '1h'", database.url);
    site.named_job("shop", &[&source, "[[sink]]", queue]);
    site.named_job("feeder", &[FROM_FOLDER, "[[sink]]", queue]);
    site.job(&["[source]", queue, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    // The list of tables needs this catalog.
    let mut holder = database.session();
    holder.sql("begin; lock table pg_inherits");
    let mut running = site.spawn(&["run", "--once"]);
    wait_until("the other jobs", || site.ids() == [1]);
    holder.sql("rollback");
    running.wait().exits(0);
    assert_eq!(site.ids(), [1, 2]);
}
