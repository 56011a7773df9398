//! The socket in a state folder, through which commands reach the process that owns that state.
//! It takes no token, so it is open only to those who could open the state themselves.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use axum::Router;
use rustix::fs::{Mode, fchmod};
use tidepoll_base::error::{Error, Result};
use tokio::net::{UnixSocket, UnixStream};

use super::server::{Caller, Server, accepted};

const NAME: &str = "control.sock";
/// A socket's path has room for 108 bytes on Linux, and 104 elsewhere.
const MAX_PATH_BYTES: usize = 100;

/// The socket's path, short enough to use for as long as the file stays open.
fn short_path(folder: &Path) -> io::Result<(PathBuf, File)> {
    let (path, open) = (folder.join(NAME), File::open(folder)?);
    let short = format!("/proc/self/fd/{}/{NAME}", open.as_raw_fd());
    Ok((if path.as_os_str().len() <= MAX_PATH_BYTES { path } else { short.into() }, open))
}

/// `None` if no process is listening.
pub async fn connect(folder: &Path) -> Result<Option<UnixStream>> {
    let connected = async {
        let (path, _open) = short_path(folder)?;
        UnixStream::connect(path).await
    };
    match connected.await {
        Ok(stream) => Ok(Some(stream)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(Error::needs_person(format!("the state at {}: {error}", folder.display()))
                .with_help("run this as the user who owns that folder, or with sudo"))
        }
        Err(_) => Ok(None),
    }
}

impl Server {
    /// The caller holds the folder's lock, so a socket that is there was left by a process that died.
    pub fn serve_socket(&self, folder: &Path, router: Router) -> Result<()> {
        let bind = || {
            let (path, open) = short_path(folder)?;
            let _ = fs::remove_file(&path);
            // Linux gives the file the mode that the socket has when it is bound, so it is never open to others.
            let (socket, owner) = (UnixSocket::new_stream()?, open.metadata()?.uid());
            let _ = fchmod(&socket, Mode::RUSR | Mode::WUSR);
            socket.bind(&path)?;
            // Under sudo, the folder's owner must still get in.
            let _ = lchown(&path, Some(owner), None);
            Ok((socket.listen(1024)?, owner))
        };
        let (listener, owner) = bind().map_err(|error: io::Error| {
            Error::needs_person(format!("cannot make a socket in {}: {error}", folder.display()))
                .with_help("keep the state on a local file system")
        })?;
        let (server, file) = (self.clone(), RemovedOnDrop(folder.join(NAME)));
        self.until_closed(async move {
            let _file = file;
            let trusted = [0, rustix::process::geteuid().as_raw(), owner];
            loop {
                let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
                if stream.peer_cred().is_ok_and(|peer| trusted.contains(&peer.uid())) {
                    server.tasks.spawn(server.clone().answer(stream, router.clone(), Caller::Local));
                }
            }
        });
        Ok(())
    }
}

struct RemovedOnDrop(PathBuf);

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
