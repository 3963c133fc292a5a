//! The description of a job.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::running::{Expectation, STDERR, STDOUT};
use crate::sim::{self, Fabric};
use crate::{Link, Outcome, Running, events};
use crate::{launcher, mpi_library, rank, this_executable};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The only settings that a job inherits: they depend on the machine, not on the test.
const DEVICE_CHOICE: [&str; 5] = [
    "RINGBELL_DEVICE",
    "RINGBELL_PORT",
    "RINGBELL_GID_INDEX",
    "RINGBELL_PKEY_INDEX",
    "RINGBELL_SOFT_NICE",
];

/// A job that has not started. Unless told otherwise, it must exit with 0.
#[must_use]
pub struct Job {
    link: Link,
    /// `None` for a process with no launcher.
    ranks: Option<usize>,
    /// Tests run side by side, and bound jobs would all take the first cores.
    bound: bool,
    under: Vec<OsString>,
    options: Vec<OsString>,
    wrapper: Vec<OsString>,
    arguments: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    stdin: Option<Stdio>,
    stdout: Option<Stdio>,
    expectation: Expectation,
}

impl Job {
    pub(crate) fn new(link: Link, ranks: usize) -> Self {
        Self {
            link,
            ranks: Some(ranks),
            bound: false,
            under: Vec::new(),
            options: Vec::new(),
            wrapper: Vec::new(),
            arguments: Vec::new(),
            variables: Vec::new(),
            stdin: None,
            stdout: None,
            expectation: Expectation {
                status: Some(0),
                in_stderr: Vec::new(),
                limit: Duration::from_secs(if link == Link::Verbs { 300 } else { 60 }),
            },
        }
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Uses this fabric, and not one of its own. Only [`Link::Sim`] has one.
    pub fn fabric(self, fabric: &Fabric) -> Self {
        self.env(sim::FABRIC, &fabric.folder)
    }

    /// Adds an argument, which a rank's body reads with [`argument`](crate::argument).
    pub fn arg(mut self, value: impl ToString) -> Self {
        self.arguments.push(value.to_string().into());
        self
    }

    /// Adds several arguments.
    pub fn args(self, values: impl IntoIterator<Item = impl ToString>) -> Self {
        values.into_iter().fold(self, Self::arg)
    }

    /// Changes the time after which the job is killed and the test fails.
    pub fn seconds(mut self, limit: u64) -> Self {
        self.expectation.limit = Duration::from_secs(limit);
        self
    }

    /// Expects this status. That of a launcher that is killed is 128 + the signal.
    pub fn fails_with(mut self, status: i32) -> Self {
        self.expectation.status = Some(status);
        self
    }

    /// Expects this in stderr.
    pub fn says(mut self, part: &str) -> Self {
        self.expectation.in_stderr.push(part.into());
        self
    }

    /// Leaves the status to the test.
    pub fn any_status(mut self) -> Self {
        self.expectation.status = None;
        self
    }

    /// Runs one bare process.
    pub fn without_launcher(mut self) -> Self {
        self.ranks = None;
        self
    }

    /// Lets the launcher bind the ranks, as it does for users.
    pub fn bound(mut self) -> Self {
        self.bound = true;
        self
    }

    /// Adds an option of `ringbell run`.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.into());
        self
    }

    /// Starts each rank through a shell script, in which `"$@"` is the rank's command.
    pub fn wrapper(mut self, script: &str) -> Self {
        self.wrapper = shell(script);
        self
    }

    /// Starts the launcher through a shell script, in which `"$@"` is the launcher's command.
    pub fn under(mut self, script: &str) -> Self {
        self.under = shell(script);
        self
    }

    /// Replaces the empty stdin.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.stdin = Some(stdin.into());
        self
    }

    /// Sends stdout there, and not to the [`Outcome`].
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.stdout = Some(stdout.into());
        self
    }

    /// Runs `body` in every rank.
    #[track_caller]
    pub fn run(self, body: fn(Link)) -> Outcome {
        self.with_body(body).run_program(this_executable())
    }

    /// Runs a program as every rank.
    #[track_caller]
    pub fn run_program(self, program: impl AsRef<OsStr>) -> Outcome {
        self.start_program(program).finish()
    }

    /// Runs a shell script as every rank. It may call `announce` and `await_event`.
    #[track_caller]
    pub fn run_script(self, script: &str) -> Outcome {
        self.start_script(script).finish()
    }

    /// Runs the program `c/NAME.c` or `c/NAME/` on our MPI library.
    #[track_caller]
    pub fn run_c(self, name: &str) -> Outcome {
        let folder = TempDir::new().expect("the temporary folder is writable");
        let library = folder.path().join("libmpi_abi.so.1");
        symlink(mpi_library(), library).expect("the folder is writable");
        let program = Path::new(env!("OUT_DIR")).join(name);
        self.env(LIBRARY_PATH, folder.path()).run_program(program)
    }

    /// Like [`run`](Self::run), but does not wait.
    pub fn start(self, body: fn(Link)) -> Running {
        self.with_body(body).start_program(this_executable())
    }

    /// Like [`run_script`](Self::run_script), but does not wait.
    pub fn start_script(self, script: &str) -> Running {
        self.launch(&shell(&[events::IN_SHELL, script].concat()))
    }

    /// Like [`run_program`](Self::run_program), but does not wait.
    pub fn start_program(self, program: impl AsRef<OsStr>) -> Running {
        self.launch(&[program.as_ref().into()])
    }

    fn with_body(self, body: fn(Link)) -> Self {
        let encoded = rank::encode(body, self.link);
        self.env(rank::BODY, encoded)
    }

    fn launch(self, program: &[OsString]) -> Running {
        let scratch = TempDir::new().expect("the temporary folder is writable");
        let mut words = self.under;
        if let Some(ranks) = self.ranks {
            words.push(launcher().into());
            words.extend(["run", "-n", &ranks.to_string()].map(OsString::from));
            words.extend((!self.bound).then(|| "--no-bind".into()));
        }
        words.extend([&self.options[..], &self.wrapper, program, &self.arguments].concat());

        let mut command = Command::new(&words[0]);
        for (name, _) in env::vars_os() {
            let name = name.to_string_lossy();
            let is_ours = ["RINGBELL_", "PMI_", "SIM_"].iter().any(|ours| name.starts_with(ours));
            if is_ours && (self.link == Link::Sim || !DEVICE_CHOICE.contains(&&*name)) {
                command.env_remove(&*name);
            }
        }
        let capture = |name| File::create(scratch.path().join(name)).expect("it is writable");
        let (stdout, stderr) = (capture(STDOUT), capture(STDERR));
        command
            .args(&words[1..])
            .env("RINGBELL_LINK", self.link.name())
            // Reading debug information takes seconds on an emulated processor.
            .env("RUST_BACKTRACE", "0")
            .env(rank::SCRATCH, scratch.path())
            .envs(self.variables)
            .stdin(self.stdin.unwrap_or_else(Stdio::null))
            .stdout(self.stdout.unwrap_or(stdout.into()))
            .stderr(stderr);
        if self.link == Link::Sim {
            simulate(&mut command, scratch.path());
        }
        Running::start(command, self.expectation, scratch)
    }
}

/// Makes `command` load the simulated adapter. A job with no fabric gets one in `scratch`.
fn simulate(command: &mut Command, scratch: &Path) {
    let set = |name: &str| command.get_envs().find(|(set, _)| *set == name)?.1.map(OsString::from);
    let fabric = set(sim::FABRIC).unwrap_or(scratch.into());
    let mut libraries = OsString::from(sim::FOLDER);
    if let Some(others) = set(LIBRARY_PATH).or(env::var_os(LIBRARY_PATH)) {
        libraries.extend([OsStr::new(":"), &others]);
    }
    command.env(sim::FABRIC, fabric).env(LIBRARY_PATH, libraries);
}

fn shell(script: &str) -> Vec<OsString> {
    ["sh", "-c", script, "sh"].map(OsString::from).into()
}
