//! Containers as sources and sinks, on Azurite. No test here lets the binary near another address.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const AS_A_CSV: &str = "format = 'csv'\nfile_name = 'a.csv'";

fn keys_with(azurite: &Azurite, prefix: &str, login: &str) -> String {
    azurite
        .keys(prefix)
        .lines()
        .filter(|line| !line.starts_with("access_key"))
        .chain([login])
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn a_file_whose_blocks_were_dropped_is_written_again_and_a_marker_follows_each_version() {
    let (site, azurite) = (Site::new(), Azurite::start());
    site.job(&[
        FROM_FOLDER,
        "[[sink]]",
        &azurite.keys(""),
        AS_A_CSV,
        "if_exists = 'replace'\ndone_file = '{name}.done'",
    ]);
    for (id, is_taken) in [(1, false), (2, false), (3, true)] {
        site.put(format!("in/{id}.csv"), format!("id\n{id}\n"));
        site.once_killed_at("after-intent");
        if is_taken {
            azurite.remove("a.csv");
        }
        site.once();
        assert_eq!(
            (azurite.names(), azurite.text()),
            (vec!["a.csv".into(), "a.csv.done".into()], format!("id\n{id}\n"))
        );
    }
}

#[test]
fn a_name_that_another_writer_takes_meanwhile_loses_no_record() {
    let (site, azurite) = (Site::new(), Azurite::start());
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", "[[sink]]", &azurite.keys(""), AS_A_CSV]);
    site.put("in/a.csv", "id\n1\n");
    site.once_killed_at("after-intent");
    azurite.put("a.csv", "theirs");
    site.try_run(&["run", "--once"]);
    assert_eq!(azurite.get("a.csv"), b"theirs");
    azurite.remove("a.csv");
    site.once();
    assert_eq!(azurite.text(), "id\n1\n");
}

#[test]
fn a_file_whose_blocks_are_dropped_after_an_earlier_one_has_landed_is_delivered_once() {
    let (site, azurite, relay) = (Site::new(), Arc::new(Azurite::start()), Receiver::start());
    let address = azurite.endpoint.rsplit_once('/').unwrap().0.to_owned();
    let keys = azurite.keys("").replace(&address, &relay.url);
    let (behind, is_first) = (Arc::downgrade(&azurite), AtomicBool::new(true));
    relay.answer(move |asked| {
        let is_commit = asked.method == "PUT" && asked.target.contains("b.jsonl?comp=blocklist");
        if let Some(azurite) = behind.upgrade().filter(|_| is_commit && is_first.swap(false, Relaxed)) {
            azurite.request("PUT", "/b.jsonl?comp=blocklist&", &[], b"<BlockList></BlockList>").unwrap();
            azurite.remove("b.jsonl");
        }
        let headers: Vec<(&str, &str)> = asked.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let mut reply = request(&asked.method, &format!("{address}{}", asked.target), &headers, &asked.body).unwrap();
        reply.headers.remove("transfer-encoding");
        reply
    });
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", "[[sink]]", &keys, "file_name = '{stem}.jsonl'"]);
    site.put("in/a.csv", csv([1]));
    site.put("in/b.csv", csv([2]));
    site.try_run(&["run", "--once"]).exits(1).says("tried again");
    assert_eq!(azurite.names(), ["a.jsonl"]);
    azurite.remove("a.jsonl");
    site.once();
    assert_eq!(ids(&json_lines(&azurite.text())), [2]);
    assert!(site.files("in").is_empty());
}

#[test]
fn large_and_empty_files_go_there_and_back_under_a_signature_and_a_move_keeps_metadata() {
    let (site, azurite, bytes) = (Site::new(), Azurite::start(), noise((16 << 20) + 5));
    let keys = keys_with(&azurite, "copies", &format!("sas_token = '?{}'", azurite.sas_token));
    site.put("in/large é.bin", &bytes);
    site.put("in/empty.bin", "");
    site.job(&[FROM_FOLDER, "format = 'raw'", "[[sink]]", &keys]);
    site.once();
    azurite.put_with("copies/tagged", "x-ms-meta-owner: finance", "1");
    azurite.put_with("copies/folder", "x-ms-meta-hdi_isfolder: true", "");
    site.named_job("back", &["[source]", &keys, "format = 'raw'\nafter = 'move'\nmove_to = '../done'", TO_FOLDER]);
    site.once();
    assert!(
        std::fs::read(site.dir.join("out/large é.bin")).unwrap() == bytes && azurite.get("done/large é.bin") == bytes
    );
    assert_eq!(azurite.names(), ["copies/folder", "done/empty.bin", "done/large é.bin", "done/tagged"]);
    assert!(site.files("out").len() == 3 && azurite.get("done/empty.bin").is_empty());
    let listing =
        azurite.request("GET", "?restype=container&comp=list&include=metadata&prefix=done&", &[], b"").unwrap();
    assert!(String::from_utf8(listing).unwrap().contains("finance"));
}

#[test]
fn a_login_is_required_and_never_shown_and_a_missing_container_is_named() {
    let (site, azurite) = (Site::new(), Azurite::start());
    let run = |keys: &str| {
        site.job(&[ONE_TRY, "[source]", keys, TO_FOLDER]);
        site.try_run(&["run", "--once"])
    };
    for (login, status, advice) in [
        ("", 2, "either `access_key` or `sas_token`"),
        ("access_key = 'AccountKey=aHVudGVyMg==;'", 2, "not base64"),
        ("sas_token = 'aHVudGVyMg'", 2, "no `sig`"),
        ("access_key = 'aHVudGVyMg=='", 1, "check `account`"),
        ("sas_token = 'sv=2019-12-12&sig=aHVudGVyMg'", 1, "check `account`"),
    ] {
        assert!(!run(&keys_with(&azurite, "in", login)).exits(status).says(advice).stderr.contains("aHVudGVyMg"));
    }
    site.named_job("other", &[ONE_TRY, "[source]", &azurite.keys("in").replace("//lake", "//pond"), TO_FOLDER]);
    site.try_run(&["run", "--once", "other"]).exits(1).says("create the container");
}

#[test]
fn a_managed_identity_comes_from_the_metadata_service_and_a_listing_goes_on_past_an_empty_page() {
    let (service, container) = (Receiver::start(), Receiver::start());
    service.answer(|_| Reply::ok(json!({"access_token": "the-token", "expires_on": "32503680000"})));
    container.answer(|request| {
        let marker = if request.target.contains("marker=more") { "" } else { "more" };
        Reply::status(200).with_body(format!(
            "\u{feff}<EnumerationResults><Blobs/><NextMarker>{marker}</NextMarker></EnumerationResults>"
        ))
    });
    let site = Site::new().with_env("IDENTITY_ENDPOINT", &service.url);
    let keys = "[source]\ntype = 'azure'\nurl = 'az://lake'\naccount = 'a'\ncredentials = 'instance'";
    site.job(&[keys, &format!("endpoint = '{}'", container.url), TO_FOLDER]);
    site.run(&["check"]);
    assert!(service.requests().is_empty());
    site.once();
    let asked = container.requests();
    assert!(asked.iter().all(|request| request.headers["authorization"] == "Bearer the-token"));
    assert!(asked.iter().any(|request| request.target.contains("marker=more")));
}
