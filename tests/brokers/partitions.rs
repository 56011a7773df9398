//! Windows over a topic keep a frontier for each partition.

use serde_json::json;

use super::*;

const COUNT: &str = "[[transform]]\ntype = 'sql'\nevent_time = 'at'\n\
                     query = 'SELECT STREAM COUNT(*) AS id FROM input GROUP BY FLOOR(ROWTIME TO HOUR)'";

/// A row at each of these minutes.
fn send(kafka: &Kafka, partition: i32, minutes: impl IntoIterator<Item = i64>) {
    let row =
        |minute| json!({ "shop": 1, "at": format!("2026-03-01T{:02}:{:02}:00", minute / 60, minute % 60) }).to_string();
    kafka.send("t", partition, minutes.into_iter().map(row));
}

#[test]
fn a_backlog_makes_no_row_late_and_an_unused_partition_holds_nothing_back() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 4));
    (0..3).for_each(|partition| send(&kafka, partition, 0..=180));
    site.job(&["[source]", &kafka.keys("t"), COUNT, TO_FOLDER]);
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![180; 3], 0));
}

#[test]
fn a_window_waits_for_the_partition_that_is_furthest_behind() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 2));
    site.job(&["[source]", &kafka.keys("t"), COUNT, TO_FOLDER]);
    send(&kafka, 0, [0, 70, 130]);
    send(&kafka, 1, [5]);
    site.once();
    assert!(site.ids().is_empty());
    send(&kafka, 1, [10, 65]);
    site.once();
    assert_eq!(site.ids(), [3]);
    send(&kafka, 1, [20, 66, 200]);
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![3, 3], 1), "the row at minute 20 is late");
}

#[test]
fn a_partition_whose_rows_are_all_filtered_holds_nothing_back() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 3));
    send(&kafka, 1, [0, 1, 61]);
    [0, 2].into_iter().for_each(|partition| kafka.send("t", partition, ["{\"at\":null}"]));
    site.job(&["[source]", &kafka.keys("t"), "[[transform]]\ntype = 'filter'\nexpr = '.at != null'", COUNT, TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [2]);
}

#[test]
fn a_join_waits_for_each_partition_of_its_sides() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 3));
    (0..3).for_each(|partition| send(&kafka, partition, 0..=10));
    let query = "SELECT STREAM 1 AS id FROM input AS a JOIN other AS b ON a.shop = b.shop \
                 AND b.ROWTIME BETWEEN a.ROWTIME AND a.ROWTIME + INTERVAL '1' SECOND";
    let join = format!("[[transform]]\ntype = 'sql'\nevent_time = 'at'\nquery = {query:?}\n[transform.sources.other]");
    site.job(&["[source]", &kafka.keys("t"), &join, &kafka.keys("t"), "event_time = 'at'", TO_FOLDER]);
    site.once();
    assert_eq!((site.ids().len(), site.dead_letters("job").len()), (10 * 3 * 3, 0));
}
