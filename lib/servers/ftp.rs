//! FTP servers: vsftpd, which has no MLSD, and ProFTPD, which has.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::util::{cached, program, random_password, run, user_name, write_private};
use super::{Certificate, FileServer, Server};

pub(super) const PROFTPD_USER: &str = "partner";

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    Off,
    Explicit,
    Implicit,
}

impl FileServer {
    pub fn vsftpd() -> Self {
        Self::vsftpd_with("")
    }

    /// Plain FTP, with more lines for vsftpd.conf, such as `cmds_denied=EPSV,MDTM`.
    pub fn vsftpd_with(settings: &str) -> Self {
        Self::ftp("anonymous", Tls::Off, |dir, port, password| vsftpd(dir, port, password, settings))
    }

    /// Insists on explicit TLS, and on data connections that resume the control connection's session.
    pub fn vsftpd_tls() -> Self {
        Self::ftp("anonymous", Tls::Explicit, |dir, port, password| vsftpd(dir, port, password, &vsftpd_tls(dir)))
    }

    pub fn vsftpd_implicit_tls() -> Self {
        Self::ftp("anonymous", Tls::Implicit, |dir, port, password| {
            vsftpd(dir, port, password, &format!("{}\nimplicit_ssl=YES", vsftpd_tls(dir)))
        })
    }

    pub fn proftpd() -> Self {
        Self::proftpd_with("")
    }

    /// Plain FTP, with more lines for proftpd.conf, such as `ListStyle Windows`.
    pub fn proftpd_with(settings: &str) -> Self {
        Self::ftp(PROFTPD_USER, Tls::Off, |dir, port, password| proftpd(dir, port, password, settings))
    }

    /// Insists on explicit TLS and on session reuse.
    pub fn proftpd_tls() -> Self {
        Self::ftp(PROFTPD_USER, Tls::Explicit, |dir, port, password| {
            let Certificate { cert_file, key_file, .. } = Certificate::create(dir);
            let settings = format!(
                "LoadModule mod_tls.c\nTLSEngine on\nTLSRequired on\nTLSProtocol TLSv1.2 TLSv1.3\n\
                 TLSECCertificateFile {cert_file:?}\nTLSECCertificateKeyFile {key_file:?}"
            );
            proftpd(dir, port, password, &settings)
        })
    }

    fn ftp(user: &str, tls: Tls, prepare: impl FnOnce(&Path, u16, &str) -> Command) -> Self {
        let password = random_password();
        let server = Server::launch(|dir, port| prepare(dir, port, &password));
        Self {
            password: Some(password),
            ca_file: (tls != Tls::Off).then(|| Certificate::within(&server.dir).ca_file),
            implicit_tls: tls == Tls::Implicit,
            ..Self::new(if tls == Tls::Off { "ftp" } else { "ftps" }, user, server)
        }
    }
}

/// Without root, vsftpd knows only the anonymous user, but it can ask that one for a password.
fn vsftpd(dir: &Path, port: u16, password: &str, settings: &str) -> Command {
    write_private(&dir.join("passwords"), &format!("{password}\n"));
    let home = dir.display();
    let config = format!(
        "listen=YES\nlisten_address=127.0.0.1\nlisten_port={port}\nbackground=NO\nmax_per_ip=0\n\
         run_as_launching_user=YES\nseccomp_sandbox=NO\nisolate=NO\nisolate_network=NO\n\
         anonymous_enable=YES\nanon_root={home}\nsecure_email_list_enable=YES\nemail_password_file={home}/passwords\n\
         write_enable=YES\nanon_upload_enable=YES\nanon_mkdir_write_enable=YES\nanon_other_write_enable=YES\n\
         anon_umask=022\nanon_world_readable_only=NO\ndelay_failed_login=0\n\
         xferlog_enable=YES\nlog_ftp_protocol=YES\nvsftpd_log_file={home}/log\n{settings}\n"
    );
    fs::write(dir.join("vsftpd.conf"), config).unwrap();
    let mut vsftpd = Command::new(program("vsftpd"));
    vsftpd.arg(dir.join("vsftpd.conf"));
    vsftpd
}

fn vsftpd_tls(dir: &Path) -> String {
    let Certificate { cert_file, key_file, .. } = Certificate::create(dir);
    format!(
        "ssl_enable=YES\nssl_ciphers=HIGH\nallow_anon_ssl=YES\nforce_anon_logins_ssl=YES\nforce_anon_data_ssl=YES\n\
         require_ssl_reuse=YES\nrsa_cert_file={}\nrsa_private_key_file={}",
        cert_file.display(),
        key_file.display()
    )
}

pub(super) fn proftpd(dir: &Path, port: u16, password: &str, settings: &str) -> Command {
    let unpacked = unpacked_proftpd();
    let hash = run(Command::new(program("openssl")).args(["passwd", "-6", password]));
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let (user, group, home) = (user_name(), run(Command::new("id").arg("-gn")), dir.display());
    write_private(&dir.join("users"), &format!("{PROFTPD_USER}:{hash}:{uid}:{gid}::{home}:/bin/sh\n"));
    let config = format!(
        "ServerType standalone\nDefaultAddress 127.0.0.1\nPort {port}\nSocketBindTight on\nUseIPv6 off\n\
         UseReverseDNS off\nUser {user}\nGroup {group}\nRootLogin on\nAuthOrder mod_auth_file.c\n\
         AuthUserFile {home}/users\nPidFile {home}/pid\nScoreboardFile {home}/scoreboard\nWtmpLog off\n\
         TransferLog none\nDelayTable none\nControlsEngine off\nAllowOverwrite on\nAllowStoreRestart on\n\
         ModulePath {}/usr/lib/proftpd\n{settings}\n",
        unpacked.display()
    );
    fs::write(dir.join("proftpd.conf"), config).unwrap();
    let mut proftpd = Command::new(unpacked.join("usr/sbin/proftpd"));
    proftpd.args(["--nodaemon", "--config"]).arg(dir.join("proftpd.conf"));
    proftpd
}

/// ProFTPD's package conflicts with vsftpd's, so `scripts/test` unpacks it into the cache.
fn unpacked_proftpd() -> PathBuf {
    cached("proftpd")
}
