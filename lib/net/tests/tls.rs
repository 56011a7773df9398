use std::process::Command;
use std::time::Duration;

use super::*;

fn self_signed(dir: &Path, name: &str) -> CertificateDer<'static> {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:TRUE -keyout {name}.key -out {name}.pem"
    );
    assert!(Command::new("openssl").current_dir(dir).args(arguments.split(' ')).output().unwrap().status.success());
    CertificateDer::from_pem_file(dir.join(format!("{name}.pem"))).unwrap()
}

#[test]
fn a_self_signed_certificate_is_its_own_authority_for_its_name_and_dates_only() {
    let dir = tempfile::tempdir().unwrap();
    let (own, other) = (self_signed(dir.path(), "own"), self_signed(dir.path(), "other"));
    let authorities = Authorities::read(&dir.path().join("own.pem")).unwrap();
    let passes = |certificate: &CertificateDer<'_>, name: &'static str, days: u64| {
        let time = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + days * 86_400));
        authorities.verify_server_cert(certificate, &[], &ServerName::try_from(name).unwrap(), &[], time).is_ok()
    };
    assert!(passes(&own, "localhost", 0));
    assert!(!passes(&own, "other.example", 0) && !passes(&own, "localhost", 3) && !passes(&other, "localhost", 0));
}

#[test]
fn a_client_key_must_belong_to_its_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let _ = (self_signed(dir.path(), "own"), self_signed(dir.path(), "other"));
    let fault = |cert: Option<&str>, key: Option<&str>| {
        let keys = TlsKeys { ca_file: None, client_cert: cert.map(PathBuf::from), client_key: key.map(PathBuf::from) };
        keys.resolve(&Context::in_folder(dir.path())).err().and_then(|error| error.key().map(str::to_owned))
    };
    assert_eq!(fault(Some("own.pem"), Some("own.key")), None);
    assert_eq!(fault(Some("own.key"), Some("own.key")).as_deref(), Some("client_cert"));
    for (cert, key) in [(Some("own.pem"), Some("other.key")), (Some("own.pem"), None), (None, Some("own.key"))] {
        assert_eq!(fault(cert, key).as_deref(), Some("client_key"));
    }
}
