use tidepoll_base::error::Class;

use super::*;

fn address(text: &str) -> Result<Address> {
    Address::new(Template::parse("url", text)?)
}

#[test]
fn a_value_stays_inside_its_slot() {
    let address = address("http://u:p@host/items/{id}?q={id}").unwrap();
    let url = address.fill(|_| Ok("../a b?c#d&é".into())).unwrap();
    let value = "..%2Fa%20b%3Fc%23d%26%C3%A9";
    assert_eq!(url.as_str(), format!("http://host/items/{value}?q={value}"));
}

#[test]
fn a_value_that_would_name_another_resource_is_a_bad_record() {
    for value in ["", ".", ".."] {
        let fill = |url| address(url).unwrap().fill(|_| Ok(value.into()));
        assert_eq!(fill("http://host/items/{id}").unwrap_err().class(), Class::BadRecord);
        assert_eq!(fill("http://host/items?id={id}").unwrap().query(), Some(&*format!("id={value}")));
    }
}

#[test]
fn a_slot_cannot_choose_the_host() {
    for url in ["http://{host}/x", "http://a.{b}/x", "http://a:{port}/", "http://{user}@a/", "http://a{b}", "{url}"] {
        assert_eq!(address(url).err().unwrap().key(), Some("url"), "{url}");
    }
}

#[test]
fn what_is_shown_holds_no_secret() {
    let url = Url::parse("https://me:pw@chat.example/v2/services/Xy7Tq9Lm2Pz4Rw8K?key=k").unwrap();
    assert_eq!(shown(&url), "https://chat.example/v2/services/*");
}
