//! Compiles each `c/NAME.c`, `c/NAME.cpp` and folder `c/NAME/` into a program. This happens here
//! because the machine that runs the tests on soft-RoCE is too slow to compile.
//!
//! It also builds the simulated adapter from `sim/`.
//!
//! Cargo may not have built `libmpi_abi` yet, so the programs are linked against an import library
//! that has its name and the header's symbols. They load the real one when they run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PROGRAMS: &str = "c";
const SIM: &str = "sim";
const INCLUDE: &str = "../mpi/include";
const FLAGS: [&str; 5] = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// The variable that names it, and its usual name.
type Compiler = (&'static str, &'static str);
const CC: Compiler = ("CC", "cc");
const CXX: Compiler = ("CXX", "c++");

fn main() {
    println!("cargo::rerun-if-changed={PROGRAMS}");
    println!("cargo::rerun-if-changed={SIM}");
    println!("cargo::rerun-if-changed={INCLUDE}");
    println!("cargo::rerun-if-env-changed=CC");
    println!("cargo::rerun-if-env-changed=CXX");
    let programs: Vec<_> = entries(Path::new(PROGRAMS))
        .map(|path| (sources(&path), path))
        .filter(|(sources, _)| !sources.is_empty())
        .collect();
    if programs.is_empty() {
        return;
    }

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    simulated_adapter(&out.join(SIM));
    let library = import_library(&out);
    for (sources, path) in programs {
        let program = out.join(path.file_stem().expect("it has a name"));
        let compiler = if path.extension().is_some_and(|it| it == "cpp") { CXX } else { CC };
        compile(compiler, &program, |compiler| {
            compiler
                .args(FLAGS)
                .args(["-I", PROGRAMS, "-I", INCLUDE])
                .args(sources)
                // A program that names no MPI function loads the library itself.
                .arg("-Wl,--as-needed")
                .arg(&library)
                .args(["-ldl", "-lm"])
        });
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.expect("the folder is readable").path())
}

/// The source files of a program, which is one of them or their folder.
fn sources(program: &Path) -> BTreeSet<PathBuf> {
    entries(program)
        .chain([program.to_owned()])
        .filter(|path| {
            path.extension().is_some_and(|extension| extension == "c" || extension == "cpp")
        })
        .collect()
}

fn simulated_adapter(out: &Path) {
    fs::create_dir_all(out).expect("OUT_DIR is writable");
    let source = |name| Path::new(SIM).join(name);
    let mut files = sources(Path::new(SIM));
    files.retain(|file| !["check.c", "control.c"].map(source).contains(file));
    let library = out.join("libibverbs.so.1");
    compile(CC, &library, |compiler| {
        compiler.args(FLAGS).args(["-D_GNU_SOURCE", "-shared", "-fPIC"]).args(files)
    });
    compile(CC, &out.join("sim-control"), |compiler| {
        let files = ["control.c", "delivery.c", "fabric.c", "ports.c"].map(source);
        compiler.args(FLAGS).arg("-D_GNU_SOURCE").args(files)
    });
    compile(CC, &out.join("sim-check"), |compiler| {
        compiler.args(FLAGS).arg(source("check.c")).arg(&library)
    });
}

fn import_library(out: &Path) -> PathBuf {
    let header = fs::read_to_string(Path::new(INCLUDE).join("mpi.h")).expect("mpi.h is readable");
    let functions: BTreeSet<_> = header
        .split('(')
        .filter_map(|before| before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next())
        .filter(|name| name.starts_with("MPI") || name.starts_with("PMPI"))
        .map(|name| format!("void {name}(void) {{}}\n"))
        .collect();
    let (source, library) = (out.join("import.c"), out.join("import.so"));
    fs::write(&source, String::from_iter(functions)).expect("OUT_DIR is writable");
    compile(CC, &library, |compiler| {
        compiler.args(["-shared", "-fPIC", "-Wl,-soname,libmpi_abi.so.1"]).arg(source)
    });
    library
}

fn compile(
    (variable, usual): Compiler,
    product: &Path,
    arguments: impl FnOnce(&mut Command) -> &mut Command,
) {
    let mut compiler = Command::new(env::var_os(variable).unwrap_or(usual.into()));
    arguments(&mut compiler).arg("-o").arg(product);
    let output = compiler.output().expect("the compiler starts");
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    assert!(output.status.success(), "{compiler:?} failed");
}
