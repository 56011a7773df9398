use super::*;

#[test]
fn a_rename_by_link_never_overwrites_and_finishes_an_earlier_try() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to, other] = ["from", "to", "other"].map(|name| folder.path().join(name));
    fs::write(&from, "ours").unwrap();
    fs::write(&other, "theirs").unwrap();
    assert_eq!(rename_by_link(&from, &other).unwrap_err().kind(), ErrorKind::AlreadyExists);
    fs::hard_link(&from, &to).unwrap();
    rename_by_link(&from, &to).unwrap();
    assert!(!from.exists());
    assert_eq!([&to, &other].map(|path| fs::read_to_string(path).unwrap()), ["ours", "theirs"]);
}

#[test]
fn a_move_to_another_file_system_keeps_content_and_time() {
    let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir_in("/dev/shm").unwrap());
    fs::write(here.path().join("a"), "data").unwrap();
    let (volume, target) = (Local::new(here.path()), there.path().join("a"));
    let (before, to) = (volume.stat(b"a").unwrap().unwrap(), target.as_os_str().as_bytes());
    assert_eq!(volume.rename(b"a", to, false).unwrap(), Renamed::Done);
    assert_eq!(volume.stat(to).unwrap().unwrap().stamp, before.stamp);
    assert_eq!(volume.rename(b"a", to, false).unwrap(), Renamed::Gone);
    assert_eq!(fs::read_dir(there.path()).unwrap().count(), 1);
}
