//! The demo jobs in `config/`, on their sample data.

use std::fs;
use std::path::Path;

use crate::support::*;

#[test]
fn the_demo_jobs_deliver_their_sample_data_once() {
    let site = Site::new();
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let data = site.files(config.join("data"));
    for file in ["orders.toml", "employees.toml", "catalogue.toml", "bids.toml", "prices.toml", "nacha.toml"]
        .map(|name| config.join(name))
        .iter()
        .chain(&data)
    {
        site.put(file.strip_prefix(&config).unwrap(), fs::read(file).unwrap());
    }
    for _ in 0..2 {
        site.once();
        assert_eq!(ids(&site.records("out/orders")), (1001..=1008).collect::<Vec<_>>());
        assert_eq!(ids(&site.records("out/employees")), (1001..=1005).collect::<Vec<_>>());
        assert_eq!(site.records("out/nacha").len(), 7);
        let first_minute = r#"{"ticker":"ACME","minute":"2026-03-02T10:00:00Z","bids":2,"average":10.5}"#;
        assert_eq!((site.text("out/bids").lines().next(), site.records("out/bids").len()), (Some(first_minute), 4));
        let prices = site.text("out/prices");
        let tuesday = [
            r#"{"sku":"SKU-0142","name":"Waders, tall","price":"79.00","change":"changed"}"#,
            r#"{"sku":"SKU-0200","name":"Tide table","price":"4.50","change":"added"}"#,
            r#"{"sku":"SKU-0107","change":"deleted","_deleted":true}"#,
        ];
        assert_eq!(prices.lines().skip(3).collect::<Vec<_>>(), tuesday);
        assert_eq!(site.text("out/catalogue").lines().nth(2), Some("SKU-0142,\"Waders, tall\",14"));
    }
}
