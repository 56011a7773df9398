//! Listings whose pages end early, overlap or shift.

use super::*;

fn job(site: &Site, api: &Receiver) {
    let source = format!("[source]\ntype = 'http'\nurl = '{}/items'\nrecords = 'items'", api.url);
    site.job(&[DEAD_LETTERS, ONE_TRY, &source, CHANGES, TO_FOLDER]);
}

#[derive(Clone, Copy)]
enum Total {
    Untold,
    InBody(u32),
    InHeader(u32),
}

/// Two pages of ids. The second has the query `next`.
fn serve(api: &Receiver, next: &'static str, pages: [&'static [u32]; 2], total: Total) {
    api.answer(move |request| {
        let is_second = request.target.contains(next);
        let items: Vec<Value> = pages[usize::from(is_second)].iter().map(|id| json!({"id": id, "price": 1})).collect();
        let mut body = json!({"items": items, "next": (!is_second).then(|| format!("/items?{next}"))});
        match total {
            Total::Untold => Reply::ok(body),
            Total::InHeader(total) => Reply::ok(body).with_header("x-total-count", total.to_string()),
            Total::InBody(total) => {
                body["total"] = total.into();
                Reply::ok(body)
            }
        }
    });
}

fn poll(site: &Site) -> String {
    site.once();
    brief(&take(site, "out"))
}

#[test]
fn a_listing_that_has_less_than_its_total_deletes_nothing() {
    for total in [Total::InBody as fn(u32) -> Total, Total::InHeader] {
        let (site, api) = (Site::new(), Receiver::start());
        job(&site, &api);
        serve(&api, "page=2", [&[1, 2], &[3, 4]], total(4));
        assert_eq!(poll(&site), "1=1 2=1 3=1 4=1");
        serve(&api, "page=2", [&[1, 2], &[]], total(4));
        blocked(&site).says("gave 2 records, but says that it has 4");
        serve(&api, "page=2", [&[1, 2], &[2, 3]], total(4));
        blocked(&site).says("gave 3 records, but says that it has 4");
        serve(&api, "page=2", [&[1, 2], &[2, 4]], total(3));
        assert_eq!(poll(&site), "-3");

        serve(&api, "page=2", [&[1, 2], &[]], total(3));
        blocked(&site).says("--to now");
        site.run(&["watermark", "reset", "job", "--to", "now"]);
        assert_eq!(poll(&site), "-4");
    }
}

#[test]
fn a_total_that_has_never_been_right_is_not_believed() {
    let (site, api) = (Site::new(), Receiver::start());
    job(&site, &api);
    serve(&api, "page=2", [&[1, 2], &[3]], Total::InBody(1000));
    poll(&site);
    serve(&api, "page=2", [&[1], &[3]], Total::InBody(1000));
    assert_eq!(poll(&site), "-2");
}

#[test]
fn pages_may_overlap_behind_a_cursor_but_not_by_number_without_a_total() {
    let (site, api) = (Site::new(), Receiver::start());
    job(&site, &api);
    serve(&api, "after=2", [&[1, 2], &[2, 3, 4]], Total::Untold);
    assert_eq!(poll(&site), "1=1 2=1 3=1 4=1");
    serve(&api, "page=2", [&[1, 2], &[2, 4]], Total::Untold);
    blocked(&site).says("gave a record on two pages");
    assert!(site.files("out").is_empty() && site.dead_letters("job").is_empty());
}
