//! `ringbell rxe`: unpacks the scripts that provide a soft-RoCE device, and becomes the main one.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, io};

use crate::say;

/// The status with which the scripts, too, report that they could not run the command.
const CANNOT_RUN: u8 = 125;

/// `scripts/` holds symbolic links into `ci/`, which `cargo package` replaces with the files.
const SCRIPTS: [(&str, &str); 5] = [
    ("rxe", include_str!("../scripts/rxe")),
    ("rxe-image", include_str!("../scripts/rxe-image")),
    ("rxe-init", include_str!("../scripts/rxe-init")),
    ("rxe-guest", include_str!("../scripts/rxe-guest")),
    ("install-packages", include_str!("../scripts/install-packages")),
];

/// Returns only if the script could not be started.
pub(crate) fn run(words: &[OsString]) -> ExitCode {
    let problem = match unpack() {
        Ok(folder) => {
            // The script removes the folder that `RXE_UNPACKED` names.
            let mut bash = Command::new("bash");
            let error = bash
                .arg("--")
                .arg(folder.join("rxe"))
                .args(words)
                .env("RXE_UNPACKED", &folder)
                .exec();
            let _ = fs::remove_dir_all(folder);
            format!("cannot start bash: {error}; install it, or add its folder to PATH")
        }
        Err(error) => format!(
            "cannot write to {}: {error}; set TMPDIR to a folder of your own",
            env::temp_dir().display()
        ),
    };
    say(&format!("ringbell rxe: {problem}"));
    CANNOT_RUN.into()
}

fn unpack() -> io::Result<PathBuf> {
    let folder = env::temp_dir().join(format!("ringbell-rxe.{:x}", getrandom::u64()?));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let written = SCRIPTS.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text));
    written.inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
    Ok(folder)
}
