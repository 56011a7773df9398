use super::*;

#[test]
fn the_state_follows_the_jobs_unless_systemd_names_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (file, beside) = (folder.path().join("a.toml"), folder.path().join(".tidepoll"));
    std::fs::write(&file, "").unwrap();
    assert_eq!(usual_state(folder.path(), None), beside);
    assert_eq!(usual_state(&file, Some("")), beside);
    assert_eq!(usual_state(Path::new(SYSTEM_JOBS), None), Path::new(SYSTEM_STATE));
    assert_eq!(usual_state(&file, Some("/a:/b")), Path::new("/a"));
}
