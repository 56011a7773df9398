//! Copies: their comparisons, audits and repairs.

use super::*;

/// A PostgreSQL source with the tables `orders` and `users`, and the family `shop` that mirrors it.
pub(super) fn mirrored(site: &Site) -> (Database, Database) {
    let (source, copy) = (Database::postgres(), Database::postgres());
    source.sql(
        "create table orders(id bigint primary key, note text); create table users(id int primary key);
         insert into orders values (1, 'a'), (2, 'b'), (9007199254740993, 'c'); insert into users values (1)",
    );
    let from = format!("schedule = '1h'\n[source]\ntype = 'sql'\nurl = '{}'\ntables = ['*']", source.url);
    site.named_job("shop", &[&from, &format!("[[sink]]\ntype = 'sql'\nurl = '{}'\nmode = 'mirror'", copy.url)]);
    (source, copy)
}

pub(super) fn wait_for_the_load(daemon: &Daemon) {
    let is_compared = |job: &serde_json::Value| job["last_comparison"].is_object() && job["last_poll"].is_string();
    wait_until("the load", || ["shop.orders", "shop.users"].iter().all(|name| is_compared(&daemon.job(name))));
}

#[test]
fn a_damaged_copy_is_audited_and_repaired_and_its_family_needs_attention_meanwhile() {
    let site = Site::new();
    let (_source, copy) = mirrored(&site);
    let daemon = site.daemon();
    wait_for_the_load(&daemon);
    copy.sql(
        "delete from orders where id = 9007199254740993; update orders set note = 'x' where id = 2;
         insert into orders values (7, 'stray')",
    );
    let browser = opened(&daemon.url, TOKEN, "shop.orders");
    browser.wait_for_text("#summary", "all is well");
    browser.wait_for_text("#last-comparison", "3 rows");
    assert_eq!((browser.texts("#last-audit"), browser.texts("#repair")), (vec!["never".to_owned()], vec![]));

    browser.click("#audit-family");
    browser.wait_for_text("#audit-result", "1 missing, 1 extra, 1 different");
    let examples = browser.texts("#audit-result li").join("\n");
    for example in [r#"missing {"id":9007199254740993}"#, r#"extra {"id":7}"#, r#"different {"id":2} in note"#] {
        assert!(examples.contains(example), "{examples}");
    }
    browser.wait_for_text("#summary", "1 needs attention");
    browser.wait_for_text("#jobs .family", "1 needs attention");
    assert_eq!(browser.texts("#jobs .badge"), ["differs", "differs", "idle"]);
    browser.wait_for_text("#jobs .checks", "no fault");
    let checks = browser.texts("#jobs .checks");
    assert!(checks[0].contains("3 rows") && checks[0].contains("1 missing"), "{checks:?}");
    assert!(checks[1].contains("1 row") && checks[1].contains("no fault"), "{checks:?}");

    browser.evaluate("void (window.confirm = () => true)");
    browser.click("#repair");
    browser.wait_for_text("#audit-result", "repaired 1 missing");
    browser.wait_for_text("#summary", "all is well");
    assert_eq!(copy.column("select note from orders order by id"), ["a", "b", "c"]);
    assert_eq!(browser.errors(), [""; 0]);

    // An audit that cannot run proves nothing, so all is not well.
    copy.sql("alter table orders rename column id to number");
    browser.click("#audit");
    browser.wait_for_text("#audit-result .bad", "has no column");
    browser.wait_for_text("#last-audit", "could not run");
    browser.wait_for_text("#summary", "attention");
}

#[test]
fn only_a_job_that_keeps_a_copy_offers_an_audit() {
    let site = Site::new();
    let from = "[source]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntable = 't'\nwatermark = 'id'";
    let to = "[[sink]]\ntype = 'sql'\nurl = 'sqlite:b.db'\ntable = 't'";
    site.named_job("inserts", &[from, to]);
    site.named_job("upserts", &[from, to, "mode = 'upsert'\nkey = 'id'"]);
    site.named_job("files", &[FROM_FOLDER, to, "mode = 'upsert'\nkey = 'id'"]);
    site.named_job("lake", &[from, TO_FOLDER, "format = 'delta'\nmode = 'mirror'"]);
    let daemon = site.daemon();
    let offers = ["inserts", "upserts", "files", "lake"].map(|name| daemon.job(name)["can_be_audited"] == true);
    assert_eq!(offers, [false, true, false, true]);
}
