//! The docs and the example jobs agree with the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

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
        command.envs(name.map(|name| (name, "a-value-that-is-long-enough")));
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

/// Dotted keys, down through nested tables and through the choices of a table.
fn keys_of(schema: &Value, prefix: &str, keys: &mut BTreeSet<String>) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        keys.insert(format!("{prefix}{key}"));
        keys_of(inner, &format!("{prefix}{key}."), keys);
    }
    for choice in ["oneOf", "anyOf"].iter().filter_map(|word| schema[word].as_array()).flatten() {
        keys_of(choice, prefix, keys);
    }
}

/// In the reference, a comment such as `<!-- keys of: source.file source.sftp -->` stands above each table
/// of keys, and `source.*` means every type.
#[test]
fn the_job_reference_has_exactly_the_keys_of_the_schema() {
    let schema: Value = serde_json::from_str(&Site::new().run(&["schema"]).stdout).unwrap();
    let mut real = BTreeMap::<String, BTreeSet<String>>::new();
    keys_of(&schema, "", real.entry("job".into()).or_default());
    for (table, definition) in schema["$defs"].as_object().unwrap() {
        for kind in definition["oneOf"].as_array().unwrap() {
            keys_of(kind, "", real.entry(format!("{table}.{}", kind["title"].as_str().unwrap())).or_default());
        }
    }

    let mut documented = BTreeMap::<String, BTreeSet<String>>::new();
    let reference = fs::read_to_string(Path::new(ROOT).join("docs/jobs.md")).unwrap();
    for section in reference.split("<!-- keys of: ").skip(1) {
        let (owners, rest) = section.split_once(" -->").unwrap();
        let rows = rest.trim_start().lines().take_while(|line| line.starts_with('|'));
        let keys: Vec<&str> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
        for owner in owners.split(' ') {
            let is_meant =
                |name: &&String| owner.strip_suffix('*').map_or(*name == owner, |table| name.starts_with(table));
            assert!(real.keys().any(|name| is_meant(&name)), "there is no {owner}");
            for name in real.keys().filter(is_meant) {
                documented.entry(name.clone()).or_default().extend(keys.iter().map(|key| (*key).to_owned()));
            }
        }
    }
    let differ = |(name, keys): (&String, &BTreeSet<String>)| {
        let odd: Vec<_> = keys.symmetric_difference(documented.get(name)?).collect();
        (!odd.is_empty()).then(|| format!("{name}: {odd:?}\n"))
    };
    assert_eq!(documented.len(), real.len());
    assert_eq!(real.iter().filter_map(differ).collect::<String>(), "", "keys that only one of the two has");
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
