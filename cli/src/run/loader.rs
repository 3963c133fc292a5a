//! Makes a program that was built against any standard-ABI MPI library load ours, and warns of
//! one that is linked to an MPI with another ABI.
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

use super::{Failure, Program};

const SONAME: &str = "libmpi_abi.so.1";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
const PRELOAD: &str = "LD_PRELOAD";
/// The program may be an argument of a wrapper, such as `gdb`.
const PROGRAMS_EXAMINED: usize = 4;
/// How the libraries of MPICH, Open MPI and their derivatives begin.
const OTHER_ABIS: [&str; 4] = ["libmpi.so", "libmpich.so", "libmpi_cray.so", "libmpi_ibm.so"];

type Variables = Vec<(&'static str, OsString)>;

/// A library that an executable file loads.
struct Dependency {
    program: PathBuf,
    name: String,
    path: PathBuf,
}

/// For each program, the variables that its ranks need.
pub(super) fn prepare(programs: &[Program]) -> Result<Vec<Variables>, Failure> {
    // The tests' copy of the command has another name, and the library beside it may be stale.
    let Some(command) = env::current_exe().ok().filter(|path| path.ends_with("ringbell")) else {
        return Ok(vec![Vec::new(); programs.len()]);
    };
    let (library, mut all, mut foreign) = (library(&command), Vec::new(), None);
    for program in programs {
        let (variables, mut loaded) = match &library {
            Some(library) => redirect(program, library)?,
            None => (Vec::new(), dependencies(program, &[])),
        };
        loaded.retain(|it| OTHER_ABIS.iter().any(|other| it.name.starts_with(other)));
        foreign = foreign.or(loaded.pop());
        all.push(variables);
    }
    if let Some(Dependency { program, name, .. }) = foreign {
        crate::say(&format!(
            "ringbell: warning: {} is linked to another MPI, {name}, so it will not use \
             ringbell, and each rank may run as a job of its own; build it with ringbell's mpicc",
            program.display()
        ));
    }
    Ok(all)
}

/// The variables that make `program` load `library`, and all that it then loads.
fn redirect(program: &Program, library: &Path) -> Result<(Variables, Vec<Dependency>), Failure> {
    let fits = |separators: &[u8]| {
        !library.as_os_str().as_bytes().iter().any(|byte| separators.contains(byte))
    };
    let mut variables = Vec::new();
    if let Some(folder) = library.parent().filter(|_| fits(b":;")) {
        variables.push((SEARCH_PATH, join([Some(folder.into()), program.variable(SEARCH_PATH)])));
    }
    let (mut loaded, ours) = (dependencies(program, &variables), fs::canonicalize(library).ok());
    if loaded.iter().any(|it| it.name == SONAME && fs::canonicalize(&it.path).ok() != ours) {
        if !fits(b": ") {
            let message = format!(
                "the program would load another {SONAME}, because the loader cannot be given the \
                 path {}: install ringbell in a folder with no space or colon in its path",
                library.display()
            );
            return Err(Failure::new(1, message));
        }
        // After the user's own, which may be a profiler.
        variables.push((PRELOAD, join([program.variable(PRELOAD), Some(library.into())])));
        loaded = dependencies(program, &variables);
    }
    Ok((variables, loaded))
}

/// The path of our MPI library: under the command's prefix, or beside it in a build tree.
fn library(command: &Path) -> Option<PathBuf> {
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

/// What `ldd` says of the executable files in the command.
fn dependencies(program: &Program, variables: &[(&str, OsString)]) -> Vec<Dependency> {
    let files = program.command.iter().filter_map(|word| program.locate(word));
    let files: Vec<_> = files.take(PROGRAMS_EXAMINED).collect();
    let Some(mut current) = files.first() else { return Vec::new() };
    let mut ldd = Command::new("ldd");
    ldd.arg("--").args(&files).current_dir(program.resolve(".")).stdin(Stdio::null());
    ldd.envs([SEARCH_PATH, PRELOAD].map(|name| (name, program.variable(name).unwrap_or_default())));
    let listing = ldd.envs(variables.iter().cloned()).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();

    let mut found = Vec::new();
    for line in listing.split(|&byte| byte == b'\n') {
        let heading = line.strip_suffix(b":").map(OsStr::from_bytes);
        current = files.iter().find(|file| Some(file.as_os_str()) == heading).unwrap_or(current);
        let mut words = line.trim_ascii().splitn(3, |&byte| byte == b' ');
        if let (Some(name), Some(b"=>"), Some(place)) = (words.next(), words.next(), words.next()) {
            // An address follows the path.
            let path = place.rsplitn(2, |&byte| byte == b' ').last().unwrap_or_default();
            found.push(Dependency {
                program: current.clone(),
                name: String::from_utf8_lossy(name).into(),
                path: program.resolve(OsStr::from_bytes(path)),
            });
        }
    }
    found
}
