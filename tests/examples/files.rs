//! The examples that start from files.

use std::fs;
use std::io::Read;

use serde_json::json;

use super::{Example, SECRET, names, poll_twice, rows};
use crate::decoded_files::Keyring;
use crate::support::*;

#[test]
fn a_partners_csv_goes_from_sftp_into_a_table_whole_or_not_at_all() {
    let (server, shop) = (FileServer::openssh_password(), Database::postgres());
    let site = Example::of("sftp-to-postgres").at("source", &server.keys()).at_url("sink", &shop.url).site();
    server.put("orders-1.csv", "OrderNo,Amount,Date\n1,\"1,250.50\",02/03/2026\n");
    poll_twice(&site);
    server.put("orders-2.csv", "OrderNo,Amount,Date\n2,5,03/03/2026\n3,many,03/03/2026\n");
    site.try_run(&["run", "--once"]).exits(1).says("orders-2.csv, line 3");
    assert_eq!(rows(&shop, "select id, amount, ordered_on from partner_orders"), ["1|1250.50|2026-03-02"]);
    assert_eq!(names(&site, server.folder.join("done")), ["orders-1.csv"]);
}

#[test]
fn a_partners_csv_goes_from_sftp_into_a_folder() {
    let server = FileServer::openssh();
    let site = Example::of("sftp").at("source", &server.keys()).site();
    server.put("march.csv", csv(1..=2));
    server.put("notes.txt", "not for the job");
    poll_twice(&site);
    assert_eq!((site.ids(), names(&site, "out/partner")), (vec![1, 2], vec!["march.jsonl".to_owned()]));
    assert_eq!(names(&site, server.folder.join("done")), ["march.csv"]);
}

#[test]
fn prices_are_upserted_and_a_refused_row_is_kept() {
    let shop = Database::postgres();
    shop.sql("create table prices(sku text primary key, price numeric(8,2)); insert into prices values ('A', 1)");
    let site = Example::of("csv-to-postgres").at_url("sink", &shop.url).site();
    site.put("prices/a.csv", "sku,price\nA,2.50\nB,free\nC,4\n");
    poll_twice(&site);
    assert_eq!(rows(&shop, "select * from prices order by sku"), ["A|2.50", "C|4.00"]);
    assert_eq!(site.dead_letters("csv-to-postgres")[0]["record"]["sku"], "B");
}

#[test]
fn each_partner_has_its_own_job() {
    let site = Example::of("partners").site();
    site.put("partners/acme/a.csv", "id,name\n1,a;b\n");
    site.put("partners/globex/a.csv", "id;name\n2;c,d\n");
    poll_twice(&site);
    assert_eq!(site.records("out/acme"), [json!({"id": "1", "name": "a;b", "partner": "acme"})]);
    assert_eq!(site.records("out/globex"), [json!({"id": "2", "name": "c,d", "partner": "globex"})]);
}

#[test]
fn xml_becomes_a_row_for_each_item() {
    let site = Example::of("xml-to-csv").site();
    let item = |sku: &str| format!("<item><sku>{sku}</sku><quantity>2</quantity></item>");
    let order = |id: u8, items: String| format!("<order id='{id}'><customer>Ada</customer>{items}</order>");
    site.put("in/a.xml", format!("<orders>{}{}</orders>", order(1, item("A") + &item("B")), order(2, item("C"))));
    poll_twice(&site);
    assert_eq!(site.text("out/a.csv"), "order,customer,sku,quantity\n1,Ada,A,2\n1,Ada,B,2\n2,Ada,C,2\n");
}

#[test]
fn a_growing_log_is_uploaded_in_compressed_parts() {
    let server = FileServer::openssh();
    let site = Example::of("folder-to-sftp").at("sink", &server.keys()).site();
    for log in ["{\"id\":1}\n", "{\"id\":1}\n{\"id\":2}\n"] {
        site.put("logs/app.jsonl", log);
        site.once();
    }
    let mut parts = Vec::new();
    for file in site.files(&server.folder) {
        let mut text = String::new();
        flate2::read::GzDecoder::new(fs::File::open(file).unwrap()).read_to_string(&mut text).unwrap();
        parts.push(ids(&json_lines(&text)));
    }
    assert_eq!(parts, [[1], [2]]);
}

#[test]
fn only_scans_with_a_marker_are_taken_from_ftps() {
    let server = FileServer::vsftpd_tls();
    let site = Example::of("ftps").at("source", &server.keys()).site();
    server.put("a.pdf", noise(5000));
    server.put("a.pdf.done", "");
    server.put("b.pdf", "still being written");
    poll_twice(&site);
    assert_eq!(fs::read(site.dir.join("out/scans/a.pdf")).unwrap(), noise(5000));
    assert_eq!([names(&site, "out"), names(&site, &server.folder)], [["a.pdf"], ["b.pdf"]]);
}

#[test]
fn objects_are_copied_from_s3_to_azure() {
    let (s3, azure) = (Minio::start(), Azurite::start());
    let site = Example::of("s3-to-azure").at("source", &s3.keys("invoices")).at("sink", &azure.keys("invoices")).site();
    s3.put("invoices/7.pdf", noise(5000));
    poll_twice(&site);
    assert_eq!(azure.names(), ["invoices/7.pdf"]);
    assert_eq!(azure.get("invoices/7.pdf"), noise(5000));
}

#[test]
fn a_signed_statement_is_loaded_and_an_unsigned_one_is_not() {
    let (server, finance, home) = (FileServer::openssh(), Database::postgres(), tempfile::tempdir().unwrap());
    let keyring = Keyring(home.path().to_owned());
    for owner in ["us", "bank"] {
        keyring.gpg(&format!("--quick-generate-key {owner}@example.com future-default default never"), "");
    }
    fs::write(home.path().join("bank.gpg"), keyring.gpg("--export bank@example.com", "")).unwrap();
    finance.sql("create table statement_lines(id int, name text)");
    let site = Example::of("bank-drop").at("source", &server.keys()).at_url("sink", &finance.url).site();
    let site = site.with_env("GNUPGHOME", home.path().to_str().unwrap());
    server.put("statement_1.csv.pgp", keyring.gpg("--sign -u bank@example.com --encrypt -r us@example.com", &csv([1])));
    poll_twice(&site);
    server.put("statement_2.csv.pgp", keyring.gpg("--encrypt -r us@example.com", &csv([2])));
    site.try_run(&["run", "--once"]).exits(1).says("statement_2.csv.pgp");
    assert_eq!(rows(&finance, "select * from statement_lines"), ["1|name 1"]);
    assert_eq!(names(&site, server.folder.join("fetched")), ["statement_1.csv.pgp"]);
}

#[test]
fn approved_payments_become_a_numbered_file() {
    let site = Example::of("payment-file").site();
    site.put("payments/approved/a.csv", "iban,name,amount\nDE021203,Ada,10.50\n");
    poll_twice(&site);
    assert_eq!(names(&site, "payments/to-bank"), ["PAY000001.ctl", "PAY000001.txt"]);
    let file = site.text("payments/to-bank/PAY000001.txt");
    assert_eq!(file.lines().nth(1).unwrap(), format!("D{:34}{:30}{:015}", "DE021203", "ADA", 1050));
}

#[test]
fn only_the_changes_of_a_price_list_are_passed_on() {
    let site = Example::of("price-changes").site();
    site.put("in/prices_1.csv", "sku,price\nA,1\nB,2\nC,3\n");
    site.once();
    site.put("in/prices_2.csv", "sku,price\nA,1\nB,5\nD,4\n");
    poll_twice(&site);
    let changes = [
        json!({"sku": "B", "price": "5", "change": "changed"}),
        json!({"sku": "D", "price": "4", "change": "added"}),
        json!({"sku": "C", "change": "deleted", "_deleted": true}),
    ];
    assert_eq!(site.records("out")[3..], changes);
}

#[test]
fn rejects_go_into_a_file_for_the_sender() {
    let site = Example::of("rejects").site();
    site.put("in/a.csv", "id,mail,amount\n1,a@example.com,5\n2,nobody,5\n3,c@example.com,5\n");
    poll_twice(&site);
    assert_eq!(site.ids(), [1, 3]);
    assert_eq!(site.text("rejects/a.rejects.csv"), "line,error\n3,the mail address has no @\n");
}

#[test]
fn orders_are_routed_by_their_customers_country() {
    let crm = Database::postgres();
    crm.sql("create table customers(id int primary key, name text, country text)");
    crm.sql("insert into customers values (7, 'Ada', 'DE'), (8, 'Ben', 'FR')");
    let site = Example::of("route-by-country").at_url("transform", &crm.reader_url).site();
    site.put("in/a.csv", "id,customer_id\n1,7\n2,8\n3,9\n");
    poll_twice(&site);
    let german = json!({"id": "1", "customer_id": "7", "customer": {"name": "Ada", "country": "DE"}});
    assert_eq!((site.records("out/germany"), ids(&site.records("out/rest"))), (vec![german], vec![2, 3]));
}

#[test]
fn an_hours_total_is_written_once_the_hour_has_closed() {
    let site = Example::of("totals-per-hour").site();
    site.put("in/a.csv", "shop,amount,at\nA,1.25,2026-03-02T10:00:00Z\nA,9,2026-03-02T11:01:00Z\n");
    site.once();
    assert_eq!(site.text("out"), "");
    site.put("in/b.csv", "shop,amount,at\nA,2.50,2026-03-02T10:59:00Z\nA,9,2026-03-02T11:06:00Z\n");
    poll_twice(&site);
    let hour = json!({"shop": "A", "starts_at": "2026-03-02T10:00:00Z", "sales": 2, "total": 3.75});
    assert_eq!(site.records("out"), [hour]);
}

#[test]
fn an_order_without_a_payment_is_listed() {
    let site = Example::of("unpaid-orders").site();
    let orders = "id,customer,at\n1,Ada,2026-03-02T10:00:00Z\n2,Ben,2026-03-02T10:05:00Z\n3,Cy,2026-03-02T12:00:00Z\n";
    site.put("in/orders/a.csv", orders);
    site.put("in/payments/a.csv", "order_id,at\n1,2026-03-02T10:20:00Z\n3,2026-03-02T12:10:00Z\n");
    poll_twice(&site);
    assert_eq!(site.ids(), [2]);
}

#[test]
fn rows_are_posted_to_an_api_together() {
    let api = Receiver::start();
    let site = Example::of("csv-to-api").at_api("sink", &api).site();
    site.put("in/a.csv", "id,first_name,last_name,mail\n1,Ada,King,ADA@example.com\n2,Ben,Ray,b@example.com\n");
    poll_twice(&site);
    let requests = api.requests();
    assert_eq!((requests.len(), &requests[0].headers["authorization"]), (1, &format!("Bearer {SECRET}")));
    assert_eq!(ids(&api.records()), [1, 2]);
    assert_eq!(api.records()[0], json!({"id": "1", "name": "Ada King", "mail": "ada@example.com"}));
    assert_eq!(names(&site, "done"), ["a.csv"]);
}

#[test]
fn a_chat_hears_of_a_block_and_of_its_end() {
    let chat = Receiver::start();
    let site = Example::of("alert").at_api("alert", &chat).site();
    site.put("in/a.csv", "id,name\n1,a,b\n");
    site.try_run(&["run", "--once"]).exits(1);
    site.put("in/a.csv", csv([1]));
    poll_twice(&site);
    let told = chat.records();
    let starts: Vec<_> = told.iter().map(|alert| alert["text"].as_str().unwrap().split(':').next().unwrap()).collect();
    assert_eq!((starts, site.ids()), (vec!["alert is blocked", "alert is recovered"], vec![1]));
}
