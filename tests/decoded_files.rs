//! `raw` files behind a `decode_command`, and the recipe for PGP in the docs, with GnuPG itself.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const RAW: &str = "format = 'raw'";

#[test]
fn nothing_lands_of_a_raw_file_until_its_command_has_succeeded() {
    for size in [0, 5, 3 << 20] {
        let site = Site::new();
        let job = |verdict: &str| {
            let command = format!("decode_command = ['sh', '-c', 'tr a b; {verdict}']\nafter = 'delete'");
            site.job(&[ONE_TRY, FROM_FOLDER, RAW, &command, TO_FOLDER, "file_name = '{stem}'"]);
        };
        site.put("in/a.pdf.pgp", "a".repeat(size));
        job("echo forged >&2; false");
        site.try_run(&["run", "--once"]).exits(1).says("forged");
        assert_eq!((site.files("in").len(), site.files("out").len()), (1, 0));
        job("echo end");
        site.once_killed_at("after-intent");
        site.once();
        assert_eq!((site.files("in").len(), site.files("out")), (0, vec![site.dir.join("out/a.pdf")]));
        assert!(site.text("out") == "b".repeat(size) + "end\n");
    }
}

#[test]
fn the_limit_and_a_redelivery_go_by_the_decoded_bytes() {
    let (site, command) = (Site::new(), "decode_command = ['gzip', '-d']");
    let job = |limit: &str| {
        let sink = "[[sink]]\ntype = 'command'\ncommand = ['sh', '-c', 'cat >> got']";
        site.job(&[ONE_TRY, &format!("max_record_size = '{limit}'"), FROM_FOLDER, RAW, command, sink]);
    };
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(&[b'x'; 5000]).unwrap();
    site.put("in/a.gz", packed.finish().unwrap());
    job("4KiB");
    site.try_run(&["run", "--once"]).exits(1).says("decodes to 5000 bytes");
    job("8KiB");
    site.once();
    site.run(&["redeliver", "job", "a.gz"]);
    site.once();
    assert_eq!(fs::read(site.dir.join("got")).unwrap(), [b'x'; 10_000]);
}

/// A home for GnuPG, whose agent ends with it.
pub struct Keyring(pub PathBuf);

impl Keyring {
    pub fn gpg(&self, arguments: &str, input: &str) -> Vec<u8> {
        let mut command = Command::new("gpg");
        command
            .env("GNUPGHOME", &self.0)
            .args(["--batch", "--quiet", "--no-permission-warning", "--passphrase="])
            .args(arguments.split(' '));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "gpg {arguments}");
        output.stdout
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        let _ = Command::new("gpgconf").env("GNUPGHOME", &self.0).args(["--kill", "gpg-agent"]).status();
    }
}

#[test]
fn the_recipe_for_pgp_takes_only_what_the_sender_has_signed() {
    let recipe = |text: &'static str| text.lines().find(|line| line.starts_with("decode_command")).unwrap();
    let command = recipe(include_str!("../docs/bank-files.md"));
    assert_eq!(command, recipe(include_str!("../config/examples/bank-drop.toml")));

    let home = tempfile::tempdir().unwrap();
    let keyring = Keyring(home.path().to_owned());
    for owner in ["us", "bank", "other"] {
        keyring.gpg(&format!("--quick-generate-key {owner}@example.com future-default default never"), "");
    }
    fs::write(home.path().join("bank.gpg"), keyring.gpg("--export bank@example.com", "")).unwrap();
    let sent = |signing: &str, id| keyring.gpg(&format!("{signing}--encrypt -r us@example.com"), &csv([id]));
    for format in ["format = 'csv'", RAW] {
        let site = Site::new().with_env("GNUPGHOME", home.path().to_str().unwrap());
        site.job(&["on_error = 'dead-letter'", FROM_FOLDER, format, command, TO_FOLDER]);
        site.put("in/good.pgp", sent("--sign -u bank@example.com ", 7001));
        site.put("in/armoured.pgp", sent("--armor --sign -u bank@example.com ", 7002));
        site.put("in/unsigned.pgp", sent("", 7003));
        site.put("in/other.pgp", sent("--sign -u other@example.com ", 7004));
        site.put("in/plain.pgp", csv([7005]));
        site.once();
        let out = site.text("out");
        assert_eq!(Vec::from_iter((7001..=7005).filter(|id| out.contains(&id.to_string()))), [7001, 7002]);
        assert_eq!(site.dead_letters("job").len(), 3);
    }
}
