//! Joins of sources other than folders.

use super::*;

#[test]
fn two_queues_keep_a_position_each_through_a_rename() {
    let site = site_with("", "");
    let queue = |name: &str| format!("type = \"queue\"\nqueue = \"{name}\"");
    site.named_job("a", &[FROM_FOLDER, &format!("[[sink]]\n{}", queue("orders"))]);
    site.named_job("b", &[&FROM_FOLDER.replace("\"in\"", "\"payments\""), &format!("[[sink]]\n{}", queue("paid"))]);
    let joined = join(&paid_or_not(), "", &format!("{}\nevent_time = \"at\"", queue("paid")));
    site.job(&[&format!("[source]\n{}", queue("orders")), &joined, TO_FOLDER]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 200)]));
    site.put("payments/a.jsonl", payments(&[(1, 5), (9, 100)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(5))]);

    std::fs::rename(site.dir.join("job.toml"), site.dir.join("new.toml")).unwrap();
    site.run(&["state", "rename", "job", "new"]);
    site.put("in/b.jsonl", orders(&[(3, 900)]));
    site.put("payments/b.jsonl", payments(&[(2, 210), (9, 900)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(5)), (2, Some(210))]);
}

#[test]
fn requests_may_feed_the_second_side() {
    let site = Site::new();
    let hook = "type = \"webhook\"\ntoken = \"hook-token\"\nevent_time = \"at\"";
    site.job(&[FROM_FOLDER, &join(&paid_or_not(), "", hook), TO_FOLDER]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 900)]));
    let daemon = site.daemon();
    let headers = [("authorization", "Bearer hook-token"), ("content-type", "application/x-ndjson")];
    for body in [payments(&[(1, 5)]), payments(&[(9, 100)])] {
        assert_eq!(daemon.request("POST", "/hooks/job", &headers, &body).status, 200);
    }
    wait_until("both orders", || results(&site) == [(1, Some(5)), (2, None)]);
}

#[test]
fn a_table_says_how_far_it_is_complete_and_its_columns_keep_their_types() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table payments(order_id bigint primary key, card uuid not null, amount numeric(8,2) not null, at timestamptz not null);
         insert into payments values (7, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.5, '2023-11-15 00:05:00Z')",
    );
    let table = format!("type = \"sql\"\nurl = \"{}\"\ntable = \"payments\"\nwatermark = \"at\"", database.url);
    let sink = format!("[[sink]]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"joined\"\ncreate = true", database.url);
    site.job(&[FROM_FOLDER, &join(&format!("{} AND o.card = p.card", paid_or_not()), "", &table), &sink]);
    let line = |id, minute| format!("{id},A0EEBC999C0B4EF8BB6D6BB9BD380A11,{}\n", at(minute));
    site.put("in/a.csv", ["id,card,at\n".to_owned(), line("007", 0), line("8", 1), line("9", 900)].concat());
    site.once();
    assert_eq!(
        database.column("select id || ' ' || coalesce(amount::text, '-') from joined order by 1"),
        ["007 1.50", "8 -"]
    );
    assert_eq!(database.value("select pg_typeof(amount)::text from joined limit 1"), "numeric");
}

#[test]
fn two_topics_wait_for_the_partition_that_is_furthest_behind() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("orders", 2));
    kafka.create("paid", 2);
    let joined = join(&paid_or_not(), "", &format!("{}event_time = \"at\"", kafka.keys("paid")));
    site.job(&["[source]", &kafka.keys("orders"), &joined, TO_FOLDER]);
    kafka.send("orders", 0, orders(&[(1, 0), (3, 900)]).lines());
    kafka.send("orders", 1, orders(&[(2, 1), (4, 900)]).lines());
    kafka.send("paid", 0, payments(&[(9, 2), (9, 900)]).lines());
    kafka.send("paid", 1, payments(&[(9, 3), (1, 5)]).lines());
    site.once();
    assert_eq!(results(&site), []);
    kafka.send("paid", 1, payments(&[(2, 30), (9, 100)]).lines());
    site.once();
    assert_eq!((results(&site), site.dead_letters("job").len()), (vec![(1, Some(5)), (2, Some(30))], 0));
}

#[test]
fn a_join_behind_windows_does_not_go_by_the_tables_clock() {
    let (site, database) = (site_with("", ""), Database::postgres());
    database.sql(
        "create table orders(id bigint primary key, at timestamptz not null);
         insert into orders values (1, '2023-11-15 00:00:00Z'), (2, '2023-11-15 05:00:00Z')",
    );
    let table = format!("[source]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"orders\"\nwatermark = \"at\"", database.url);
    let hourly = "[[transform]]\ntype = \"sql\"\n\
                  query = \"SELECT id, FLOOR(ROWTIME TO HOUR) AS at FROM input GROUP BY id, FLOOR(ROWTIME TO HOUR)\"";
    site.job(&[&table, hourly, &join(&paid_or_not(), "", PAYMENTS), TO_FOLDER]);
    site.put("payments/a.jsonl", payments(&[(1, 5), (9, 900)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(5))]);
    assert_eq!(status(&site)["sources"][0]["input_frontier"], at(300));
}
