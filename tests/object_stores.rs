//! What holds for S3 and Azure alike.

use crate::support::*;

macro_rules! on_each_store {
    ($($case:ident),*) => {$(
        mod $case {
            #[test]
            fn minio() {
                super::$case(&super::Minio::start());
            }

            #[test]
            fn azurite() {
                super::$case(&super::Azurite::start());
            }
        }
    )*};
}

on_each_store!(
    a_consumer_that_takes_each_object_at_once_gets_none_twice_through_kills,
    a_taken_key_is_numbered_replaced_or_refused,
    an_object_is_moved_once_read_and_a_read_goes_on_where_it_stopped
);

fn a_taken_key_is_numbered_replaced_or_refused(store: &impl ObjectStore) {
    for (choice, status, wanted) in [("number", 0, "id\n1\n old"), ("replace", 0, "id\n1\n"), ("error", 1, "old")] {
        let site = Site::new();
        store.names().iter().for_each(|key| store.remove(key));
        store.put("a.csv", "old");
        site.job(&[
            "[retry]\nattempts = 1",
            FROM_FOLDER,
            "[[sink]]",
            &store.keys(""),
            &format!("format = 'csv'\nfile_name = 'a.csv'\nif_exists = '{choice}'"),
        ]);
        site.put("in/a.csv", "id\n1\n");
        site.try_run(&["run", "--once"]).exits(status);
        assert_eq!(store.text(), wanted.replace(' ', ""));
    }
}

fn an_object_is_moved_once_read_and_a_read_goes_on_where_it_stopped(store: &impl ObjectStore) {
    let site = Site::new();
    site.job(&["[source]", &store.keys("in"), "after = 'move'\nmove_to = '../done'", TO_FOLDER, "max_records = 100"]);
    store.put("in/a+b.csv", csv(0..60_000));
    store.put("done/a+b.csv", "an earlier one");
    site.once_killed_at("after-apply");
    assert!((1..60_000).contains(&site.ids().len()));
    site.once();
    assert!(site.ids().into_iter().eq(0..60_000));
    assert_eq!(store.names(), ["done/a+b-1.csv", "done/a+b.csv"]);
}

fn a_consumer_that_takes_each_object_at_once_gets_none_twice_through_kills(store: &impl ObjectStore) {
    let (site, mut taken) = (Site::new(), String::new());
    site.job(&[FROM_FOLDER, "[[sink]]", &store.keys("out"), "done_file = '{name}.done'"]);
    let mut consume = || {
        let names = store.names();
        for marker in names.iter().filter(|name| name.ends_with(".done")) {
            let file = marker.strip_suffix(".done").unwrap();
            taken += &String::from_utf8(store.get(file)).unwrap();
            [file, marker].into_iter().for_each(|key| store.remove(key));
        }
    };
    for (step, first) in COMMIT_STEPS.into_iter().zip((0..).step_by(20_000)) {
        site.put(format!("in/{first}.csv"), csv(first..first + 20_000));
        site.once_killed_at(step);
        consume();
        site.once();
        consume();
        assert!(store.uploads().is_empty() && store.names().is_empty(), "{step}");
    }
    assert!(ids(&json_lines(&taken)).into_iter().eq(0..100_000));
}
