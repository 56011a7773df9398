use std::path::Path;

use super::*;

fn config(keys: &str) -> HttpSink {
    toml::from_str(&format!("url = 'http://127.0.0.1/a/{{id}}'\n{keys}")).unwrap()
}

fn verdicts<const N: usize>(keys: &str, url_has_field: bool, statuses: [u16; N]) -> [Option<Class>; N] {
    let verdicts = Verdicts::new(&config(keys), url_has_field).unwrap();
    statuses.map(|status| verdicts.of(StatusCode::from_u16(status).unwrap()))
}

#[test]
fn only_the_listed_statuses_blame_the_record() {
    let (bad, outage) = (Some(Class::BadRecord), Some(Class::Outage));
    assert_eq!(verdicts("", false, [204, 302, 401, 404, 422, 429]), [None, outage, outage, outage, bad, outage]);
    assert_eq!(verdicts("", true, [404]), [bad]);
    assert_eq!(verdicts("success_status = ['2xx', 409]", true, [201, 409, 400]), [None, None, bad]);
    assert_eq!(verdicts("bad_record_status = 207", true, [200, 207, 400]), [None, bad, outage]);
    let both = "success_status = ['200-201', 409]\nbad_record_status = '4xx'";
    assert_eq!(verdicts(both, true, [202, 409, 418]), [outage, None, bad]);
}

#[test]
fn senseless_settings_are_refused_by_name() {
    for (keys, key) in [
        ("batch_size = 0", "batch_size"),
        ("batch_size = 2", "batch_size"),
        ("method = 'SEND'", "method"),
        ("rate_limit = 'fast'", "rate_limit"),
        ("success_status = []", "success_status"),
        ("success_status = [99]", "success_status"),
        ("success_status = 409\nbad_record_status = 409", "bad_record_status"),
        ("password = 'secret'", "password"),
        ("headers = { 'a b' = 'c' }", "headers"),
        ("headers = { a = \"b\\nc\" }", "headers.a"),
        ("headers = { Authorization = 'x' }\nauth = { type = 'bearer', token = 'y' }", "headers"),
        ("auth = { type = 'bearer', token = '' }", "auth.token"),
        ("auth = { type = 'oauth2', token_url = 'x', client_id = 'a', client_secret = 'b' }", "auth.token_url"),
    ] {
        let error = build(&config(keys), &Context::in_folder(Path::new("/"))).err().unwrap();
        assert_eq!(error.key(), Some(key), "{keys}");
    }
}
