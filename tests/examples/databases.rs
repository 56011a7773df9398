//! The examples that start from a table.

use serde_json::json;

use super::{Example, names, poll_twice, rows};
use crate::decoded_files::Keyring;
use crate::support::*;
use crate::{delta, formats};

/// A database whose table `orders` has the rows 1 to 3.
fn shop() -> Database {
    let shop = Database::postgres();
    shop.sql(
        "create table orders(id int primary key, name text, created_at timestamptz default now(), updated_at timestamptz);
         insert into orders(id, name) values (1, 'Jörg'), (2, 'Ben'), (3, 'Cy')",
    );
    shop
}

/// Deletes are found by a comparison, which `trigger` asks for.
fn change_and_compare(site: &Site, shop: &Database, family: &str) {
    shop.sql("update orders set name = 'Bea', updated_at = now() where id = 2; delete from orders where id = 3");
    site.run(&["trigger", family, "--wait"]);
    site.run(&["audit", family]);
}

#[test]
fn new_and_changed_orders_are_posted() {
    let (shop, api) = (shop(), Receiver::start());
    let site = Example::of("postgres-to-http").at_url("source", &shop.reader_url).at_api("sink", &api).site();
    site.once();
    shop.sql("update orders set name = 'Bea', updated_at = now() where id = 2");
    poll_twice(&site);
    assert_eq!((ids(&api.records()), &api.records()[3]["name"]), (vec![1, 2, 3, 2], &json!("Bea")));
}

#[test]
fn a_database_is_mirrored() {
    let (shop, reports) = (shop(), Database::postgres());
    let site = Example::of("mirror").at_url("source", &shop.reader_url).at_url("sink", &reports.url).site();
    site.once();
    change_and_compare(&site, &shop, "mirror");
    assert_eq!(rows(&reports, "select id, name from orders order by id"), ["1|Jörg", "2|Bea"]);
}

#[test]
fn a_database_is_kept_in_delta_tables() {
    let shop = shop();
    let site = Example::of("lake").at_url("source", &shop.reader_url).site();
    site.once();
    change_and_compare(&site, &shop, "lake");
    let found = delta::rows(&site, "lake/orders");
    assert_eq!(Vec::from_iter(found.as_array().unwrap().iter().map(|row| row[1].clone())), ["Jörg", "Bea"]);
}

#[test]
fn events_land_in_s3_as_parquet_by_day() {
    let (shop, s3) = (Database::postgres(), Minio::start());
    shop.sql(
        "create table events(id int primary key, created_at timestamptz);
         insert into events values (1, '2026-03-01 23:59Z'), (2, '2026-03-02 00:01Z')",
    );
    let site = Example::of("table-to-lake").at_url("source", &shop.reader_url).at("sink", &s3.keys("events")).site();
    poll_twice(&site);
    for key in s3.names() {
        site.put(&key, s3.get(&key));
    }
    let script = "import glob, pyarrow.parquet as pq\n\
                  for f in sorted(glob.glob('events/*/*')): print(f.split('/')[1], pq.ParquetFile(f).read()['id'].to_pylist())";
    assert_eq!(formats::python(&site, script), "day=2026-03-01 [1]\nday=2026-03-02 [2]\n");
}

#[test]
fn a_partner_gets_an_encrypted_file_and_its_marker() {
    let (shop, server, home) = (shop(), FileServer::openssh(), tempfile::tempdir().unwrap());
    let keyring = Keyring(home.path().to_owned());
    keyring.gpg("--quick-generate-key edi@partner.example.com future-default default never", "");
    let site = Example::of("partner-export").at_url("source", &shop.reader_url).at("sink", &server.keys()).site();
    let site = site.with_env("GNUPGHOME", home.path().to_str().unwrap());
    site.once();
    let sent = names(&site, &server.folder);
    assert_eq!(sent, [sent[0].clone(), format!("{}.done", sent[0])]);
    let plain = keyring.gpg(&format!("--decrypt {}", server.folder.join(&sent[0]).display()), "");
    let text = encoding_rs::WINDOWS_1252.decode(&plain).0;
    assert!(text.starts_with("id,name,created_at,updated_at\n1,Jörg,") && text.lines().count() == 4, "{text}");
}

#[test]
fn open_invoices_are_mailed_as_a_workbook() {
    let (finance, smtp) = (Database::postgres(), Smtp::start_with("tls"));
    finance.sql(
        "create table invoices(id int primary key, customer text, amount numeric(8,2), paid bool);
         insert into invoices values (1, 'Ada', 10.5, false), (2, 'Ben', 3, true)",
    );
    let example = Example::of("mail-report").at_url("source", &finance.reader_url);
    let site = example.at_url("sink", &smtp.url.replace("://", "://reports@")).at("sink", &smtp.sign_in_keys()).site();
    site.once();
    finance.sql("update invoices set paid = true");
    site.once();
    assert_eq!((smtp.mails().len(), &smtp.mails()[0]["to"]), (1, &json!(["finance@example.com"])));
    site.put("report.xlsx", &smtp.files()[0][0].1);
    let script = "import openpyxl\nprint(list(openpyxl.load_workbook('report.xlsx').active.values))";
    assert_eq!(formats::python(&site, script), "[('id', 'customer', 'amount'), (1, 'Ada', 10.5)]\n");
}

#[test]
fn an_outbox_is_emptied_into_a_queue() {
    let shop = Database::mariadb();
    shop.sql("create table outbox(id int primary key, event text); insert into outbox values (1, 'a'), (2, 'b')");
    let site = Example::of("outbox").at_url("source", &shop.url).site();
    site.named_job("reader", &["[source]\ntype = 'queue'\nqueue = 'events'", TO_FOLDER]);
    poll_twice(&site);
    assert_eq!((site.ids(), shop.value("select count(*) from outbox")), (vec![1, 2], "0".into()));
}

#[test]
fn new_rows_are_published_to_rabbitmq() {
    let (shop, queue) = (Database::postgres(), RabbitMq::shared().queue());
    shop.sql("create table shipments(id int primary key); insert into shipments values (1), (2)");
    let site = Example::of("table-to-rabbitmq").at_url("source", &shop.reader_url).at("sink", &queue.keys()).site();
    poll_twice(&site);
    assert_eq!(queue.drain(), [r#"{"id":1}"#, r#"{"id":2}"#]);
}

/// PostgreSQL stands in for SQL Server, so this shows no more than that the job works through ODBC.
#[test]
fn changed_rows_are_read_through_odbc() {
    let shop = Database::postgres();
    shop.sql(
        "create schema dbo; create table dbo.customers(id int primary key, row_version bigint);
         insert into dbo.customers values (1, 1), (2, 2)",
    );
    let site = Example::of("sql-server").at_url("source", &shop.odbc_url()).site();
    site.once();
    shop.sql("update dbo.customers set row_version = 3 where id = 1");
    poll_twice(&site);
    assert_eq!(site.ids(), [1, 2, 1]);
}
