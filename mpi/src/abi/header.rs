//! Writes `include/mpi.h` from the library's own declarations, and checks it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::*;
use crate::errhandler::HandlerFunction;
use crate::op::UserFunction;
use crate::status::{Status, StatusOut};

/// Wraps a declarator, such as `*name`, in a C type.
type Declaration = fn(&str) -> String;

pub(crate) trait Declare {
    fn declare(declarator: &str) -> String;
}

macro_rules! declare {
    ($($(for<$parameter:ident: $bound:ident>)? ($type:ty) => |$name:ident| $text:expr;)*) => {$(
        impl$(<$parameter: $bound>)? Declare for $type {
            fn declare($name: &str) -> String {
                $text
            }
        }
    )*};
}

declare! {
    (c_char) => |name| format!("char {name}");
    (c_int) => |name| format!("int {name}");
    (f64) => |name| format!("double {name}");
    (Aint) => |name| format!("MPI_Aint {name}");
    (LargeCount) => |name| format!("MPI_Count {name}");
    (Status) => |name| format!("MPI_Status {name}");
    (StatusOut) => |name| format!("MPI_Status *{name}");
    (c_void) => |name| format!("void {name}");
    (Option<HandlerFunction>) => |name| format!("MPI_Comm_errhandler_function *{name}");
    (Option<UserFunction<c_int>>) => |name| format!("MPI_User_function *{name}");
    (Option<UserFunction<LargeCount>>) => |name| format!("MPI_User_function_c *{name}");
    for<T: Kind> (Handle<T>) => |name| format!("{} {name}", T::NAME);
    for<T: Declare> (*mut T) => |name| T::declare(&format!("*{name}"));
    for<T: Declare> (*const T) => |name| format!("const {}", <*mut T>::declare(name));
    for<T: Declare> (Out<T>) => |name| <*mut T>::declare(name);
    for<T: Declare> (In<T>) => |name| <*const T>::declare(name);
    for<T: Declare> (ArrayMut<T>) => |name| T::declare(&format!("{name}[]"));
    for<T: Declare> (Array<T>) => |name| format!("const {}", ArrayMut::<T>::declare(name));
    ([c_int; 3]) => |name| format!("int {name}[3]");
}

pub(crate) struct Function {
    pub(crate) name: &'static str,
    pub(crate) result: Declaration,
    pub(crate) parameters: &'static [(&'static str, Declaration)],
}

pub(crate) struct Constants {
    /// File and line, which order the groups in the header.
    pub(crate) place: (&'static str, u32),
    pub(crate) declare: Declaration,
    pub(crate) values: &'static [(&'static str, i64)],
}

inventory::collect!(Function);
inventory::collect!(Constants);

impl Function {
    fn prototype(&self, prefix: &str) -> String {
        let mut parameters: Vec<_> = (self.parameters.iter())
            .map(|(name, declare)| declare(name.trim_start_matches('_')))
            .collect();
        if parameters.is_empty() {
            parameters.push("void".into());
        }
        (self.result)(&format!("{prefix}{}({});\n", self.name, parameters.join(", ")))
    }
}

impl Constants {
    fn type_name(&self) -> String {
        (self.declare)("").trim().into()
    }

    fn definitions(&self) -> String {
        let type_name = self.type_name();
        let define = |&(name, value): &(&str, i64)| match type_name.as_str() {
            "int" if value < 0 => format!("#define {name} ({value})\n"),
            "int" => format!("#define {name} {value}\n"),
            _ => format!("#define {name} (({type_name}){value:#x})\n"),
        };
        self.values.iter().map(define).collect()
    }
}

fn functions() -> Vec<&'static Function> {
    let mut functions: Vec<_> = inventory::iter::<Function>().collect();
    functions.sort_by_key(|function| function.name);
    functions
}

fn constants() -> Vec<&'static Constants> {
    let mut groups: Vec<_> = inventory::iter::<Constants>().collect();
    groups.sort_by_key(|group| group.place);
    groups
}

const STRUCTURES: &str = "\
typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;
";

/// C allows these to be repeated, if they agree.
fn type_aliases() -> String {
    // Each kind of handle has a null constant.
    let handles: BTreeSet<_> = (constants().iter())
        .map(|group| group.type_name())
        .filter(|name| name.starts_with("MPI_") && !name.ends_with('*'))
        .map(|name| format!("typedef struct MPI_ABI_{} *{name};\n", &name[4..]))
        .collect();
    let handles = String::from_iter(handles);
    format!(
        "\
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;

{handles}
typedef void MPI_Comm_errhandler_function(MPI_Comm *comm, int *code, ...);
typedef void MPI_User_function(void *in, void *inout, int *count, MPI_Datatype *datatype);
typedef void MPI_User_function_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *datatype);
"
    )
}

fn header() -> String {
    let aliases = type_aliases();
    let constants = Vec::from_iter(constants().iter().map(|group| group.definitions())).join("\n");
    let [standard, profiling] =
        ["", "P"].map(|prefix| String::from_iter(functions().iter().map(|f| f.prototype(prefix))));
    format!(
        "\
/* ringbell's part of the MPI 5.0 standard ABI.
 * Generated by `UPDATE_HEADER=1 cargo test -p ringbell-mpi header`; do not edit. */
#ifndef RINGBELL_MPI_H
#define RINGBELL_MPI_H

#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

{aliases}
{STRUCTURES}
{constants}
{standard}
{profiling}
#ifdef __cplusplus
}}
#endif

#endif
"
    )
}

#[test]
fn committed_header_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/mpi.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, header()).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == header(),
        "include/mpi.h is stale: run `UPDATE_HEADER=1 cargo test -p ringbell-mpi header`"
    );
}

/// A program that compiles only if the header before it declares our types and functions alike,
/// and prints that header's constants and the layout of its status.
fn probe() -> String {
    let mut source = format!("#include <stddef.h>\n#include <stdio.h>\n{}", type_aliases());
    for function in functions() {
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
        for (name, _) in group.values {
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

#[test]
#[ignore = "needs MPICH 5: set MPICH_ABI_HEADER to its include/mpi_abi.h"]
fn values_and_signatures_are_those_of_mpich() {
    let theirs = env::var_os("MPICH_ABI_HEADER")
        .expect("set MPICH_ABI_HEADER to the path of MPICH's include/mpi_abi.h");
    let theirs = run_probe(theirs.as_ref());
    let ours = run_probe(&Path::new(env!("CARGO_MANIFEST_DIR")).join("include/mpi.h"));
    assert!(ours.contains("MPI_COMM_WORLD"));
    assert_eq!(ours.lines().count(), theirs.lines().count());
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs);
    }
}
