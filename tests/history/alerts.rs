//! What counts as the delivery that `expect` waits for, and what the log says of dead letters.

use crate::support::*;

#[test]
fn a_useless_file_leaves_the_job_late_and_a_discard_is_logged() {
    let site = Site::new();
    site.job(&[
        "schedule = '50ms'\non_error = 'dead-letter'",
        "expect = { by = '* * * * * *', file = 'orders-*.csv' }",
        FROM_FOLDER,
        "[[transform]]\ntype = 'map'\nexpr = '{id: (.id | tonumber)}'",
        TO_FOLDER,
        "[alert]\ntype = 'file'\npath = 'alerts'\nevents = ['late', 'recovered']",
    ]);
    let daemon = site.daemon();
    let events = || site.records("alerts").iter().map(|alert| alert["event"].clone()).collect::<Vec<_>>();
    wait_until("the first deadline", || events() == ["late"]);
    site.put("in/orders-1.csv", "");
    site.put("in/orders-2.csv", "id,v\nx,a\ny,b\n");
    wait_until("the dead letters", || daemon.job("job")["dead_letters"] == 2);
    for id in [1, 2] {
        site.put(format!("in/stock-{id}.csv"), csv([id]));
        wait_until("the other file", || site.ids().len() == id as usize);
    }
    assert_eq!(events(), ["late"]);
    site.put("in/orders-3.csv", "id,v\nx,a\n3,b\n");
    wait_until("the recovery", || events().get(1).is_some_and(|event| event == "recovered"));

    site.run(&["dead-letters", "discard", "job"]);
    assert!(daemon.log().contains("dead letters were discarded"));
}
