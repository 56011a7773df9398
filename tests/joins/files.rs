//! Files as people save them, on either side of a join.

use super::*;

#[test]
fn the_rows_of_one_file_may_be_in_any_order() {
    let site = site_with(&paid_or_not(), "");
    site.put("in/a.jsonl", orders(&[(4, 900), (3, 800), (2, 1), (1, 0)]));
    site.put("payments/a.jsonl", payments(&[(9, 300), (9, 299), (2, 20), (1, 10)]));
    let amounts: Vec<_> =
        json_lines(&site.run(&["preview", "job"]).stdout).iter().map(|row| row["amount"].as_i64()).collect();
    assert_eq!(amounts, [Some(10), Some(20), None, None]);
    site.once();
    assert_eq!((results(&site), site.dead_letters("job").len()), (vec![(1, Some(10)), (2, Some(20))], 0));
}

#[test]
fn a_file_that_is_blocked_halfway_calls_no_order_unpaid() {
    for is_withdrawn in [false, true] {
        let site = site_with(&paid_or_not(), "");
        site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 900)]));
        let (newest, oldest) = (payments(&[(9, 300), (9, 299)]), payments(&[(2, 20), (1, 10)]));
        site.put("payments/a.jsonl", format!("{newest}not JSON\n{oldest}"));
        site.try_run(&["run", "--once"]).exits(1);
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!(results(&site), []);
        if is_withdrawn {
            std::fs::remove_file(site.dir.join("payments/a.jsonl")).unwrap();
            site.once();
            assert_eq!(results(&site), []);
            site.put("payments/b.jsonl", oldest);
        } else {
            site.put("payments/a.jsonl", newest + &oldest);
        }
        site.once_killed_at("after-prepare");
        site.once();
        assert_eq!(results(&site), [(1, Some(10)), (2, Some(20))]);
    }
}

#[test]
fn a_file_whose_bad_last_line_is_removed_moves_the_frontier() {
    let site = site_with(&paid_or_not(), "");
    site.put("in/a.jsonl", orders(&[(1, 0), (3, 900)]));
    let good = payments(&[(1, 10), (9, 300)]);
    site.put("payments/a.jsonl", format!("{good}not JSON\n"));
    site.try_run(&["run", "--once"]).exits(1);
    site.put("payments/a.jsonl", good);
    site.once();
    assert_eq!(results(&site), [(1, Some(10))]);
}

#[test]
fn the_second_source_has_transforms_of_its_own() {
    let site = site_with("", "");
    let job = |own: &str| {
        let source = format!("{PAYMENTS}\n[[transform.sources.payments.transform]]\n{own}");
        site.job(&[ONE_TRY, FROM_FOLDER, &join(&paid_or_not(), "", &source), TO_FOLDER]);
    };
    job("type = \"dedupe\"\nkey = \"order_id\"");
    site.try_run(&["check"]).exits(2).says("keeps state");
    job(
        "type = \"fields\"\ncast = { at = \"timestamp:%d.%m.%Y %H:%M\", amount = \"int\" }\nmask = { card = \"last4\" }",
    );
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 900)]));
    let header = "order_id;amount;card;at\n";
    site.put("payments/a.csv", format!("{header}1;5;11112222;15.11.2023 00:05\n9;1;11112222;15.11.2023 05:00\n"));
    assert_eq!(json_lines(&site.run(&["preview", "job"]).stdout)[0], json!({ "id": 1, "amount": 5 }));
    site.put("payments/b.csv", format!("{header}8;1;33334444;15.11.2023 00:10\n"));
    site.once();
    assert_eq!(results(&site), [(1, Some(5)), (2, None)]);
    assert_eq!(site.dead_letters("job")[0]["record"]["card"], "****4444", "the late row is masked");
}

#[test]
fn advice_on_the_second_sources_format_names_its_table() {
    let site = site_with(&paid_or_not(), "");
    site.put("payments/a.csv", format!("order_id,amount,at\n1,5,{}\n2,6,{}\nTotal,11,\n", at(1), at(2)));
    site.try_run(&["run", "--once"]).exits(1).says("[transform.sources.payments.csv]");
}
