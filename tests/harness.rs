//! The test servers themselves, against clients that are not tidepoll's.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_session_holds_its_transaction_open() {
    for database in [Database::postgres(), Database::mariadb(), Database::mysql()] {
        database.sql("create table t (id int, note text)");
        let mut session = database.session();
        session.sql("begin; insert into t values (1, null)");
        assert_eq!(database.value("select count(*) from t"), "0");
        session.sql("commit");

        let mut reader = Session::open(&database.reader_url).unwrap();
        assert_eq!(reader.sql("select * from t"), [["1", "NULL"]]);
        assert!(reader.try_sql("delete from t").is_err());
        assert!(Session::open(&database.guarded_url).is_err());
    }
}

#[test]
fn a_database_keeps_its_rows_through_a_restart() {
    let mut postgres = Postgres::start();
    let database = postgres.database();
    database.sql("create table t as select 7 as id");
    postgres.server.stop();
    assert!(Session::open(&database.url).is_err());
    postgres.server.start();
    assert_eq!(database.value("select id from t"), "7");
}

#[test]
fn every_file_server_lets_curl_in_with_its_credentials() {
    let servers = [
        FileServer::openssh,
        FileServer::openssh_password,
        FileServer::openssh_keyboard_interactive,
        FileServer::proftpd_sftp,
        FileServer::vsftpd,
        FileServer::vsftpd_tls,
        FileServer::vsftpd_implicit_tls,
        FileServer::proftpd,
        FileServer::proftpd_tls,
    ];
    let mut failures = Vec::new();
    for (index, start) in servers.into_iter().enumerate() {
        let mut remote = start();
        remote.put("a.txt", "hello");
        remote.server.restart();
        let fetch = |password: &str| {
            let mut curl = Command::new(program("curl"));
            curl.args(["-sS", "--max-time", "20", "--noproxy", "*", "--user", &format!("{}:{password}", remote.user)]);
            if let Some(ca_file) = &remote.ca_file {
                curl.arg("--ssl-reqd").arg("--cacert").arg(ca_file);
            }
            if let Some(key_file) = &remote.key_file {
                curl.arg("--key").arg(key_file);
            }
            // To curl, `ftps` means implicit TLS, and a path is absolute only after a second slash.
            let scheme = if remote.scheme == "ftps" && !remote.implicit_tls { "ftp" } else { remote.scheme };
            curl.args((scheme == "sftp").then_some("--insecure"));
            let url = format!("{scheme}://127.0.0.1:{}/{}/a.txt", remote.server.port, remote.folder.display());
            curl.arg(url).output().unwrap()
        };
        let fetched = fetch(remote.password.as_deref().unwrap_or(""));
        if fetched.stdout != b"hello" || (remote.password.is_some() && fetch("wrong").status.success()) {
            failures.push(format!("server {index}: {fetched:?}\n{}", remote.server.log()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_proxy_cuts_or_stalls_one_link() {
    let nats = Nats::start();
    let proxy = Proxy::to(nats.server.port);
    let connect = || TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();

    proxy.cut_after(4, Direction::ToClient);
    let mut greeting = String::new();
    connect().read_to_string(&mut greeting).unwrap();
    assert_eq!(greeting, "INFO");

    proxy.stall_at("PING", Direction::ToServer);
    let mut stalled = connect();
    stalled.write_all(b"PING\r\n").unwrap();
    wait_until("the stall", || proxy.strikes() == 2);
    stalled.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    assert!(stalled.read_to_string(&mut greeting).is_err());
    assert!(!greeting.contains("PONG"));
}

#[test]
fn the_receiver_keeps_only_what_it_accepted() {
    let receiver = Receiver::start();
    receiver.answer(|request| Reply::status(if request.json()["id"] == 2 { 422 } else { 200 }));
    for body in [r#"{"id":1}"#, r#"{"id":2}"#, r#"[{"id":3},{"id":"4"}]"#] {
        request("POST", &receiver.url, &[], body).unwrap();
    }
    assert_eq!(ids(&receiver.records()), [1, 3, 4]);
    assert_eq!(receiver.requests().len(), 3);
}

#[test]
fn the_browser_tells_of_errors_and_of_what_a_policy_blocks() {
    let (server, browser) = (Receiver::start(), Browser::start());
    let page = "<meta http-equiv=content-security-policy content=\"style-src 'none'\"><link rel=icon href=data:,>\
                <style>p {}</style><script>missing()</script>";
    server.answer(move |_| Reply::status(200).with_header("content-type", "text/html").with_body(page));
    browser.open(&server.url);
    let mut errors = String::new();
    wait_until("both errors", || {
        errors.extend(browser.errors());
        errors.contains("missing is not defined") && errors.contains("style-src")
    });
    assert_eq!(browser.errors(), [""; 0]);
}
