//! aiosmtpd, which keeps each mail as Python reads it. See `smtp.py`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::util::random_password;
use super::{Certificate, Server};

pub struct Smtp {
    pub url: String,
    pub password: String,
    pub server: Server,
}

impl Smtp {
    /// Without TLS or a sign-in.
    pub fn start() -> Self {
        Self::start_with("none")
    }

    /// `security` is `none`, `starttls` or `tls`.
    pub fn start_with(security: &str) -> Self {
        let password = random_password();
        let server = Server::launch(|dir, port| {
            Certificate::create(dir);
            for (name, content) in [("smtp.py", include_str!("smtp.py")), ("refusals", ""), ("mails.jsonl", "")] {
                fs::write(dir.join(name), content).unwrap();
            }
            // Debian's own, which has the package. A virtual environment may be first on `PATH`.
            let mut python = Command::new("/usr/bin/python3");
            python.args(["smtp.py", &port.to_string(), security, &password]);
            python
        });
        let scheme = if security == "tls" { "smtps" } else { "smtp" };
        Self { url: format!("{scheme}://127.0.0.1:{}", server.port), password, server }
    }

    /// A sink's keys, without TLS or a sign-in.
    pub fn keys(&self) -> String {
        format!("type = 'mail'\nurl = {:?}\nfrom = 'Poller <poller@example.com>'\nto = ['ops@example.com']\n", self.url)
    }

    /// The keys that add those.
    pub fn sign_in_keys(&self) -> String {
        format!("password = {:?}\nca_file = {:?}\n", self.password, Certificate::within(&self.server.dir).ca_file)
    }

    /// Each answers one of the next mails.
    pub fn answer(&self, replies: &[&str]) {
        fs::write(self.server.dir.join("refusals"), replies.join("\n")).unwrap();
    }

    /// Those that it has taken, each as `{user, to, headers, text, files}`.
    pub fn mails(&self) -> Vec<Value> {
        let lines = fs::read_to_string(self.server.dir.join("mails.jsonl")).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The name and content of each attachment, of each mail.
    pub fn files(&self) -> Vec<Vec<(String, Vec<u8>)>> {
        self.mails().into_iter().map(|mut mail| serde_json::from_value(mail["files"].take()).unwrap()).collect()
    }
}
