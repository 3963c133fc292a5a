//! `ringbell run` makes a program load our MPI library, whichever it was built against.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use ringbell_integration::{launcher, mpi_library};

use super::job;

const OTHER_MPI: &str = r#"
#include <string.h>
int MPI_Get_library_version(char *text, int *length) { *length = 5; return !strcpy(text, "other"); }
"#;
const PROGRAM: &str = r#"
#include <stdio.h>
int MPI_Get_library_version(char *text, int *length);
int main(void) { static char text[8192]; int length; MPI_Get_library_version(text, &length); puts(text); }
"#;

fn compile(folder: &Path, source: &str, arguments: &str) {
    fs::write(folder.join("source.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(folder).arg("source.c").args(arguments.split(' '));
    assert!(compiler.status().unwrap().success());
}

#[test]
fn ours_is_found_first_but_replaces_no_other_abi() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = scratch.path();
    for library in ["libmpi_abi.so.1", "libmpi.so.12"] {
        compile(folder, OTHER_MPI, &format!("-shared -fPIC -Wl,-soname,{library} -o {library}"));
    }
    for (program, flags) in [
        ("bare", "libmpi_abi.so.1"),
        ("runpath", "libmpi_abi.so.1 -Wl,--enable-new-dtags,-rpath,$ORIGIN"),
        ("rpath", "libmpi_abi.so.1 -Wl,--disable-new-dtags,-rpath,$ORIGIN"),
        ("foreign", "libmpi.so.12 -Wl,--disable-new-dtags,-rpath,$ORIGIN"),
    ] {
        compile(folder, PROGRAM, &format!("-o {program} {flags}"));
    }
    for name in ["build", "prefix/bin", "prefix/lib/ringbell"] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }

    for (command, library) in [
        ("build/ringbell", "build/libmpi_abi.so"),
        ("prefix/bin/ringbell", "prefix/lib/ringbell/libmpi_abi.so.1"),
    ] {
        fs::hard_link(launcher(), folder.join(command)).unwrap();
        symlink(mpi_library(), folder.join(library)).unwrap();
        for (program, expected) in [
            ("./bare", "ringbell"),
            ("./runpath", "ringbell"),
            ("./rpath", "ringbell"),
            ("env A=1 ./rpath", "ringbell"),
            ("-x LD_LIBRARY_PATH=. -wdir . runpath", "ringbell"),
            ("./foreign", "other"),
            ("./bare : -n 2 env ./foreign : ./foreign", "other"),
        ] {
            let job =
                job(1).without_launcher().env("FOLDER", folder).env("LD_LIBRARY_PATH", folder);
            let script = format!("cd \"$FOLDER\" && {command} run -np 1 {program}");
            let outcome = job.run_script(&script);
            let warning = "warning: ./foreign is linked to another MPI, libmpi.so.12";
            let warnings = outcome.assert_stdout(expected).stderr.matches(warning).count();
            assert_eq!(
                (warnings, outcome.stderr.lines().count()),
                (usize::from(expected == "other"), warnings)
            );
        }
    }
}
