//! Compares our header with another library's rendering of the ABI.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::{aliases, constants, functions};

/// Extensions start with `MPIX_`.
fn is_standard(name: &str) -> bool {
    name.trim_start_matches('P').starts_with("MPI_")
}

/// A program that compiles only if the header before it declares our types and functions alike,
/// and prints that header's constants and the layout of its status.
fn probe() -> String {
    let mut source = format!("#include <stddef.h>\n#include <stdio.h>\n{}", aliases());
    for function in functions().iter().filter(|function| is_standard(function.name)) {
        for prefix in ["", "P"] {
            source += &format!("typedef __typeof__({prefix}{0}) {prefix}has_{0};\n", function.name);
            source += &function.prototype(prefix);
        }
    }
    source += "#define SHOW(value) printf(\"%s %ld\\n\", #value, (long)(value))\n";
    source += "int main(void) {\nSHOW(sizeof(MPI_Status));\nSHOW(_Alignof(MPI_Status));\n";
    for field in ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"] {
        source += &format!("SHOW(offsetof(MPI_Status, {field}));\n");
    }
    for group in constants() {
        for (name, _) in group.values.iter().filter(|(name, _)| is_standard(name)) {
            source += &format!("SHOW(_Generic({name}, {}: {name}));\n", group.type_name());
        }
    }
    source + "}\n"
}

fn run_probe(header: &Path) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("probe.c"), folder.path().join("probe"));
    fs::write(&source, probe()).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c11", "-Werror", "-include"]);
    compiler.arg(header).arg(source).arg("-o").arg(&program);
    assert!(compiler.status().unwrap().success(), "{header:?} differs");
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

/// The words of a header that are the standard's names.
fn names(header: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(header).unwrap();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let internal = |word: &&str| {
        word.starts_with("MPI_ABI_") || ["MPI_H_ABI", "MPI_T", "PMPI_T"].contains(word)
    };
    words.filter(|word| is_standard(word) && !internal(word)).map(String::from).collect()
}

#[test]
#[ignore = "needs MPICH 5: set MPICH_ABI_HEADER to its include/mpi_abi.h"]
fn names_values_and_signatures_are_those_of_mpich() {
    let theirs = env::var_os("MPICH_ABI_HEADER")
        .expect("set MPICH_ABI_HEADER to the path of MPICH's include/mpi_abi.h");
    let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/mpi.h");
    let missing = &names(theirs.as_ref()) - &names(&ours);
    assert!(missing.is_empty(), "we lack {missing:?}");
    let (ours, theirs) = (run_probe(&ours), run_probe(theirs.as_ref()));
    assert!(ours.contains("MPI_COMM_WORLD"));
    assert_eq!(ours.lines().count(), theirs.lines().count());
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs);
    }
}
