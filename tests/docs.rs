//! The docs and the example jobs agree with the binary.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(Path::new(ROOT).join(folder)).sort_by_file_name().into_iter().flatten();
    entries
        .map(walkdir::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|end| end == extension))
        .collect()
}

/// Runs `check` on `file`, with a value for each `${NAME}` in it. Gives what is wrong.
fn check(site: &Site, file: &Path) -> Option<String> {
    let mut command = std::process::Command::new(site.command(&[]).get_program());
    for reference in fs::read_to_string(file).unwrap().split("${").skip(1) {
        let name = reference.split('}').next().filter(|name| !name.contains(':'));
        command.envs(
            name.map(|name| (name, if name.ends_with("SAS_TOKEN") { "sig=a" } else { "LongEnoughAndBase64AsWell000" })),
        );
    }
    let output = command.arg("-c").arg(file).arg("check").output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn every_example_job_passes_check() {
    let (site, files) = (Site::new(), files_in("config", "toml"));
    assert!(files.len() > 3);
    assert_eq!(files.iter().filter_map(|file| check(&site, file)).collect::<String>(), "");
}

/// A block may show a part of a job. It is given the source or sink that it leaves out.
fn completed(block: &str) -> String {
    let has = |table: &str| {
        block
            .lines()
            .any(|line| [format!("[{table}]"), format!("[[{table}]]")].iter().any(|head| line.starts_with(head)))
    };
    let source = if has("source") { "" } else { FROM_FOLDER };
    let sink = if has("sink") { "" } else { TO_FOLDER };
    // `[sink.csv]` and `[[sink.transform]]` belong to the sink above them.
    let parts = if block.contains("[sink.") && !has("sink") { [sink, block, source] } else { [block, source, sink] };
    parts.join("\n").replace("${file:", "${SECRET_FILE:-")
}

#[test]
fn every_job_in_the_docs_passes_check() {
    let (site, mut faults, mut blocks) = (Site::new(), String::new(), 0);
    for page in files_in("docs", "md").into_iter().chain(files_in("README.md", "md")) {
        let text = fs::read_to_string(&page).unwrap();
        // A page may show a file that its job needs, below that file's name.
        for (opening, ending) in [("`:\n\n```json\n", ".json"), ("`:\n\n```text\n", ".txt")] {
            for (before, after) in text.split(opening).zip(text.split(opening).skip(1)) {
                let name = before.rsplit('`').next().filter(|name| name.ends_with(ending));
                name.inspect(|name| site.put(name, after.split("```").next().unwrap()));
            }
        }
        for (index, rest) in text.split("```toml\n").skip(1).enumerate() {
            let name = format!("{}-block-{}.toml", page.file_stem().unwrap().display(), index + 1);
            site.put(&name, completed(rest.split("```").next().unwrap()));
            faults.extend(check(&site, &site.dir.join(&name)));
            fs::remove_file(site.dir.join(name)).unwrap();
            blocks += 1;
        }
    }
    assert!(blocks > 10);
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn the_docs_name_every_route_field_and_metric() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let daemon = site.daemon();
    let page = |name: &str| fs::read_to_string(Path::new(ROOT).join("docs").join(name)).unwrap();
    let (api, operations) = (page("api.md"), page("operations.md"));
    for path in daemon.get("/openapi.json").json()["paths"].as_object().unwrap().keys() {
        assert!(api.contains(path), "{path}");
    }
    for field in daemon.job("job").as_object().unwrap().keys() {
        assert!(api.contains(&format!("`{field}`")), "{field}");
    }
    let metrics = daemon.get("/metrics").body;
    let names: Vec<&str> = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.len() > 10 && names.iter().all(|name| operations.contains(name)), "{names:?}");
}
