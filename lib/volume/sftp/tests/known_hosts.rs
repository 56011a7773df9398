use super::*;

const KEY: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x01k";

fn verdict(lines: &str, host: &str) -> Result<()> {
    let mut keys = KnownKeys::default();
    keys.add(&lines.replace("KEY", &format!("ssh-ed25519 {}", BASE64_STANDARD.encode(KEY))), host);
    keys.verify(KEY, host, "known_hosts")
}

#[test]
fn lists_wildcards_and_ports_name_a_host() {
    for (lines, host) in [
        ("other,Files.Example KEY a comment", "files.example"),
        ("*.example,!bad.example KEY", "files.example"),
        ("[10.0.0.?]:2222 KEY", "[10.0.0.7]:2222"),
        ("\u{feff}files.example KEY\r\n", "files.example"),
        ("junk\nfiles.example ssh-rsa %%%\n|1|x|y KEY\n\nfiles.example KEY", "files.example"),
    ] {
        assert!(verdict(lines, host).is_ok(), "{lines}");
    }
}

#[test]
fn a_key_for_anything_else_is_unknown() {
    for lines in
        ["*.example,!files.example KEY", "[files.example]:23 KEY", "#files.example KEY", "@cert-authority * KEY"]
    {
        assert!(verdict(lines, "files.example").unwrap_err().message().contains("is not known"), "{lines}");
    }
}

#[test]
fn a_revoked_key_is_refused_even_if_it_is_listed() {
    assert!(verdict("host KEY\n@revoked * KEY", "host").unwrap_err().message().contains("@revoked"));
}
