//! Makes a program that was built against any standard-ABI MPI library load ours.
//!
//! `LD_LIBRARY_PATH` is enough, except for a program with an `RPATH`, which needs `LD_PRELOAD`.
//! That is not set for every program, since it would also replace the functions of an MPI library
//! with another ABI.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::fs::{Access, access};

use super::Failure;

const SONAME: &str = "libmpi_abi.so.1";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
const PRELOAD: &str = "LD_PRELOAD";
/// The program may be an argument of a wrapper, such as `gdb`.
const PROGRAMS_EXAMINED: usize = 4;

/// The variables that the ranks of `command` need.
pub(super) fn variables(command: &[OsString]) -> Result<Vec<(&'static str, OsString)>, Failure> {
    let Some(library) = library() else {
        return Ok(Vec::new());
    };
    let fits = |separators: &[u8]| {
        !library.as_os_str().as_bytes().iter().any(|byte| separators.contains(byte))
    };
    let mut variables = Vec::new();
    if let Some(folder) = library.parent().filter(|_| fits(b":;")) {
        variables.push((SEARCH_PATH, join([Some(folder.into()), env::var_os(SEARCH_PATH)])));
    }
    if finds_another(command, &library, &variables) {
        if !fits(b": ") {
            let message = format!(
                "the program would load another {SONAME}, and the loader cannot be told of {}: \
                 install ringbell in a folder with no space or colon in its path",
                library.display()
            );
            return Err(Failure::new(1, message));
        }
        // After the user's own, which may be a profiler.
        variables.push((PRELOAD, join([env::var_os(PRELOAD), Some(library.into())])));
    }
    Ok(variables)
}

/// The path of our MPI library: under this command's prefix, or beside it in a build tree.
fn library() -> Option<PathBuf> {
    // The tests' copy of the command has another name, and the library beside it may be stale.
    let command = env::current_exe().ok().filter(|path| path.ends_with("ringbell"))?;
    let built = command.with_file_name("libmpi_abi.so");
    if built.exists() {
        // Cargo does not make this name.
        let named = command.with_file_name(SONAME);
        let _ = symlink("libmpi_abi.so", &named);
        return Some(if named.exists() { named } else { built });
    }
    // In a folder of its own, so that the prefix's other libraries do not come first too.
    Some(command.parent()?.with_file_name("lib").join("ringbell").join(SONAME))
        .filter(|path| path.exists())
}

/// Joins a search path. Empty entries are dropped, since they would mean the working directory.
fn join(entries: [Option<OsString>; 2]) -> OsString {
    let entries: Vec<_> = entries.into_iter().flatten().filter(|entry| !entry.is_empty()).collect();
    entries.join(OsStr::new(":"))
}

fn finds_another(command: &[OsString], library: &Path, variables: &[(&str, OsString)]) -> bool {
    let programs: Vec<_> = command.iter().filter_map(locate).take(PROGRAMS_EXAMINED).collect();
    let mut ldd = Command::new("ldd");
    ldd.arg("--").args(programs).envs(variables.iter().cloned()).stdin(Stdio::null());
    let listing = ldd.output().map(|output| output.stdout).unwrap_or_default();
    let mut found = listing.split(|&byte| byte == b'\n').filter_map(|line| {
        line.trim_ascii().strip_prefix(SONAME.as_bytes())?.strip_prefix(b" => ")
    });
    let ours = fs::canonicalize(library).ok();
    found.any(|place| {
        // An address follows the path.
        let path = place.rsplitn(2, |&byte| byte == b' ').last().unwrap_or_default();
        fs::canonicalize(OsStr::from_bytes(path)).ok() != ours
    })
}

/// The executable file that an argument names, if any.
fn locate(argument: &OsString) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if argument.as_bytes().contains(&b'/') {
        return Some(argument.into()).filter(is_program);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(argument)).find(is_program)
}
