//! What can be tried of the container image without building it.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Runs the image's entry point, with a state folder that is no volume.
fn enter(site: &Site, arguments: &[&str]) -> Outcome {
    let programs = Path::new(env!("CARGO_BIN_EXE_tidepoll")).parent().unwrap();
    let mut entry = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/container-entry"));
    entry.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display())).envs(&site.env).args(arguments);
    entry.env("TIDEPOLL_CONFIG", &*site.dir).env("STATE_DIRECTORY", site.dir.join("state"));
    Running::start(entry, "").wait()
}

#[test]
fn the_image_runs_no_job_on_a_state_that_would_go_with_the_container() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    enter(&site, &["check"]).exits(0);
    enter(&site, &["run", "--once"]).exits(2).says("is not a volume");
    enter(&site, &["-q", "trigger", "job"]).exits(2).says("is not a volume");
    assert!(site.ids().is_empty());

    let elsewhere = Scratch::new();
    let state = elsewhere.to_str().unwrap();
    enter(&site, &["run", "--once", "--state", state]).exits(0);
    let site = site.with_env("TIDEPOLL_STATE", state);
    enter(&site, &["run", "--once"]).exits(0);
    assert_eq!(site.ids(), [1]);
}

#[test]
fn a_preview_without_a_temporary_folder_names_the_fix() {
    let site = Site::new().with_env("TMPDIR", "/dev/null/tmp");
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let sample = site.dir.join("in/a.csv");
    site.try_run(&["preview", "job", "--input", sample.to_str().unwrap()]).exits(1).says("point TMPDIR");
}
