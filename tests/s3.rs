//! Buckets as sources and sinks, on MinIO. No test here lets the binary near another address.

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";

/// Free of the tester's own `AWS_*` variables.
fn site() -> Site {
    let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    names.into_iter().fold(Site::new(), |site, name| site.with_env(name, ""))
}

fn without_keys(minio: &Minio) -> String {
    minio.keys("in").lines().filter(|line| !line.contains("access_key")).collect::<Vec<_>>().join("\n")
}

/// The files in which MinIO keeps the one part of each upload that `is_lost`.
fn stored_parts(minio: &Minio, is_lost: impl Fn(&str) -> bool) -> Vec<std::path::PathBuf> {
    let stored = walkdir::WalkDir::new(minio.server.dir.join("data/.minio.sys/multipart"));
    let parts = stored.into_iter().flatten().filter(|file| file.file_name() == "part.1").map(|file| file.into_path());
    parts.filter(|part| is_lost(&String::from_utf8_lossy(&std::fs::read(part).unwrap()))).collect()
}

/// Leaves those uploads as MinIO does when it is killed while it completes them.
fn lose_parts(minio: &Minio, is_lost: impl Fn(&str) -> bool) {
    for part in stored_parts(minio, is_lost) {
        std::fs::remove_file(part.with_extension("1.meta")).unwrap();
    }
}

/// As `lose_parts`, but killed a moment later. MinIO then answers `NoSuchUpload`, as it does once an object has landed.
fn ruin_uploads(minio: &Minio, is_lost: impl Fn(&str) -> bool) {
    for part in stored_parts(minio, is_lost) {
        std::fs::remove_file(part.with_extension("1.meta")).unwrap();
        std::fs::write(part.ancestors().nth(2).unwrap().join("xl.meta"), "").unwrap();
    }
}

/// Removes every object, as a consumer would, and gives their text.
fn consume(minio: &Minio) -> String {
    let text = minio.text();
    minio.names().iter().for_each(|key| minio.remove(key));
    text
}

/// A job that was killed with the uploads of three files open. Each holds `numberID`.
fn killed_with_three_uploads(minio: &Minio) -> Site {
    let site = site();
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", "[[sink]]", &minio.keys("")]);
    (1..=3).for_each(|id| site.put(format!("in/{id}.csv"), format!("id,mark\n{id},number{id}\n")));
    site.once_killed_at("after-intent");
    site
}

/// The IDs that a consumer gets, which empties the bucket after each of three tries. A last run must succeed.
fn taken_between_tries(site: &Site, minio: &Minio) -> Vec<i64> {
    let mut taken = String::new();
    for _ in 0..3 {
        site.try_run(&["run", "--once"]);
        taken += &consume(minio);
    }
    site.once();
    ids(&json_lines(&taken))
}

#[test]
fn files_whose_uploads_lost_a_part_are_delivered_once_and_in_order_while_a_consumer_takes_the_others() {
    let minio = Minio::start();
    for lost in [&[1][..], &[2], &[3], &[1, 3], &[2, 3]] {
        let site = killed_with_three_uploads(&minio);
        lose_parts(&minio, |text| lost.iter().any(|id| text.contains(&format!("number{id}"))));
        assert_eq!(taken_between_tries(&site, &minio), [1, 2, 3], "{lost:?}");
        assert!(site.files("in").is_empty() && minio.uploads().is_empty() && minio.names().is_empty(), "{lost:?}");
    }
}

#[test]
fn a_ruined_upload_is_not_taken_for_an_object_that_a_consumer_took() {
    for lost in [&[1][..], &[2], &[1, 3]] {
        let minio = Minio::start();
        let site = killed_with_three_uploads(&minio);
        ruin_uploads(&minio, |text| lost.iter().any(|id| text.contains(&format!("number{id}"))));
        assert_eq!(taken_between_tries(&site, &minio), [1, 2, 3], "{lost:?}");
        assert!(site.files("in").is_empty() && minio.names().is_empty(), "{lost:?}");
    }
}

#[test]
fn a_lost_file_gets_its_marker_even_if_its_source_is_gone_and_no_copy_stays_in_the_state() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &minio.keys(""), "file_name = '{.k}'\ndone_file = '{name}.done'"]);
    site.put("in/a.csv", "k,fate\na,kept\nb,lost\nc,lost\n");
    site.once_killed_at("after-intent");
    let has_copies = || site.run(&["state", "export"]).stdout.contains("spare/");
    assert!(has_copies());
    lose_parts(&minio, |text| text.contains("lost"));
    std::fs::remove_file(site.dir.join("in/a.csv")).unwrap();
    site.once();
    assert_eq!(minio.names(), ["a", "a.done", "b", "b.done", "c", "c.done"]);
    assert_eq!(minio.get("b"), b"{\"k\":\"b\",\"fate\":\"lost\"}\n");
    assert!(minio.uploads().is_empty() && !has_copies());
}

#[test]
fn a_large_file_has_a_commit_of_its_own_and_is_read_again_if_it_is_lost() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &minio.keys(""), "max_records = 30000"]);
    site.put("in/a.csv", csv(0..90_000));
    site.once_killed_at("after-intent");
    assert_eq!(minio.uploads().len(), 1);
    lose_parts(&minio, |_| true);
    site.try_run(&["run", "--once"]).exits(1).says("written again");
    site.once();
    assert!(ids(&json_lines(&minio.text())).into_iter().eq(0..90_000));
}

/// Runs into the block, and gives the key of the object that its help asks for.
fn voucher(site: &Site, lost: &str) -> String {
    let log = site.try_run(&["run", "--once"]).exits(1).says(&format!("a whole upload of {lost}: ")).stderr;
    log.split("empty object s3://lake/").nth(1).unwrap().split(':').next().unwrap().into()
}

#[test]
fn only_a_file_whose_fate_cannot_be_known_blocks_and_gets_no_marker() {
    let (site, minio) = (site(), Minio::start());
    let names = "name = 'lake'\nfile_name = '{.k}'\ndone_file = '{name}.done'";
    let job = |keys: &str| site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", keys, names]);
    job(&minio.keys(""));
    site.put("in/a.csv", "k\na\nb\n");
    site.once_killed_at("after-intent");
    let listed = String::from_utf8(minio.request("GET", "?prefix=a&uploads=", b"").unwrap()).unwrap();
    let id = listed.split("<UploadId>").nth(1).unwrap().split('<').next().unwrap();
    minio.request("DELETE", &format!("/a?uploadId={id}"), b"").unwrap();
    // Under another endpoint, as after a day, being gone does not show that an upload has landed.
    job(&minio.keys("").replace("127.0.0.1", "localhost"));
    let first = voucher(&site, "a");
    minio.remove("b");
    assert_eq!(voucher(&site, "a"), first);
    minio.put(&first, "");
    site.once();
    assert_eq!(minio.names(), [&first, "b.done"]);
}

#[test]
fn a_large_raw_file_goes_in_parts_and_comes_back_the_same() {
    let (site, minio) = (site(), Minio::start_tls());
    let keys = minio.keys("copies") + &format!("ca_file = {:?}", minio.server.dir.join("ca.pem"));
    let mut bytes = vec![0; (16 << 20) + 5];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    site.put("in/large é.bin", &bytes);
    site.put("in/empty.bin", "");
    site.job(&[FROM_FOLDER, "format = 'raw'", "[[sink]]", &keys]);
    site.once();
    site.named_job("back", &["[source]", &keys, "format = 'raw'\nafter = 'delete'", TO_FOLDER]);
    site.once();
    assert!(std::fs::read(site.dir.join("out/large é.bin")).unwrap() == bytes);
    assert!(site.files("out").len() == 2 && minio.names().is_empty() && minio.uploads().is_empty());
}

#[test]
fn a_change_is_told_by_the_etag() {
    let (site, minio) = (site(), Minio::start());
    site.job(&["[source]", &minio.keys("in"), TO_FOLDER]);
    for id in [1, 2, 2, 3] {
        minio.put("in/a.csv", csv([id]));
        site.once();
    }
    assert_eq!(site.ids(), [1, 2, 3]);
}

#[test]
fn keys_are_required_may_come_from_the_environment_and_are_never_shown() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, "[source]", &without_keys(&minio), TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("access_key_id");
    minio.put("in/a.csv", csv([1]));
    let site = site.with_env("AWS_ACCESS_KEY_ID", ACCESS_KEY).with_env("AWS_SECRET_ACCESS_KEY", "not-the-secret");
    assert!(!site.try_run(&["run", "--once"]).exits(1).says("secret_access_key").stderr.contains("not-the-secret"));
    let site = site.with_env("AWS_SECRET_ACCESS_KEY", &minio.secret);
    site.once();
    assert_eq!(site.ids(), [1]);
}

#[test]
fn an_instances_role_comes_from_the_metadata_service() {
    let (service, bucket) = (Receiver::start(), Receiver::start());
    service.answer(|request| match &*request.target {
        "/latest/api/token" => Reply::status(200).with_body("pass"),
        "/latest/meta-data/iam/security-credentials/" => Reply::status(200).with_body("role"),
        _ => Reply::ok(
            json!({"AccessKeyId": "ID", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}),
        ),
    });
    bucket.answer(|_| {
        Reply::status(200).with_body("<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
    });
    let site = site().with_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &service.url);
    site.job(&[
        &format!("[source]\ntype = 's3'\nurl = 's3://lake'\nendpoint = '{}'\ncredentials = 'instance'", bucket.url),
        TO_FOLDER,
    ]);
    site.run(&["check"]);
    assert!(service.requests().is_empty());
    site.once();
    let headers = &bucket.requests()[0].headers;
    assert!(headers["authorization"].contains("Credential=ID/") && headers["x-amz-security-token"] == "t");
}
