//! Links within the manual, and from the source to it, lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// GitHub's anchor for a heading.
pub fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = walkdir::WalkDir::new(Path::new(ROOT).join(folder)).into_iter().flatten();
    entries.map(walkdir::DirEntry::into_path).filter(|path| path.is_file())
}

fn pages() -> impl Iterator<Item = PathBuf> {
    files_in("docs").filter(|path| path.extension().is_some_and(|end| end == "md"))
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Whether `link`, followed from the file `from`, finds its file and heading.
fn resolves(from: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line.trim_start_matches('#').trim()) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_link_in_the_manual_resolves() {
    // A code span is matched too, so that nothing in it is taken for a link.
    let links = Regex::new(r"`[^`\n]*`|\]\(([^)\s:]+)\)").unwrap();
    let mut broken = Vec::new();
    for page in pages().chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name))) {
        for link in links.captures_iter(&prose(&page)).filter_map(|found| found.get(1)) {
            if !resolves(&page, link.as_str()) {
                broken.push(format!("{}: {}", page.display(), link.as_str()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let (links, readme) = (Regex::new(r"docs/[\w-]+\.md(#[\w-]+)?").unwrap(), Path::new(ROOT).join("README.md"));
    let mut broken = Vec::new();
    for file in ["src", "lib", "config"].into_iter().flat_map(files_in) {
        for link in links.find_iter(&String::from_utf8_lossy(&fs::read(&file).unwrap())) {
            if !resolves(&readme, link.as_str()) {
                broken.push(format!("{}: {}", file.display(), link.as_str()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_tables_of_the_readme_link_every_page() {
    let readme = prose(&Path::new(ROOT).join("README.md"));
    let rows: String = readme.lines().filter(|line| line.starts_with('|')).collect();
    let is_linked = |page: &PathBuf| rows.contains(&format!("]({})", page.strip_prefix(ROOT).unwrap().display()));
    let missing: Vec<_> = pages().filter(|page| !is_linked(page)).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}
