//! The floors of `src/` depend one way.

use std::fs;
use std::path::{Path, PathBuf};

const FLOORS: [&str; 11] = [
    "base", "os", "verbs", "memory", "link", "connect", "protocol", "progress", "endpoint", "job",
    "node",
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Every line of every floor, without its comment: the floor's index, where it is, and its code.
fn lines() -> Vec<(usize, String, String)> {
    let mut lines = Vec::new();
    for (floor, name) in FLOORS.iter().enumerate() {
        for file in files(&source().join(name)) {
            for (index, line) in fs::read_to_string(&file).unwrap().lines().enumerate() {
                let code = line.split("//").next().unwrap().into();
                lines.push((floor, format!("{}:{}", file.display(), index + 1), code));
            }
        }
    }
    lines
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

#[test]
fn there_is_nothing_beside_the_floors() {
    for entry in fs::read_dir(source()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "lib.rs" || FLOORS.contains(&&*name), "{name} belongs on a floor");
    }
}

/// A path has to name its floor: one through the crate's exports would hide where it leads.
#[test]
fn a_floor_uses_only_those_before_it() {
    let mut paths = 0;
    for (floor, place, code) in lines() {
        for path in code.split("crate::").skip(1) {
            let used = FLOORS.iter().position(|name| words(path).next() == Some(name));
            assert!(used.is_some_and(|used| used <= floor), "{place}: {code}");
            paths += 1;
        }
        assert!(!code.contains("super::super::"), "{place}: {code}");
    }
    assert!(paths > 100);
}

#[test]
fn only_links_and_jobs_name_a_kind_of_link() {
    let kinds = ["LinkKind", "LinkChoice", "ShmLink", "RdmaLink", "TcpLink", "Shm", "Tcp", "Rdma"];
    for (floor, place, code) in lines() {
        let names_one = words(&code).any(|word| kinds.contains(&word));
        assert!(!names_one || ["link", "job"].contains(&FLOORS[floor]), "{place}: {code}");
    }
}
