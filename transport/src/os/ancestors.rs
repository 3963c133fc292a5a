//! The processes above this one: a rank's wrappers, and then its launcher.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, getppid};

/// The parent first. Without `/proc`, only the parent.
pub(crate) fn ancestors() -> impl Iterator<Item = Ancestor> {
    let parent = |child: &Ancestor| {
        Pid::from_raw(child.field("status", "PPid")?.parse().ok()?).map(Ancestor)
    };
    // Bounded, since the `/proc` of another namespace can lead in a circle.
    std::iter::successors(getppid().map(Ancestor), parent).take(256)
}

pub(crate) struct Ancestor(pub(crate) Pid);

impl Ancestor {
    /// One of its files in `/proc`, or nothing if that cannot be read.
    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        fs::read(format!("/proc/{}/{file}", self.0.as_raw_pid())).unwrap_or_default()
    }

    /// The value of a `name: value` line of such a file.
    pub(crate) fn field(&self, file: &str, name: &str) -> Option<String> {
        let bytes = self.read(file);
        let text = String::from_utf8_lossy(&bytes);
        text.lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
    }

    /// Whether it started with the values that we have for these variables.
    pub(crate) fn shares_variables(&self, names: &[&str]) -> bool {
        let environment = self.read("environ");
        names.iter().all(|name| {
            let value = std::env::var_os(name).unwrap_or_default();
            let entry = [name.as_bytes(), b"=", value.as_bytes()].concat();
            environment.split(|&byte| byte == 0).any(|theirs| theirs == entry)
        })
    }
}
