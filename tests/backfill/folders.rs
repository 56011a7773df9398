//! A range of a folder's files.

use std::time::{Duration, SystemTime};

use super::*;

/// A file with one record, which was last changed on that day of January 1970.
fn put_dated(site: &Site, name: &str, day: u32) {
    site.put(name, csv([day.into()]));
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(u64::from(day - 1) * 86_400);
    std::fs::File::options().write(true).open(site.dir.join(name)).unwrap().set_modified(time).unwrap();
}

#[test]
fn files_come_again_by_time_or_name_and_none_is_deleted() {
    let ranges = [("", "1970-01-02", "1970-01-04"), ("watermark = 'name'", "2.csv", "4.csv")];
    for (watermark, from, to) in ranges {
        let site = Site::new();
        site.job(&[FROM_FOLDER, watermark, &format!("after = 'delete'\nstart_after = '{to}'"), TO_FOLDER]);
        (1..=5).for_each(|day| put_dated(&site, &format!("in/{day}.csv"), day));
        site.once();
        site.run(&words(from, to));
        assert_eq!((site.ids(), site.files("in").len()), (vec![5, 2, 3], 4));
    }
}

#[test]
fn moved_files_are_read_where_they_are_and_a_new_one_is_left_to_the_job() {
    for (move_to, folder) in [("done", "in/done"), ("../done/{date}", "done")] {
        let site = Site::new();
        let moves = format!("include = 'a.csv'\ndone_file = 'go'\nafter = 'move'\nmove_to = '{move_to}'");
        site.job(&[FROM_FOLDER, &moves, TO_FOLDER]);
        for day in 1..=4 {
            put_dated(&site, "in/a.csv", day);
            site.put("in/go", "");
            if day < 4 {
                site.once();
            }
        }
        put_dated(&site, &format!("{folder}/of-another-job.csv"), 9);
        let before = (site.files("in"), site.files(folder));
        site.run(&words("1970-01-02", "1971-01-01"));
        assert_eq!((site.ids(), (site.files("in"), site.files(folder))), (vec![1, 2, 3, 2, 3], before));
        site.once();
        assert_eq!(site.ids(), [1, 2, 3, 2, 3, 4]);
    }
}

#[test]
fn a_file_goes_on_where_it_stopped_though_a_poll_comes_between() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "watermark = 'name'\nstart_after = 'b'", TO_FOLDER]);
    site.put("in/a.csv", csv(1..=2) + "3,too,many\n4,d\n");
    site.killed_at("after-intent", &words("a", "b"));
    site.try_run(&words("a", "b")).exits(1).says("a.csv, line 4");
    site.put("in/a.csv", csv(1..=4));
    site.put("in/c.csv", csv([5]));
    site.once();
    assert_eq!(site.ids(), [1, 2, 5, 3, 4]);
}

#[test]
fn old_files_reach_a_table_that_goes_by_version_unless_the_job_deletes() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table copy(id int primary key, n int)");
    let (source, sink) = ([FROM_FOLDER, "watermark = 'name'"].join("\n"), upsert(&database, "id") + "\nversion = 'n'");
    site.job(&[&source, &sink]);
    site.put("in/a.csv", "id,n\n1,1\n2,1\n");
    site.put("in/b.csv", "id,n\n1,2\n");
    site.once();
    database.sql("delete from copy where id = 2");
    site.run(&words("a", "b"));
    assert_eq!(database.sql("select id, n from copy order by id"), [["1", "2"], ["2", "1"]]);
    site.job(&[&source, "[[transform]]\ntype = 'delete'\nexpr = '.n > 8'", &sink]);
    site.try_run(&words("a", "b")).exits(2).says("bring back deleted ones");
}
