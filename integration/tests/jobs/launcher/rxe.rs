//! `ringbell rxe`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ringbell::op::Sum;
use ringbell_integration::launcher;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;

/// Set when `ringbell rxe` runs this executable again.
const INSIDE: &str = "RXE_TEST_INSIDE";

fn rxe() -> Command {
    let mut command = Command::new(launcher());
    command.arg("rxe").env_remove("RINGBELL_LINK");
    command
}

/// Runs the command, and checks its status and that it leaves no temporary file.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> Output {
    let temporary = tempdir().unwrap();
    let output = command.env("TMPDIR", temporary.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0, "{output:?}");
    output
}

#[track_caller]
fn assert_contains(stream: &[u8], part: &str) {
    let text = String::from_utf8_lossy(stream);
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn the_help_names_the_command_that_was_typed() {
    let help = finish(rxe().arg("--help"), 0).stdout;
    assert_contains(&help, "Usage: ringbell rxe COMMAND");
    assert_eq!(finish(&mut rxe(), 2).stderr, help);
    let help = String::from_utf8(help).unwrap();
    assert!(!help.contains("ci/") && !help.contains(".md"), "{help}");

    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut script = Command::new("bash");
    script.args(["ci/rxe", "-h"]).current_dir(checkout);
    assert_contains(&finish(&mut script, 0).stdout, "Usage: ci/rxe COMMAND");
}

#[test]
fn a_mistake_is_refused_before_anything_boots() {
    let refusal = |command: &mut Command| finish(command, 2).stderr;
    assert_contains(&refusal(rxe().args(["-n", "4"])), "ringbell rxe: there is no option '-n'");
    assert_contains(&refusal(rxe().args(["--prepare", "true"])), "takes no command");
    for name in ["RXE_SECONDS", "RXE_MIB", "RXE_NODE", "RXE_CABLE"] {
        // These options belong to the command, so the variable is the only mistake.
        let stderr = refusal(rxe().args(["true", "--help", "-n"]).env(name, "a lot"));
        assert_contains(&stderr, &format!("ringbell rxe: {name} must be"));
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let output = rxe().arg("true").env("TMPDIR", "/dev/null/tmp").output().unwrap();
    assert_eq!(output.status.code(), Some(125), "{output:?}");
    assert_contains(&output.stderr, "ringbell rxe: cannot write to /dev/null/tmp");
    if cfg!(target_arch = "x86_64") {
        let mut command = rxe();
        command.arg("true").env("RXE_VM", "1").env("RXE_CACHE", "/dev/null/cache");
        let stderr = finish(&mut command, 125).stderr;
        assert_contains(&stderr, "ringbell rxe: cannot write to /dev/null/cache");
    }
}

/// Runs the calling test again under `rxe`, where its ranks must use the device.
fn runs_a_test_on_the_device(mut rxe: Command) {
    if env::var_os(INSIDE).is_some() {
        let results = ringbell::testing::run(2, |world| {
            let mut sum = [world.rank() + 1];
            world.allreduce(&mut sum, Sum)?;
            Ok((sum[0], world.link_to(1 - world.rank())?))
        });
        assert_eq!(results, [(3, "verbs"); 2]);
        assert_eq!(env::var("CARGO_BIN_EXE_my-tool").unwrap(), "two\nlines");
        return;
    }
    let parent = tempdir().unwrap();
    let folder = parent.path().join("a project's folder");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("input"), "a file|").unwrap();
    let script =
        r#""$0" --ignored --exact "$1" >&2 && shift && cat input && printf '%s|' "$@"; exit 7"#;
    let words: [&[u8]; 6] = [b"--help", b"--", b"", b"two  words", b"'$HOME' *\n", b"\xff\xfe"];
    rxe.args(["bash", "-c", script])
        .arg(env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .args(words.map(OsStr::from_bytes))
        .envs([(INSIDE, "1"), ("CARGO_BIN_EXE_my-tool", "two\nlines")])
        .current_dir(folder);
    let output = finish(&mut rxe, 7);
    assert_contains(&output.stderr, "1 passed");
    assert_eq!(output.stdout, [b"a file|", &words.join(&b'|')[..], b"|"].concat());
}

fn in_a_virtual_machine() -> Command {
    let mut command = rxe();
    command.env("RXE_VM", "1").env("RXE_MIB", "1024");
    command
}

#[test]
#[ignore = "needs an RDMA device: run it under ci/rxe"]
fn it_uses_the_device_of_the_host() {
    runs_a_test_on_the_device(rxe());
}

#[test]
#[ignore = "needs QEMU: ci/test-verbs runs it"]
fn qemu_provides_a_device() {
    runs_a_test_on_the_device(in_a_virtual_machine());
}

#[test]
#[ignore = "needs QEMU: ci/test-verbs runs it"]
fn qemu_ends_with_a_signal() {
    finish(in_a_virtual_machine().arg("--prepare"), 0);
    for signal in [Signal::HUP, Signal::TERM, Signal::KILL] {
        let temporary = tempdir().unwrap();
        let folders = || fs::read_dir(&temporary).unwrap().flatten().map(|entry| entry.path());
        let mut command = in_a_virtual_machine();
        command.args(["sh", "-c", "sleep 60; echo survived"]).env("TMPDIR", temporary.path());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let started = Instant::now();
        while !folders().any(|folder| qemu_runs_in(&folder)) {
            assert!(started.elapsed() < Duration::from_secs(60), "QEMU has not started");
            thread::sleep(Duration::from_millis(20));
        }
        let folder = folders().next().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        // QEMU holds the pipes too, so this also waits for its end.
        let output = child.wait_with_output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(signal == Signal::KILL || !folder.exists(), "{signal:?} left {folder:?}");
    }
}

fn qemu_runs_in(folder: &Path) -> bool {
    let folder = folder.canonicalize().unwrap();
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).any(|process| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder)
            && fs::read(process.join("comm")).is_ok_and(|name| name.starts_with(b"qemu"))
    })
}
