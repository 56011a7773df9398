//! The example jobs for hosted services, each against a mock that does what that service's documentation says.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{asked, csv_reply, target};
use crate::support::*;

const PAGE: usize = 2;

/// Runs the example with the mock in the place of each of `hosts`.
fn site_of(example: &str, api: &Receiver, hosts: &[&str]) -> Site {
    let text =
        std::fs::read_to_string(format!("{}/config/examples/{example}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let text = hosts
        .iter()
        .fold(text, |text, host| text.replace(&format!("url = \"https://{host}"), &format!("url = \"{}", api.url)));
    assert!(!text.contains("url = \"https:"), "a request would leave this machine");
    let names = text.split("${").skip(1).filter_map(|rest| rest.split('}').next());
    let site = names.fold(Site::new(), |site, name| site.with_env(name, "of-the-mock"));
    site.job(&[&text.replace("[source.export]", "[source.export]\nevery = '10ms'")]);
    site
}

/// Adds a token endpoint, and refuses a request without its token.
fn signed_in(api: &Receiver, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
    api.answer(move |request| match request.headers.get("authorization").map(String::as_str) {
        _ if request.target.ends_with("/token") => {
            Reply::ok(json!({"access_token": "of-the-mock", "token_type": "Bearer"}))
        }
        Some("Bearer of-the-mock") => answer(request),
        _ => Reply::status(401),
    });
}

fn column(site: &Site, field: &str) -> Vec<String> {
    site.records("out").iter().map(|record| record[field].as_str().unwrap().to_owned()).collect()
}

/// Salesforce's records, each an ID and a time, and the results of its queries.
#[derive(Default)]
struct Org {
    rows: Vec<(&'static str, &'static str)>,
    results: Vec<Vec<(&'static str, String)>>,
}

impl Org {
    /// Gives the number of the result.
    fn query(&mut self, soql: &str) -> usize {
        let since = soql.split_once("SystemModstamp >= ").unwrap().1.split(' ').next().unwrap();
        let since =
            chrono::NaiveDateTime::parse_from_str(since, "%Y-%m-%dT%H:%M:%SZ").unwrap().format("%FT%T").to_string();
        let rows = self.rows.iter().map(|(id, time)| (*id, format!("2024-05-01T{time}:00.000+0000")));
        let mut rows: Vec<_> = rows.filter(|(_, time)| *time >= since).collect();
        rows.sort_by(|one, other| one.1.cmp(&other.1));
        self.results.push(rows);
        self.results.len() - 1
    }
}

#[test]
fn salesforce_query() {
    let (api, org) = (Receiver::start(), Arc::new(Mutex::new(Org::default())));
    let shared = Arc::clone(&org);
    signed_in(&api, move |request| {
        let (mut org, (path, query)) = (shared.lock(), target(request));
        let (number, offset) = match path.strip_prefix("/services/data/v63.0/query/").unwrap().split_once('-') {
            Some((number, offset)) => (number.parse().unwrap(), offset.parse().unwrap()),
            None => (org.query(&query["q"]), 0),
        };
        let (rows, next) = (&org.results[number], offset + PAGE);
        let record =
            |(id, time): &(&str, String)| json!({"attributes": {"type": "Account"}, "Id": id, "SystemModstamp": time});
        let records: Value = rows.iter().skip(offset).take(PAGE).map(record).collect();
        let mut page = json!({"done": next >= rows.len(), "totalSize": rows.len(), "records": records});
        if next < rows.len() {
            page["nextRecordsUrl"] = format!("/services/data/v63.0/query/{number}-{next}").into();
        }
        Reply::ok(page)
    });
    let site = site_of("salesforce-query", &api, &["example.my.salesforce.com"]);
    site.once();
    org.lock().rows = vec![("a", "09:00"), ("b", "10:00"), ("c", "10:00"), ("d", "10:01"), ("e", "10:02")];
    site.once();
    org.lock().rows[0].1 = "10:03";
    org.lock().rows.push(("late", "09:59"));
    site.once();
    site.once();
    assert_eq!(column(&site, "Id"), ["a", "b", "c", "d", "e", "late", "a"]);
    assert_eq!(site.watermark("job"), "2024-05-01T09:58:00Z");
}

#[test]
fn salesforce_bulk() {
    let (api, org) = (Receiver::start(), Arc::new(Mutex::new(Org::default())));
    let (shared, visits) = (Arc::clone(&org), Mutex::new(Vec::new()));
    signed_in(&api, move |request| {
        let (mut org, (path, query)) = (shared.lock(), target(request));
        let job = |number: usize, state| json!({"id": number.to_string(), "createdDate": "2024-05-01T10:04:00.000+0000", "state": state});
        let steps: Vec<&str> =
            path.strip_prefix("/services/data/v63.0/jobs/query").unwrap().split('/').skip(1).collect();
        let Some(number) = steps.first().map(|number| number.parse().unwrap()) else {
            assert_eq!((&*request.method, &request.json()["operation"]), ("POST", &json!("query")));
            return Reply::ok(job(org.query(request.json()["query"].as_str().unwrap()), "UploadComplete"));
        };
        let is_first_visit = !visits.lock().contains(&request.target);
        visits.lock().push(request.target.clone());
        if steps.len() == 1 {
            let last = if number == 0 { "Failed" } else { "JobComplete" };
            return Reply::ok(job(number, if is_first_visit { "InProgress" } else { last }));
        }
        let (rows, offset) = (&org.results[number], query.get("locator").map_or(0, |locator| locator.parse().unwrap()));
        if is_first_visit && (number, offset) == (1, 0) {
            return Reply::status(204);
        }
        let lines: Vec<_> =
            rows.iter().skip(offset).take(PAGE).map(|(id, time)| format!("\"{id}\",\"\",\"{time}\"\n")).collect();
        let locator = if offset + PAGE < rows.len() { (offset + PAGE).to_string() } else { "null".into() };
        csv_reply(format!("\"Id\",\"Email\",\"SystemModstamp\"\n{}", lines.concat()))
            .with_header("Sforce-NumberOfRecords", lines.len())
            .with_header("Sforce-Locator", locator)
    });
    let site = site_of("salesforce-bulk", &api, &["example.my.salesforce.com"]);
    org.lock().rows = vec![("a", "09:00"), ("b", "09:30"), ("c", "10:00"), ("d", "10:01"), ("e", "10:02")];
    site.once();
    org.lock().rows[0].1 = "10:03";
    site.once();
    org.lock().rows.clear();
    site.once();
    assert_eq!(column(&site, "Id"), ["a", "b", "c", "d", "e", "a"]);
    assert_eq!(
        (site.watermark("job"), asked(&api, "/services/data/v63.0/jobs/query")),
        ("2024-05-01T09:59:00Z".into(), 4)
    );
}

#[test]
fn stripe() {
    let event =
        |id: &str, created: i64| json!({"id": id, "object": "event", "created": created, "pending_webhooks": 1});
    let (api, events) = (Receiver::start(), Arc::new(Mutex::new(Vec::<Value>::new())));
    let shared = Arc::clone(&events);
    signed_in(&api, move |request| {
        let (mut events, (_, query)) = (shared.lock().clone(), target(request));
        events.sort_by_key(|event| std::cmp::Reverse(event["created"].as_i64()));
        events.retain(|event| event["created"].as_i64().unwrap() >= query["created[gte]"].parse::<i64>().unwrap());
        let after = query.get("starting_after").map(|id| events.iter().position(|event| event["id"] == **id).unwrap());
        let rest = &events[after.map_or(0, |at| at + 1)..];
        let data = &rest[..rest.len().min(PAGE)];
        Reply::ok(json!({"object": "list", "url": "/v1/events", "has_more": rest.len() > PAGE, "data": data}))
    });
    let site = site_of("stripe", &api, &["api.stripe.com"]);
    site.once();
    *events.lock() = vec![event("a", 1000), event("b", 2000), event("c", 5000), event("d", 5000), event("e", 5001)];
    site.once();
    events.lock()[4]["pending_webhooks"] = 0.into();
    events.lock().extend([event("late", 4900), event("f", 5002)]);
    site.once();
    site.once();
    assert_eq!((column(&site, "id").concat(), site.watermark("job")), ("ecdbaflate".into(), "4702".into()));
}

#[test]
fn microsoft_graph() {
    // The changes so far, and the oldest delta token that is still known.
    let (api, log) = (Receiver::start(), Arc::new(Mutex::new((Vec::<Value>::new(), 0))));
    let (shared, url) = (Arc::clone(&log), api.url.clone());
    signed_in(&api, move |request| {
        let ((changes, oldest), (_, query)) = (shared.lock().clone(), target(request));
        let [delta, skip] =
            ["$deltatoken", "$skiptoken"].map(|name| query.get(name).map(|token| token.parse::<usize>().unwrap()));
        assert_eq!(query.contains_key("$select"), delta.or(skip).is_none());
        if delta.is_some_and(|token| token < oldest) {
            return Reply::status(410).with_header("location", format!("{url}/v1.0/users/delta?$deltatoken="));
        }
        let start = delta.or(skip).unwrap_or(0);
        let end = changes.len().min(start + PAGE);
        let (link, token) = if start == end { ("@odata.deltaLink", "delta") } else { ("@odata.nextLink", "skip") };
        Reply::ok(json!({link: format!("{url}/v1.0/users/delta?${token}token={end}"), "value": changes[start..end]}))
    });
    let site = site_of("microsoft-graph", &api, &["graph.microsoft.com", "login.microsoftonline.com"]);
    log.lock().0 = ["a", "b", "c"].map(|id| json!({"id": id, "displayName": "One"})).to_vec();
    site.once();
    site.once();
    log.lock()
        .0
        .extend([json!({"id": "a", "displayName": "Two"}), json!({"id": "b", "@removed": {"reason": "changed"}})]);
    site.once();
    assert_eq!(site.records("out"), log.lock().0);
    log.lock().1 = 6;
    site.try_run(&["run", "--once"]).exits(1).says("blocked").says("--to start");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(column(&site, "id").concat(), "abcababcab");
}
