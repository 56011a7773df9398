//! libssh2's errors, by what they mean for a job.

use ssh2::ErrorCode;
use tidepoll_base::error::Error;

use crate::remote::link::LinkError;
use crate::remote::server::timed_out;

const TIMED_OUT: ErrorCode = ErrorCode::Session(-9);

pub fn fault(error: ssh2::Error) -> LinkError {
    match error.code() {
        // Permission denied, write-protected.
        ErrorCode::SFTP(3 | 12) => LinkError::Refused(
            Error::needs_person(error.message()).with_help("ask the server's owner to give this user that right"),
        ),
        // No connection, connection lost.
        ErrorCode::SFTP(6 | 7) | ErrorCode::Session(_) => LinkError::Broken(session_error(error)),
        ErrorCode::SFTP(_) => LinkError::Refused(Error::outage(format!("the server says: {}", error.message()))),
    }
}

pub fn session_error(error: ssh2::Error) -> Error {
    if error.code() == TIMED_OUT { timed_out() } else { Error::outage(error.message()) }
}
