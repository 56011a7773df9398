//! Real servers behind filters that give them the habits of servers that cannot be run here.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::spawn;

use parking_lot::Mutex;
use tidepoll_servers::FileServer;

const SFTP_SERVER: &str = "/usr/lib/openssh/sftp-server";

fn serve(each: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, each) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(each));
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for client in listener.incoming().flatten() {
            let each = Arc::clone(&each);
            spawn(move || client.set_nodelay(true).and_then(|()| each(client)));
        }
    });
    port
}

/// The keys that reach `server` through `answer`, which sees each command's verb and argument, and may reply to it.
pub fn ftp_with(
    server: &FileServer,
    answer: impl Fn(&str, &str) -> Option<&'static str> + Send + Sync + 'static,
) -> String {
    let port = server.server.port;
    server.keys_via(serve(move |mut client| {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        spawn(move || io::copy(&mut replies, &mut back).and_then(|_| back.shutdown(Shutdown::Both)));
        for line in BufReader::new(client.try_clone()?).lines().map_while(Result::ok) {
            let (verb, argument) = line.split_once(' ').unwrap_or((&line, ""));
            match answer(verb, argument) {
                Some(reply) => client.write_all(format!("{reply}\r\n").as_bytes())?,
                None => server.write_all(format!("{line}\r\n").as_bytes())?,
            }
        }
        server.shutdown(Shutdown::Both)
    }))
}

/// OpenSSH that runs this bash script in the place of SFTP.
fn openssh_running(script: &str) -> FileServer {
    let mut server = FileServer::openssh();
    let (config, file) = (server.server.dir.join("sshd.conf"), server.server.dir.join("sftp.sh"));
    fs::write(&file, script).unwrap();
    let forced = format!("ForceCommand exec bash {}", file.display());
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("ForceCommand internal-sftp", &forced)).unwrap();
    server.server.restart();
    server
}

pub fn sftp_that_hangs_up_on_a_second_channel() -> FileServer {
    openssh_running(&format!("mkdir \"$0.$PPID\" || {{ kill $PPID; exit; }}\nexec {SFTP_SERVER}"))
}

/// It does not offer `fsync`, and fails each request that `refuses` picks. That sees the packet from its type on.
pub fn sftp_that_fails(refuses: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> FileServer {
    fn packet(from: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut packet = vec![0; 4];
        from.read_exact(&mut packet)?;
        packet.resize(4 + u32::from_be_bytes(packet[..].try_into().unwrap()) as usize, 0);
        from.read_exact(&mut packet[4..]).map(|()| packet)
    }
    let port = serve(move |mut client| {
        let mut server =
            Command::new(SFTP_SERVER).args(["-P", "fsync"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut requests, mut replies) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
        let back = Arc::new(Mutex::new(client.try_clone()?));
        let forwarded = Arc::clone(&back);
        spawn(move || while packet(&mut replies).and_then(|reply| forwarded.lock().write_all(&reply)).is_ok() {});
        while let Ok(request) = packet(&mut client) {
            if refuses(&request[4..]) {
                back.lock().write_all(&[&[0, 0, 0, 17, 101], &request[5..9], &[0, 0, 0, 4], &[0; 8]].concat())?;
            } else {
                requests.write_all(&request)?;
            }
        }
        drop(requests);
        client.shutdown(Shutdown::Both).and(server.wait().map(drop))
    });
    openssh_running(&format!("exec 3<>/dev/tcp/127.0.0.1/{port}\ncat <&3 &\ncat >&3\nkill $!"))
}

pub fn is_fsync(request: &[u8]) -> bool {
    request[0] == 200 && request[9..].starts_with(b"fsync@")
}

/// The offset, if it is a write.
pub fn written_at(request: &[u8]) -> Option<u64> {
    let handle = u32::from_be_bytes(*request.get(5..).filter(|_| request[0] == 6)?.first_chunk()?) as usize;
    Some(u64::from_be_bytes(*request[9 + handle..].first_chunk()?))
}
