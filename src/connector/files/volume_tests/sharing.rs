//! The connections that all volumes of one login share.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use tidepoll_servers::{FileServer, Proxy};

use super::{noise, volume};

#[test]
fn volumes_that_copy_on_one_login_share_its_lowest_limit_and_never_deadlock() {
    let bytes = noise(600_000);
    for (server, limit) in [(FileServer::openssh(), 1), (FileServer::openssh(), 3), (FileServer::vsftpd(), 2)] {
        server.put("in", &bytes);
        let proxy = Proxy::to(server.server.port);
        let keys = server.keys_via(proxy.port);
        let mut volumes: Vec<_> = (0..11).map(|_| volume(&keys)).collect();
        volumes.push(volume(&format!("{keys}max_connections = {limit}")));
        let (count, all_reading) = (AtomicUsize::new(0), std::sync::Barrier::new(volumes.len()));
        std::thread::scope(|scope| {
            for volume in &volumes {
                scope.spawn(|| {
                    let name = count.fetch_add(1, Ordering::Relaxed).to_string();
                    let mut download = volume.read(b"in", 0..600_000).unwrap().unwrap();
                    all_reading.wait();
                    let (mut upload, mut content) = (volume.write(name.as_bytes(), 0).unwrap(), Vec::new());
                    download.read_to_end(&mut content).unwrap();
                    upload.write_all(&content).and(Ok(upload.finish())).unwrap().unwrap();
                    download.finish().unwrap();
                    assert!(std::fs::read(server.folder.join(name)).unwrap() == bytes);
                });
            }
        });
        assert!(proxy.links() <= limit, "{} logins under a limit of {limit}", proxy.links());
    }
}

#[test]
fn a_wrong_password_does_not_get_another_volumes_connection() {
    let mut server = FileServer::vsftpd();
    let right = volume(&(server.keys() + "max_connections = 1"));
    right.identity().unwrap();
    server.password = Some("wrong".into());
    assert!(volume(&server.keys()).identity().is_err());
    assert!(right.identity().unwrap().is_some());
}
