//! One conformance suite for every kind of volume, on real servers, and what only logins and links add.

mod bucket;
pub mod quirks;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_config::keys::{self, Keys, With};
pub use tidepoll_servers::noise;
use tidepoll_servers::{Direction, FileServer, Proxy, Scratch, program, put};
use tidepoll_volume::settings::VolumeSettings;
use tidepoll_volume::*;

use crate::connector::files::settings::FileSink;

/// Splits the lines of a `[source]` or `[[sink]]` into the keys of their volume and the rest.
pub fn parse_keys<T: Keys>(keys: &str) -> (Box<dyn VolumeSettings>, T) {
    try_parse(keys).unwrap()
}

fn try_parse<T: Keys>(keys: &str) -> Result<(Box<dyn VolumeSettings>, T)> {
    fn read<V: VolumeSettings + Keys, T: Keys>(keys: &str) -> Result<(Box<dyn VolumeSettings>, T)> {
        let With(place, own) = keys::from_text::<With<V, T>>(keys)?;
        Ok((Box::new(place), own))
    }
    let mut table: toml::Table = keys.parse().unwrap();
    let (kind, keys) = (table.remove("type").unwrap(), table.to_string());
    match kind.as_str().unwrap() {
        "file" => read::<LocalKeys, T>(&keys),
        "sftp" => read::<SftpKeys, T>(&keys),
        "ftp" => read::<FtpKeys, T>(&keys),
        "azure" => read::<AzureKeys, T>(&keys),
        _ => read::<S3Keys, T>(&keys),
    }
}

fn try_open(keys: &str, timeout: Option<Duration>) -> Result<Arc<dyn Volume>> {
    try_parse::<FileSink>(keys)?.0.open(&Context { timeout, ..Context::in_folder(Path::new("/")) })
}

fn volume(keys: &str) -> Arc<dyn Volume> {
    try_open(keys, None).unwrap()
}

struct All;

impl Filter for All {
    fn enters(&self, folder: &[u8]) -> bool {
        folder != b"closed"
    }

    fn wants(&self, file: &[u8]) -> bool {
        file != b"unwanted"
    }

    fn wants_hidden(&self) -> bool {
        true
    }
}

type Files = BTreeMap<Vec<u8>, Meta>;

fn list(volume: &dyn Volume) -> Result<(Files, Vec<String>)> {
    let (mut files, mut gaps) = (BTreeMap::new(), Vec::new());
    volume.list(&All, &mut |found| {
        match found {
            Found::File(path, meta) => assert!(files.insert(path.to_vec(), meta).is_none()),
            Found::Gap(gap) => gaps.push(gap),
            Found::LinkedFolder(link) => gaps.push(format!("{:?} is a link to a folder", path::text(link))),
        }
        Ok(())
    })?;
    Ok((files, gaps))
}

fn download(volume: &dyn Volume, path: &[u8], range: Range<u64>) -> Result<Vec<u8>> {
    let (mut download, mut bytes) = (volume.read(path, range.clone())?.expect("the file is there"), Vec::new());
    download.read_to_end(&mut bytes)?;
    assert_eq!(download.finish()?.unwrap().stamp.size, range.end);
    Ok(bytes)
}

fn upload(volume: &dyn Volume, path: &[u8], offset: u64, bytes: &[u8]) -> Result<()> {
    let mut upload = volume.write(path, offset)?;
    upload.write_all(bytes)?;
    upload.finish()
}

fn conforms(keys: &str, folder: &Path) {
    let volume = &*volume(keys);
    lists_what_is_there(volume, folder);
    moves_bytes_unchanged(volume, folder);
    renames_and_removes(volume, folder);

    fs::remove_dir_all(folder).unwrap();
    assert_eq!(volume.identity().unwrap(), None);
    assert!(list(volume).unwrap_err().message().contains("does not exist"));
    volume.make_folder(b"").unwrap();
    assert_eq!(list(volume).unwrap(), Default::default());
}

fn lists_what_is_there(volume: &dyn Volume, folder: &Path) {
    let names: [&[u8]; 7] =
        [b".hidden", b"-l", b"[a]*;b.csv", b"caf\xe9.csv", "day 1/März 2026.csv".as_bytes(), b"old", b"x/y/z"];
    for name in names.into_iter().chain([&b"unwanted"[..], b"closed/a"]) {
        put(folder.join(OsStr::from_bytes(name)), name);
    }
    let leap_day = 1_709_197_201;
    fs::File::open(folder.join("old")).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(leap_day)).unwrap();
    symlink("old", folder.join("link")).unwrap();
    symlink(".", folder.join("loop")).unwrap();
    symlink("nowhere", folder.join("dangling")).unwrap();

    let (mut files, gaps) = list(volume).unwrap();
    assert!(gaps.len() == 1 && gaps[0].contains("\"loop\" is a link to a folder"), "{gaps:?}");
    for (path, meta) in &files {
        assert_eq!(volume.stat(path).unwrap(), Some(*meta), "{}", path::text(path));
    }
    assert_eq!(files.remove(&b"link"[..]).unwrap().stamp, files[&b"old"[..]].stamp);
    assert_eq!(files[&b"old"[..]].stamp.modified_ns, Some(leap_day as i64 * SECOND_NS));
    assert_eq!(files.len(), names.len(), "{files:?}");
    for name in names {
        assert_eq!(download(volume, name, 0..files[name].stamp.size).unwrap(), name);
    }
    for absent in [&b"missing"[..], b"missing/a", b"x", b"dangling"] {
        assert_eq!(volume.stat(absent).unwrap(), None, "{}", path::text(absent));
    }
    assert!(volume.read(b"missing", 0..1).unwrap().is_none());
}

fn moves_bytes_unchanged(volume: &dyn Volume, folder: &Path) {
    let bytes = noise(700_000);
    upload(volume, b"big", 0, &bytes[..400_000]).unwrap();
    upload(volume, b"big", 300_000, &bytes[300_000..]).unwrap();
    assert!(fs::read(folder.join("big")).unwrap() == bytes);
    reads_from_any_offset(volume, &bytes);
    // More uploads in a row than a TLS session has tickets.
    for length in (0..12).rev() {
        upload(volume, b"big", 0, &bytes[..length]).unwrap();
        assert_eq!(fs::read(folder.join("big")).unwrap(), bytes[..length]);
    }
    assert_eq!(download(volume, b"big", 0..0).unwrap(), b"");
}

fn reads_from_any_offset(volume: &dyn Volume, bytes: &[u8]) {
    for offset in [0, 123_457, 700_000] {
        assert!(download(volume, b"big", offset..700_000).unwrap() == bytes[offset as usize..]);
    }
    assert!(volume.read_range(b"big", 5..4101).unwrap().unwrap() == bytes[5..4101]);
    assert!(volume.read_range(b"big", 699_000..800_000).unwrap().unwrap() == bytes[699_000..]);
    // A download that is given up must not confuse the next request.
    volume.read(b"big", 0..700_000).unwrap().unwrap().read_exact(&mut [0; 10]).unwrap();
}

/// `make` gives a file its name as content.
fn renames_without_loss(volume: &dyn Volume, make: &dyn Fn(&str), read: &dyn Fn(&str) -> Vec<u8>) {
    let text = |name: &str| String::from_utf8(read(name)).unwrap();
    ["a", "b", "c"].into_iter().for_each(make);
    (0..2).for_each(|_| volume.make_folder(b"new/er").unwrap());
    assert_eq!(volume.rename(b"a", b"new/er/a", false).unwrap(), Renamed::Done);
    volume.sync_folder(b"new/er").unwrap();
    assert_eq!(volume.rename(b"b", b"new/er/a", false).unwrap(), Renamed::Taken);
    for replace in [false, true] {
        assert_eq!(volume.rename(b"a", b"new/er/a", replace).unwrap(), Renamed::Gone);
    }
    assert_eq!(text("new/er/a"), "a");
    assert_eq!(volume.rename(b"b", b"new/er/a", true).unwrap(), Renamed::Done);
    assert_eq!(rename_numbered(volume, b"c", b"new/er/a", 1).unwrap(), Some(1));
    assert_eq!([text("new/er/a"), text("new/er/a-1")], ["b", "c"]);
    (0..2).for_each(|_| volume.remove(b"new/er/a").unwrap());
}

fn renames_and_removes(volume: &dyn Volume, folder: &Path) {
    put(folder.join("a"), "a");
    assert!(volume.rename(b"a", b"new/er/a", false).is_err(), "a missing target folder is not a missing file");
    renames_without_loss(volume, &|name| put(folder.join(name), name), &|name| fs::read(folder.join(name)).unwrap());
    assert_eq!(fs::read_dir(folder.join("new/er")).unwrap().count(), 1);
    assert!(!list(volume).unwrap().0.keys().any(|name| name.starts_with(OWN_PREFIX.as_bytes())));
}

#[test]
fn a_local_folder_conforms() {
    let scratch = Scratch::new();
    let folder = scratch.join("drop");
    conforms(&format!("type = \"file\"\npath = {folder:?}"), &folder);
}

fn openssh_with(after_internal_sftp: &str) -> FileServer {
    let mut server = FileServer::openssh();
    let file = server.server.dir.join("sshd.conf");
    let config = fs::read_to_string(&file).unwrap();
    fs::write(file, config.replace("internal-sftp", &format!("internal-sftp {after_internal_sftp}"))).unwrap();
    server.server.restart();
    server
}

macro_rules! conformance {
    ($($name:ident: $server:expr;)*) => {$(
        #[test]
        fn $name() {
            let server = $server;
            conforms(&server.keys(), &server.folder);
        }
    )*};
}

conformance! {
    openssh_conforms: FileServer::openssh();
    proftpd_sftp_conforms: FileServer::proftpd_sftp();
    sftp_that_cannot_replace_conforms: openssh_with("-P posix-rename");
    sftp_that_hangs_up_on_a_second_channel_conforms: quirks::sftp_that_hangs_up_on_a_second_channel();
    sftp_that_fails_an_fsync_that_it_never_offered_conforms: quirks::sftp_that_fails(quirks::is_fsync);
    vsftpd_conforms: FileServer::vsftpd();
    vsftpd_with_tls_conforms: FileServer::vsftpd_tls();
    vsftpd_with_implicit_tls_conforms: FileServer::vsftpd_implicit_tls();
    ftp_with_only_pasv_at_a_wrong_address_conforms: FileServer::vsftpd_with("cmds_denied=EPSV,FEAT\npasv_address=127.0.0.2");
    proftpd_conforms: FileServer::proftpd();
    proftpd_with_tls_conforms: FileServer::proftpd_tls();
}

#[test]
fn a_large_sftp_download_is_the_same_with_or_without_a_second_channel() {
    let bytes = noise(9_000_001);
    for server in [FileServer::openssh(), openssh_with("-P limits"), openssh_with("\nMaxSessions 1")] {
        server.put("big", &bytes);
        let (volume, size) = (volume(&server.keys()), bytes.len() as u64);
        assert!(volume.read(b"missing", 0..size).unwrap().is_none());
        for offset in [0, 123_457] {
            assert!(download(&*volume, b"big", offset..size).unwrap() == bytes[offset as usize..]);
        }
        // It is the open file that is described, whatever has taken its name.
        let (listed, mut begun) = (volume.stat(b"big").unwrap(), volume.read(b"big", 0..size).unwrap().unwrap());
        begun.read_exact(&mut [0; 10]).unwrap();
        fs::rename(server.folder.join("big"), server.folder.join("old")).unwrap();
        server.put("big", "1");
        assert_eq!(begun.finish().unwrap(), listed);
        assert_eq!(volume.rename(b"old", b"big", true).unwrap(), Renamed::Done);
        assert!(download(&*volume, b"big", 0..size).unwrap() == bytes);
    }
}

#[test]
fn a_large_sftp_download_that_is_cut_or_stalls_is_an_outage() {
    let (server, bytes) = (FileServer::openssh(), noise(9_000_001));
    server.put("big", &bytes);
    let proxy = Proxy::to(server.server.port);
    let volume = try_open(&server.keys_via(proxy.port), Some(Duration::from_secs(2))).unwrap();
    for arm in [Proxy::cut_after, Proxy::stall_after] {
        arm(&proxy, 1_000_000, Direction::ToClient);
        assert_eq!(download(&*volume, b"big", 0..9_000_001).unwrap_err().class(), Class::Outage);
    }
    assert_eq!(proxy.strikes(), 2);
}

#[test]
fn uploads_that_earn_no_tls_tickets_need_only_one_more_login() {
    let server = FileServer::proftpd_tls();
    let proxy = Proxy::to(server.server.port);
    let volume = volume(&server.keys_via(proxy.port));
    (0..12).for_each(|_| upload(&*volume, b"a", 0, b"1").unwrap());
    assert!(proxy.links() <= 2, "{} logins", proxy.links());
}

#[test]
fn a_server_without_times_sizes_or_restarts_gives_no_guess() {
    let server = FileServer::vsftpd_with("cmds_denied=MDTM,SIZE,REST");
    server.put("a", "12345");
    let (volume, meta) = (volume(&server.keys()), Meta::from(Stamp::new(5, None)));
    assert_eq!(list(&*volume).unwrap(), (BTreeMap::from([(b"a".to_vec(), meta)]), Vec::new()));
    assert_eq!((volume.stat(b"a").unwrap(), volume.stat(b"b").unwrap()), (Some(meta), None));
    assert_eq!(download(&*volume, b"a", 2..5).unwrap(), b"345");
}

#[test]
fn a_line_break_in_a_name_is_reported_and_other_files_are_listed() {
    for server in [FileServer::vsftpd(), FileServer::proftpd()] {
        server.put("a\nb", "1");
        server.put("c", "2");
        let volume = volume(&server.keys());
        let (files, gaps) = list(&*volume).unwrap();
        assert!(files.contains_key(&b"c"[..]) && !gaps.is_empty(), "{files:?} {gaps:?}");
        assert!(!volume.can_name(b"a\r\nDELE c") && !volume.can_name(b"..\\c"));
    }
}

/// Every kind of request. Whatever it answers without an error must be the truth.
fn exercise(volume: &dyn Volume, folder: &Path, bytes: &[u8]) -> Result<()> {
    put(folder.join("in"), bytes);
    assert!(volume.identity()?.is_some());
    assert!(list(volume)?.0.contains_key(&b"in"[..]));
    assert!(volume.stat(b"in")?.is_some());
    assert!(download(volume, b"in", 0..bytes.len() as u64)? == bytes);
    let staged = format!("staged-{}", fastrand::u64(..));
    upload(volume, staged.as_bytes(), 0, bytes)?;
    assert_eq!(volume.rename(staged.as_bytes(), b"out", true)?, Renamed::Done);
    assert!(fs::read(folder.join("out")).unwrap() == bytes);
    volume.remove(b"out")?;
    assert!(!folder.join("out").exists());
    Ok(())
}

/// Breaks the link ever later, from the greeting to the last reply.
fn outlasts_faults(server: &FileServer, stall: bool, step_bytes: usize) {
    let (proxy, bytes) = (Proxy::to(server.server.port), noise(600));
    let keys = server.keys_via(proxy.port);
    for strikes in 0.. {
        let volume = try_open(&keys, stall.then_some(Duration::from_millis(700))).unwrap();
        let arm = if stall { Proxy::stall_after } else { Proxy::cut_after };
        arm(&proxy, strikes * step_bytes, Direction::ToClient);
        let outcome = exercise(&*volume, &server.folder, &bytes);
        if proxy.strikes() == strikes && outcome.is_ok() {
            assert!(strikes >= 5, "only {strikes} faults struck");
            break;
        }
        if let Err(error) = outcome {
            assert_eq!(error.class(), Class::Outage, "{error}");
        }
        proxy.cut_after(usize::MAX, Direction::ToClient);
        // On a busy machine the short time-out can strike by itself.
        tidepoll_servers::wait_until("a new connection", || exercise(&*volume, &server.folder, &bytes).is_ok());
        if proxy.strikes() == strikes {
            return outlasts_faults(server, stall, step_bytes);
        }
    }
}

#[test]
fn a_cut_sftp_link_is_an_outage_at_every_step() {
    outlasts_faults(&FileServer::openssh(), false, 211);
}

#[test]
fn a_stalled_sftp_link_times_out_at_every_step() {
    outlasts_faults(&FileServer::openssh(), true, 811);
}

#[test]
fn a_cut_ftp_link_is_an_outage_at_every_step() {
    outlasts_faults(&FileServer::vsftpd(), false, 23);
    outlasts_faults(&FileServer::proftpd_tls(), false, 401);
}

#[test]
fn a_stalled_ftp_link_times_out_at_every_step() {
    outlasts_faults(&FileServer::vsftpd(), true, 131);
}

#[test]
fn a_connection_is_kept_and_one_that_died_meanwhile_is_replaced() {
    for server in [FileServer::openssh(), FileServer::vsftpd()] {
        let proxy = Proxy::to(server.server.port);
        let volume = volume(&server.keys_via(proxy.port));
        for _ in 0..3 {
            list(&*volume).unwrap();
            volume.rest();
        }
        assert_eq!(proxy.links(), 1);
        proxy.cut_all();
        std::thread::sleep(Duration::from_millis(300));
        list(&*volume).unwrap();
    }
}

fn refusal(server: &FileServer, more_keys: &str) -> Error {
    let error = volume(&(server.keys() + more_keys)).identity().unwrap_err();
    assert_eq!(error.class(), Class::NeedsPerson, "{error}");
    error
}

#[test]
fn a_password_logs_in_by_every_method_and_a_wrong_one_needs_a_person() {
    for mut server in [FileServer::openssh_password(), FileServer::openssh_keyboard_interactive(), FileServer::vsftpd()]
    {
        assert!(volume(&server.keys()).identity().unwrap().is_some());
        server.password = Some("not-the-password".into());
        assert!(!refusal(&server, "").to_string().contains("not-the-password"));
    }
}

#[test]
fn a_key_needs_its_passphrase() {
    let server = FileServer::openssh();
    let mut keygen = Command::new(program("ssh-keygen"));
    keygen.args(["-q", "-p", "-a", "1", "-N", "open sesame", "-f"]).arg(server.key_file.as_ref().unwrap());
    assert!(keygen.output().unwrap().status.success());
    assert!(refusal(&server, "").to_string().contains("key_passphrase"));
    assert!(volume(&(server.keys() + "key_passphrase = \"open sesame\"")).identity().unwrap().is_some());
}

#[test]
fn an_unknown_host_key_is_refused_with_the_line_that_would_trust_it() {
    let server = FileServer::openssh();
    let file = server.known_hosts.as_ref().unwrap();
    fs::write(file, "").unwrap();
    let error = refusal(&server, "");
    assert!(error.message().contains(&server.fingerprint("ed25519")), "{error}");

    fs::write(file, format!("{}\n", error.help().unwrap().lines().last().unwrap())).unwrap();
    assert!(Command::new(program("ssh-keygen")).arg("-Hf").arg(file).output().unwrap().status.success());
    assert!(fs::read_to_string(file).unwrap().starts_with("|1|"));
    assert!(volume(&server.keys()).identity().unwrap().is_some());

    let other_key = fs::read_to_string(server.server.dir.join("user.pub")).unwrap();
    fs::write(file, format!("[127.0.0.1]:{} {other_key}", server.server.port)).unwrap();
    assert!(refusal(&server, "").message().contains("has changed"));
}

#[test]
fn a_pin_may_name_any_of_the_servers_keys() {
    let server = FileServer { known_hosts: None, ..FileServer::openssh() };
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let keys = format!("{}host_key = {:?}", server.keys(), server.fingerprint(kind));
        assert!(volume(&keys).identity().unwrap().is_some());
    }
    let error = refusal(&server, &format!("host_key = \"SHA256:{}\"", "A".repeat(43)));
    assert!(error.message().contains(&server.fingerprint("rsa")), "{error}");
}

#[test]
fn an_untrusted_certificate_needs_a_person() {
    let server = FileServer { ca_file: None, ..FileServer::vsftpd_tls() };
    assert!(refusal(&server, "").to_string().contains("ca_file"));
}

#[test]
fn a_self_signed_certificate_can_be_its_own_ca_file() {
    let mut server = FileServer::vsftpd_tls();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
                   -keyout server.key -out server.pem -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = Command::new(program("openssl"));
    assert!(openssl.current_dir(&*server.server.dir).args(request.split(' ')).output().unwrap().status.success());
    server.server.restart();
    refusal(&server, "");
    server.ca_file = Some(server.server.dir.join("server.pem"));
    upload(&*volume(&server.keys()), b"a", 0, b"1").unwrap();
}

#[test]
fn a_tilde_starts_at_home() {
    for server in [FileServer::proftpd(), FileServer::proftpd_sftp()] {
        server.put("a", "1");
        let volume = volume(&server.keys().replace(server.folder.to_str().unwrap(), "/~/drop"));
        assert!(list(&*volume).unwrap().0.contains_key(&b"a"[..]));
    }
}

#[test]
fn wrong_keys_are_refused_by_name_without_the_password() {
    for (kind, keys, key) in [
        ("file", "", "path"),
        ("file", "path = 'in'\npassword = 'hunter2'", "password"),
        ("sftp", "path = 'in'", "path"),
        ("sftp", "url = 'ftp://a:hunter2@127.0.0.1/'", "url"),
        ("sftp", "url = 'sftp://127.0.0.1/in'", "url"),
        ("sftp", "url = 'sftp://a:hunter2#1@127.0.0.1/'", "url"),
        ("sftp", "url = 'sftp://a@127.0.0.1/'\nhost_key = 'MD5:00'", "host_key"),
        ("sftp", "url = 'sftp://a@127.0.0.1/'\nconnections = 0", "connections"),
        ("ftp", "url = 'ftp://a@127.0.0.1/'\ntls = 'explicit'", "tls"),
        ("ftp", "url = 'ftp://a@127.0.0.1/a%0D%0Ab'", "url"),
        ("ftp", "url = 'ftp://a@127.0.0.1/'\nkey_file = 'k'", "key_file"),
    ] {
        let error = try_open(&format!("type = {kind:?}\n{keys}"), None).err().expect(keys);
        assert!(error.key() == Some(key) || error.message().contains(&format!("key `{key}`")), "{error}");
        assert!(!error.to_string().contains("hunter2"));
    }
}
