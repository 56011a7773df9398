//! What needs no server. The volume suite runs on MinIO.

use super::*;

fn url_of(url: &str, endpoint: Option<&str>, file: &str) -> Result<String> {
    let keys = serde_json::json!({ "url": url, "endpoint": endpoint, "region": "eu-west-1" });
    let address = address_of(&serde_json::from_value(keys).unwrap(), "eu-west-1")?;
    Ok(address.url(&address.key(file.as_bytes())?, &[])?.into())
}

#[test]
fn a_key_is_escaped_and_never_leaves_its_bucket() {
    let local = Some("http://127.0.0.1:9/");
    assert_eq!(
        url_of("s3://lake/a b/", local, "é+%?.csv").unwrap(),
        "http://127.0.0.1:9/lake/a%20b/%C3%A9%2B%25%3F.csv"
    );
    assert_eq!(url_of("s3://lake/in", local, "../done/a").unwrap(), "http://127.0.0.1:9/lake/done/a");
    assert!(url_of("s3://lake/in", local, "../../other/a").is_err());
    for url in ["lake/in", "s3://key:secret@lake/in", "s3:///in", "s3://../in", "s3://lake/a//b"] {
        assert_eq!(url_of(url, local, "a").unwrap_err().key(), Some("url"));
    }
}
