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

#[test]
fn a_consumer_that_takes_each_object_at_once_gets_none_twice_through_kills() {
    let (site, minio, mut taken) = (site(), Minio::start(), String::new());
    site.job(&[FROM_FOLDER, "[[sink]]", &minio.keys("out"), "done_file = '{name}.done'"]);
    let mut consume = || {
        let names = minio.names();
        for marker in names.iter().filter(|name| name.ends_with(".done")) {
            let file = marker.strip_suffix(".done").unwrap();
            taken += &String::from_utf8(minio.get(file)).unwrap();
            [file, marker].into_iter().for_each(|key| minio.remove(key));
        }
    };
    for (step, first) in COMMIT_STEPS.into_iter().zip((0..).step_by(20_000)) {
        site.put(format!("in/{first}.csv"), csv(first..first + 20_000));
        site.once_killed_at(step);
        consume();
        site.once();
        consume();
        assert!(minio.uploads().is_empty() && minio.names().is_empty(), "{step}");
    }
    assert!(ids(&json_lines(&taken)).into_iter().eq(0..100_000));
}

/// Leaves the uploads whose one part `is_lost` as MinIO does when it is killed while it completes them.
fn lose_parts(minio: &Minio, is_lost: impl Fn(&str) -> bool) {
    let stored = walkdir::WalkDir::new(minio.server.dir.join("data/.minio.sys/multipart"));
    for part in stored.into_iter().flatten().filter(|file| file.file_name() == "part.1") {
        if is_lost(&String::from_utf8_lossy(&std::fs::read(part.path()).unwrap())) {
            std::fs::remove_file(part.path().with_extension("1.meta")).unwrap();
        }
    }
}

/// Runs into the block, and gives the key of the object that its help asks for.
fn voucher(site: &Site, lost: &str) -> String {
    let log = site.try_run(&["run", "--once"]).exits(1).says(&format!("a whole upload of {lost}: ")).stderr;
    log.split("empty object s3://lake/").nth(1).unwrap().split(':').next().unwrap().into()
}

#[test]
fn an_upload_that_lost_a_part_blocks_even_once_it_is_aborted_and_the_help_mends_it() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", "[[sink]]", &minio.keys("")]);
    site.put("in/a.csv", csv(1..=3));
    site.once_killed_at("after-intent");
    lose_parts(&minio, |_| true);
    let key = "job-000000000001.jsonl";
    voucher(&site, key);
    minio.request("DELETE", &format!("/{key}?uploadId={}", minio.uploads()[0]), b"").unwrap();
    let voucher = voucher(&site, key);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    minio.put(&voucher, "");
    site.once();
    assert_eq!(ids(&json_lines(&minio.text())), [1, 2, 3]);
    assert!(site.files("in").is_empty());
}

#[test]
fn each_lost_file_is_named_and_gets_no_marker() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &minio.keys(""), "file_name = '{.k}'\ndone_file = '{name}.done'"]);
    site.put("in/a.csv", "k,fate\na,lost\nb,kept\nc,lost\n");
    site.once_killed_at("after-intent");
    lose_parts(&minio, |text| text.contains("lost"));
    let voucher = voucher(&site, "a, c");
    minio.put(&voucher, "");
    site.once();
    assert_eq!(minio.names(), [&voucher, "b", "b.done"]);
    assert!(minio.uploads().is_empty());
}

#[test]
fn a_file_that_landed_beside_a_lost_one_is_never_called_lost() {
    let (site, minio) = (site(), Minio::start());
    let job = |keys: &str| site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", keys, "name = 'lake'\nfile_name = '{.k}'"]);
    job(&minio.keys(""));
    site.put("in/a.csv", "k,fate\na,lost\nb,kept\n");
    site.once_killed_at("after-intent");
    lose_parts(&minio, |text| text.contains("lost"));
    let first = voucher(&site, "a");
    minio.remove("b");
    // Under another endpoint, as after a day, being gone does not show that an upload has landed.
    job(&minio.keys("").replace("127.0.0.1", "localhost"));
    assert_eq!(voucher(&site, "a"), first);
}

#[test]
fn a_marker_that_a_person_makes_for_a_lost_file_stays() {
    let (site, minio) = (site(), Minio::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &minio.keys(""), "file_name = 'a'\ndone_file = '{name}.done'"]);
    site.put("in/a.csv", csv(1..=3));
    site.once_killed_at("after-intent");
    lose_parts(&minio, |text| text.contains("id"));
    let voucher = voucher(&site, "a");
    [&voucher, "a.done"].into_iter().for_each(|key| minio.put(key, ""));
    site.once();
    assert_eq!(minio.names(), [&voucher, "a.done"]);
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
