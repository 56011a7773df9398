//! SFTP servers. Each `known_hosts` lists only the ECDSA key, which OpenSSH does not offer first.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::ftp::{PROFTPD_USER, proftpd};
use super::util::{is_root, library, program, random_password, run, user_name, write_private};
use super::{FileServer, Server};

const HOST_KEYS: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

impl FileServer {
    /// OpenSSH with three host keys, and login by `key_file`.
    pub fn openssh() -> Self {
        // Without PAM, sshd refuses a root whose password is locked. Only root can use the system's PAM.
        let pam = if is_root() { "yes" } else { "no" };
        let server = Server::launch(|dir, port| {
            generate_key(&dir.join("user"), "ed25519");
            let login = format!("AuthenticationMethods publickey\nAuthorizedKeysFile {}/user.pub", dir.display());
            sshd(dir, port, &format!("{login}\nUsePAM {pam}"))
        });
        Self { key_file: Some(server.dir.join("user")), ..Self::sftp(&user_name(), server) }
    }

    /// OpenSSH that takes `password` by the password method alone.
    pub fn openssh_password() -> Self {
        Self::openssh_with_pam("password")
    }

    /// OpenSSH that takes `password` by keyboard-interactive alone.
    pub fn openssh_keyboard_interactive() -> Self {
        Self::openssh_with_pam("keyboard-interactive")
    }

    /// ProFTPD's mod_sftp, which has none of OpenSSH's extensions to rely on. Login is by `password`.
    pub fn proftpd_sftp() -> Self {
        let password = random_password();
        let server = Server::launch(|dir, port| {
            generate_key(&dir.join("host_ecdsa"), "ecdsa");
            let module = "LoadModule mod_sftp.c\nSFTPEngine on\nSFTPAuthMethods password";
            proftpd(dir, port, &password, &format!("{module}\nSFTPHostKey {}/host_ecdsa", dir.display()))
        });
        Self { password: Some(password), ..Self::sftp(PROFTPD_USER, server) }
    }

    /// `ssh-ed25519 AAAA…` for the host key of that kind: `ed25519`, `ecdsa` or `rsa`.
    pub fn host_key(&self, kind: &str) -> String {
        fs::read_to_string(self.server.dir.join(format!("host_{kind}.pub"))).unwrap().trim().to_owned()
    }

    /// `SHA256:…` for the host key of that kind.
    pub fn fingerprint(&self, kind: &str) -> String {
        let listed =
            run(Command::new(program("ssh-keygen")).arg("-lf").arg(self.server.dir.join(format!("host_{kind}"))));
        listed.split(' ').nth(1).unwrap().to_owned()
    }

    /// pam_wrapper gives sshd a PAM set-up and a password file of its own, so no account is touched.
    fn openssh_with_pam(method: &str) -> Self {
        // A colon would end the field in the password file.
        let (user, password) = (user_name(), random_password().replace(':', ""));
        let mut server = Server::launch(|dir, port| {
            write_private(&dir.join("passwords"), &format!("{user}:{password}:sshd\n"));
            let module = format!("{} passdb={}/passwords", library("pam_wrapper/pam_matrix.so"), dir.display());
            let stack = ["auth", "account", "session"].map(|step| format!("{step} required {module}\n")).concat();
            super::put(dir.join("pam/sshd"), stack);
            let mut sshd = sshd(dir, port, &format!("AuthenticationMethods {method}\nUsePAM yes"));
            sshd.env("LD_PRELOAD", library("libpam_wrapper.so")).env("PAM_WRAPPER", "1");
            sshd.env("PAM_WRAPPER_SERVICE_DIR", dir.join("pam"));
            sshd
        });
        // pam_wrapper copies its set-up to /tmp for each session, and a session that is killed leaves its copy.
        server.sweep_with(r#"for copy in /tmp/pam.?; do grep -qsF "$1/" "$copy/sshd" && rm -r "$copy"; done"#);
        Self { password: Some(password), ..Self::sftp(&user, server) }
    }

    fn sftp(user: &str, server: Server) -> Self {
        let plain = Self::new("sftp", user, server);
        let known_hosts = plain.server.dir.join("known_hosts");
        fs::write(&known_hosts, format!("[127.0.0.1]:{} {}\n", plain.server.port, plain.host_key("ecdsa"))).unwrap();
        Self { known_hosts: Some(known_hosts), ..plain }
    }
}

fn generate_key(file: &Path, kind: &str) {
    let mut keygen = Command::new(program("ssh-keygen"));
    keygen.args(["-q", "-N", "", "-C", "", "-t", kind, "-f"]).arg(file);
    if kind == "rsa" {
        keygen.args(["-b", "2048"]);
    }
    run(&mut keygen);
}

fn sshd(dir: &Path, port: u16, login: &str) -> Command {
    if is_root() {
        // The empty folder that sshd confines itself to. Its service would have made it.
        fs::create_dir_all("/run/sshd").unwrap();
    }
    let mut config = format!(
        "ListenAddress 127.0.0.1:{port}\n{login}\nPermitRootLogin yes\nStrictModes no\nPidFile none\nMaxStartups 200\n\
         Subsystem sftp internal-sftp\nForceCommand internal-sftp\nDisableForwarding yes\n"
    );
    // Since OpenSSH 9.8, failed logins and probes lock an address out. Older servers refuse the setting.
    let penalties = Command::new(program("sshd")).args(["-G", "-f", "/dev/null"]).output().unwrap().stdout;
    if String::from_utf8_lossy(&penalties).contains("persourcepenalties") {
        config.push_str("PerSourcePenalties no\n");
    }
    for kind in HOST_KEYS {
        let file = dir.join(format!("host_{kind}"));
        generate_key(&file, kind);
        config.push_str(&format!("HostKey {}\n", file.display()));
    }
    fs::write(dir.join("sshd.conf"), config).unwrap();
    let mut sshd = Command::new(program("sshd"));
    sshd.args(["-D", "-e", "-f"]).arg(dir.join("sshd.conf"));
    sshd
}
