//! Folders here, on SFTP and on FTP, behind one interface.
