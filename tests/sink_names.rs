//! Which sink a stored state belongs to, once names have changed.

use std::collections::BTreeSet;

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";

fn down() -> Receiver {
    let receiver = Receiver::start();
    receiver.answer(|_| Reply::status(503));
    receiver
}

#[test]
fn a_new_sink_on_another_server_inherits_nothing_from_one_that_has_gone() {
    let (site, old, new, slow) = (Site::new(), Receiver::start(), Receiver::start(), down());
    site.put("in/a.csv", csv(1..=3));
    for (receiver, name) in [(&old, "name = 'old'"), (&new, "name = 'new'")] {
        site.job(&[ONE_TRY, FROM_FOLDER, &receiver.sink(), name, &slow.sink(), "name = 'slow'"]);
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!(ids(&receiver.records()), [1, 2, 3]);
    }
}

#[test]
fn sinks_that_swap_their_names_keep_their_own_progress() {
    let (site, fast, slow) = (Site::new(), Receiver::start(), down());
    site.put("in/a.csv", csv(1..=3));
    site.job(&[ONE_TRY, FROM_FOLDER, &fast.sink(), "name = 'a'", &slow.sink(), "name = 'b'"]);
    site.try_run(&["run", "--once"]).exits(1);
    slow.answer(|_| Reply::status(200));
    site.job(&[ONE_TRY, FROM_FOLDER, &fast.sink(), "name = 'b'", &slow.sink(), "name = 'a'"]);
    site.once();
    assert_eq!([ids(&fast.records()), ids(&slow.records())], [[1, 2, 3]; 2]);
}

#[test]
fn a_sinks_own_group_keeps_its_keys_and_its_dead_letters_through_a_new_name() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let group = "transform = [{ type = 'group', by = 'id' }]";
    let job = |name| {
        site.job(&["on_error = 'dead-letter'", ONE_TRY, FROM_FOLDER, &receiver.sink(), name, group, TO_FOLDER, group])
    };
    receiver.answer(|request| Reply::status(if request.body.contains("name 2") { 422 } else { 200 }));
    job("");
    site.put("in/a.csv", csv(1..=2));
    site.once();
    receiver.answer(|_| Reply::status(200));
    job("name = 'api'");
    site.put("in/b.csv", csv([1]));
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    let keys: BTreeSet<_> =
        receiver.accepted().into_iter().map(|mut request| request.headers.remove("idempotency-key")).collect();
    assert_eq!((ids(&receiver.records()), keys.len()), (vec![1, 2, 1], 3));
}

#[test]
fn numbered_files_go_on_counting_in_another_folder_and_back() {
    let site = Site::new();
    for (id, folder) in [(1, "test"), (2, "live"), (3, "test")] {
        site.job(&[
            FROM_FOLDER,
            &format!("[[sink]]\ntype = 'file'\npath = '{folder}'\nfile_name = 'PAY{{seq:3}}.jsonl'"),
        ]);
        site.put(format!("in/{id}.csv"), csv([id]));
        site.once();
        assert!(site.dir.join(format!("{folder}/PAY00{id}.jsonl")).exists(), "{:?}", site.files(folder));
    }
}

#[test]
fn no_number_comes_twice_when_the_folder_changes_in_mid_commit() {
    for step in ["after-intent", "after-publish"] {
        let site = Site::new();
        let to = |folder: &str| {
            let sink = format!("[[sink]]\ntype = 'file'\npath = '{folder}'\nfile_name = '{{seq:2}}.jsonl'");
            site.job(&[FROM_FOLDER, &sink]);
        };
        to("test");
        site.put("in/1.csv", csv([1]));
        site.once_killed_at(step);
        to("live");
        site.once();
        to("test");
        site.once();
        site.put("in/2.csv", csv([2]));
        site.once();
        for (file, id) in [("test/01.jsonl", 1), ("live/02.jsonl", 1), ("test/03.jsonl", 2)] {
            let text = std::fs::read_to_string(site.dir.join(file)).unwrap_or_default();
            assert_eq!(ids(&json_lines(&text)), [id], "{step}: {file}");
        }
    }
}
