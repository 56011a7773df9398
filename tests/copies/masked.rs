//! Masks and other transforms for one table of a mirror.

use super::history::on_each;
use super::{End, ONE_TRY, statement_in};
use crate::masks::{HASH_OF_ANN, holds};
use crate::support::*;

fn shop() -> End {
    let source = End::postgres();
    source.sql(
        "create table people(mail varchar(30) primary key, born date not null, card bigint, n int); create table shops(id int primary key, mail text);
         insert into people values ('ann@example.com', '1990-01-01', 4111111111111111, 1), ('bob@example.com', '1991-01-01', null, 2);
         insert into shops values (1, 'shop@example.com')",
    );
    source
}

fn masking(table: &str, key: &str, mask: &str) -> String {
    format!("[[source.per_table.{table}.transform]]\ntype = 'fields'\nmask_key = '{key}'\nmask = {{ {mask} }}")
}

#[test]
fn a_masked_key_is_mirrored_deleted_loaded_audited_and_rotated() {
    on_each(|site, copy| {
        let source = shop();
        let job = |mask: &str| site.job(&[ONE_TRY, &source.source("tables = ['*']"), mask, &copy.mirror()]);
        job("");
        site.once();
        let mask = "mail = 'hash', born = 'null', card = 'last4'";
        job(&masking("people", "secret", mask));
        site.once();
        source.sql("delete from people where n = 2");
        site.once();
        let expected = [format!("{HASH_OF_ANN}|NULL|************1111|1")];
        assert_eq!(copy.rows("select * from people"), expected);
        assert_eq!(copy.rows("select mail from shops"), ["shop@example.com"]);
        site.run(&["audit", "job"]);
        copy.sql("update people set n = 5; insert into people(mail) values ('stray')");
        assert!(!site.try_run(&["audit", "job"]).exits(1).stdout.contains("ann@"));
        site.run(&["audit", "job", "--repair"]);
        copy.sql("drop table people");
        site.once();
        assert_eq!(copy.rows("select * from people"), expected);
        job(&masking("people", "another", mask));
        site.once();
        assert_eq!((copy.count("people"), copy.count(&format!("people where mail = '{HASH_OF_ANN}'"))), (1, 0));
    });
}

#[test]
fn a_history_by_a_masked_key_takes_a_backfill_and_blocks_on_another_key_without_compare() {
    let (site, source, copy) = (Site::new(), shop(), End::postgres());
    let job = |keys: &str, key: &str| {
        let tables = source.source(&format!("tables = ['people']\nwatermark = 'n'\n{keys}"));
        site.job(&[ONE_TRY, &tables, &masking("people", key, "mail = 'hash'"), &copy.sink("mode = 'history'")]);
    };
    job("", "secret");
    site.once();
    site.run(&["backfill", "job.people", "--from", "1", "--to", "3"]);
    source.sql("delete from people where n = 2");
    site.once();
    assert_eq!(copy.rows("select mail from people where _valid_to is null"), [HASH_OF_ANN]);
    job("compare = false", "another");
    site.try_run(&["run", "--once"]).exits(1).says("the mask of the key has changed");
    assert_eq!(copy.count("people"), 2);
}

#[test]
fn a_table_waits_while_a_mask_may_have_missed_it() {
    let (site, source, copy) = (Site::new(), shop(), End::postgres());
    let job = |mask: &str| site.job(&[ONE_TRY, &source.source("tables = ['*']"), mask, &copy.mirror()]);
    for (mask, refusal) in [
        (masking("customers", "k", "mail = 'hash'"), "no table has that name"),
        (masking("people", "k", "email = 'hash'"), "did you mean \"mail\"?"),
        (masking("people", "k", "mail = 'last4'"), "would merge different keys"),
        (masking("'public.people'", "k", "mail = 'hash'") + "\n[source.per_table.people]\nkey = 'mail'", "has both"),
    ] {
        job(&mask);
        site.try_run(&["run", "--once"]).exits(1).says(refusal);
        assert!(copy.try_sql("select * from people").unwrap_or_default().is_empty());
    }
    job(&masking("PEOPLE", "k", "MAIL = 'hash'"));
    site.once();
    source.sql("alter table people rename to clients");
    site.try_run(&["run", "--once"]).exits(1).says("seems to be a renamed or copied people");
    assert!(copy.try_sql("select * from clients").is_err());
}

#[test]
fn a_tables_transforms_come_first_and_are_checked_without_a_server() {
    let (site, source) = (Site::new(), shop());
    let own = "[[source.per_table.shops.transform]]\ntype = 'fields'\nrename = { id = 'n' }";
    let shared = "[[transform]]\ntype = 'fields'\nselect = 'n'";
    site.job(&[&source.source("tables = ['shops']"), own, shared, TO_FOLDER]);
    site.once();
    assert_eq!(site.text("out"), "{\"n\":1}\n");
    let away = "[source]\ntype = 'sql'\nurl = 'sqlite:away.db'\ntables = ['*']";
    site.job(&[away, own, "[[source.per_table.shops.transform]]\ntype = 'map'\nexpr = '{'", TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("line 10");
}

#[test]
fn a_masked_key_is_in_no_error_or_dead_letter_of_a_sink() {
    let (source, copy) = (shop(), End::postgres());
    copy.sql("create table t(mail text primary key, born date, card text, n int check (n > 1))");
    for on_error in ["on_error = 'block'", "on_error = 'dead-letter'"] {
        let site = Site::new();
        let mask = "[[transform]]\ntype = 'fields'\nmask_key = 'secret'\nmask = { mail = 'hash' }";
        let sink = copy.sink("table = 't'\nmode = 'upsert'\nkey = 'mail'");
        site.job(&[on_error, ONE_TRY, &source.source("table = 'people'\nwatermark = 'none'"), mask, &sink]);
        let log = site.try_run(&["run", "--once"]).stderr;
        let shown = format!("{log} {:?} {}", site.dead_letters("job"), site.try_run(&["status", "--json"]).stdout);
        assert!(shown.contains(HASH_OF_ANN) && !shown.contains("ann@") && !holds(&site, "ann@"), "{shown}");
    }
}

#[test]
fn a_new_mask_blocks_while_old_rows_would_keep_their_values() {
    on_each(|site, copy| {
        for (table, of_source, of_sink, rows) in [
            ("versions", "", "mode = 'history'", 3),
            ("marked", "", "mode = 'mirror'\non_delete = 'mark'", 2),
            ("uncompared", "compare = false", "mode = 'mirror'", 2),
        ] {
            let source = End::postgres();
            source.sql(&format!(
                "create table {table}(id int primary key, mail text not null);
                 insert into {table} values (1, 'ann@example.com'), (2, 'bob@example.com')"
            ));
            let tables = source.source(&format!("tables = ['{table}']\n{of_source}"));
            site.job(&[ONE_TRY, &tables, &copy.sink(of_sink)]);
            site.once();
            source.sql(&format!("delete from {table} where id = 2"));
            site.once();
            site.job(&[ONE_TRY, &tables, &masking(table, "secret", "mail = 'hash'"), &copy.sink(of_sink)]);
            let blocked = site.try_run(&["run", "--once"]).exits(1).says("has values from before its mask");
            copy.sql(statement_in(&blocked.stderr).unwrap());
            site.once();
            site.once();
            assert_eq!(copy.rows(&format!("select mail from {table} where mail is not null")), [HASH_OF_ANN]);
            assert_eq!(copy.count(table), rows);
        }
    });
}

#[test]
fn a_row_that_cannot_be_masked_is_named_by_a_key_that_is_not_masked() {
    let (site, source) = (Site::new(), shop());
    for (table, place) in [("shops", "shops, key 1: the masked"), ("people", "people: the masked")] {
        let tables = source.source(&format!("tables = ['{table}']"));
        site.job(&[ONE_TRY, &tables, &masking(table, "k", "mail = 'hash'"), "cast = { mail = 'int' }", TO_FOLDER]);
        assert!(!site.try_run(&["run", "--once"]).exits(1).says(place).stderr.contains("@example"));
    }
}

/// The statement that a message gives for removing old values.
fn remedy(blocked: &Outcome) -> &str {
    blocked.stderr.split("old values, run ").nth(1).unwrap().split(';').next().unwrap()
}

#[test]
fn a_new_mask_blocks_an_upsert_until_its_old_values_are_gone() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.sql(
            "create table t(id int primary key, mail text, card text);
             insert into t values (1, 'ann@example.com', '123456'), (2, 'bob@example.com', '654321')",
        );
        copy.sql("create table t(id int primary key, mail varchar(64) not null, card text)");
        let (table, sink) =
            (source.source("table = 't'\nwatermark = 'id'"), copy.sink("table = 't'\nmode = 'upsert'\nkey = 'id'"));
        site.job(&[ONE_TRY, &table, &sink]);
        site.once();
        source.sql("delete from t where id = 2");
        let mask = "[[transform]]\ntype = 'fields'\nmask_key = 'secret'\nmask = { mail = 'hash', card = 'last4' }";
        site.job(&[ONE_TRY, &table, mask, &sink]);
        let blocked = site.try_run(&["run", "--once"]).exits(1).says("has values from before its mask");
        copy.sql(remedy(&blocked));
        site.once();
        site.once();
        assert_eq!(copy.rows("select * from t"), [format!("1|{HASH_OF_ANN}|**3456"), "2||NULL".to_owned()]);
    });
}

#[test]
fn a_table_that_is_fed_from_files_notices_a_new_mask_and_another_mask_of_its_key() {
    for mode in ["mode = 'upsert'\ncreate = true", "mode = 'mirror'", "mode = 'history'"] {
        let (site, copy) = (Site::new(), End::postgres());
        let job = |mask: &str| {
            let masking = format!("[[transform]]\ntype = 'fields'\nmask_key = 'secret'\nmask = {{ {mask} }}");
            site.job(&[ONE_TRY, FROM_FOLDER, &masking, &copy.sink(&format!("table = 't'\nkey = 'id'\n{mode}"))]);
        };
        job("'other?' = 'null'");
        site.put("in/a.csv", "id,mail\n1,ann@example.com\n");
        site.once();
        job("mail = 'hash'");
        site.try_run(&["run", "--once"]).exits(1).says("has values from before its mask");
        site.run(&["trigger", "job", "--allow-deletes"]);
        site.once();
        job("mail = 'hash', id = 'hash'");
        site.put("in/b.csv", "id,mail\n1,ann@example.com\n");
        copy.sql(remedy(&site.try_run(&["run", "--once"]).exits(1).says("the mask of the key has changed")));
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!(copy.rows("select mail from t"), [HASH_OF_ANN], "{mode}");
    }
}
