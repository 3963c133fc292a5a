//! Tells from the environment what started this process.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::{env, io};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::claim::Claim;
use super::plain::Plain;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::{Launcher, allow_copies, wrapped};
use crate::base::{MOST_RANKS, Settings};
use crate::os::{Ancestor, ancestors, inherit_socket};

/// The variable in which each launcher puts the number of tasks, and how to make that launcher
/// offer PMI. A launcher is listed before those inside which it may run.
const TASK_COUNTS: [(&str, &str); 4] = [
    (
        "PMI_SIZE",
        "keep PMI_FD set and open in the wrapper, or start the job with `ringbell run -n`",
    ),
    ("OMPI_COMM_WORLD_SIZE", "use the mpirun of Open MPI 3 or later, or `ringbell run -n`"),
    ("FLUX_JOB_SIZE", "add `-o pmi=simple` to `flux run`"),
    ("SLURM_STEP_NUM_TASKS", "add `--mpi=pmi2` or `--mpi=pmix` to `srun`"),
];
/// Set by `ringbell run` and Hydra, by Open MPI and by Flux, and not by Slurm.
const INNER_LAUNCHERS: [&str; 3] = ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "FLUX_JOB_SIZE"];
/// A peer's memory and up to two sockets, and on rank 0 of a job with no launcher a third.
const FILES_PER_RANK: u64 = 4;
const SPARE_FILES: u64 = 32;

/// Whether something has started this process as a rank.
#[doc(hidden)]
pub fn is_launched() -> bool {
    let has_launcher =
        ["PMI_FD", "PMI_PORT", "PMIX_RANK"].into_iter().any(is_set) || refuse_many_tasks().is_err();
    is_set("RINGBELL_RANK") || has_launcher && !is_typed_in_slurm_shell()
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Whether a person started this process in the shell of `srun --pty`. That shell is a task of a
/// step, and passes on its variables, but the step's other tasks do not run this program.
fn is_typed_in_slurm_shell() -> bool {
    // An interactive shell ignores SIGTSTP. Process groups tell nothing: `$(program)` gets none.
    let is_interactive_shell = |process: Ancestor| {
        let ignored = process.field("status", "SigIgn");
        let ignored = ignored.and_then(|mask| u128::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        ignored & 1 << (libc::SIGTSTP - 1) != 0 && process.shares_variables(&["SLURM_PTY_PORT"])
    };
    is_set("SLURM_PTY_PORT")
        && !INNER_LAUNCHERS.into_iter().any(is_set)
        // The tasks of an `srun` that is typed there have no terminal.
        && std::fs::File::open("/dev/tty").is_ok()
        && ancestors().any(is_interactive_shell)
}

impl Launcher {
    /// Finds the launcher. Launchers can be nested, and ranks inherit the variables of all. The
    /// user's `RINGBELL_` variables come first, then `PMI_FD`, which is open only for the launcher
    /// that set it.
    pub(crate) fn find(settings: &Settings) -> Result<Self, String> {
        if let Some(plan) = settings.launch.plan(settings)? {
            return match plan.size {
                1 => Ok(Self::alone()),
                size => {
                    raise_file_limit(size);
                    let claim = Claim::take(&plan.root, plan.rank, "RINGBELL_RANK")?;
                    Ok(Self::new(plan.rank, size, Plain::start(plan)?).holding(claim))
                }
            };
        }
        if is_typed_in_slurm_shell() {
            return Ok(Self::alone());
        }
        let socket = number("PMI_FD")?.map(|number| (number, pmi_socket(number)));
        let launcher = match (socket, number("PMIX_RANK")?) {
            (Some((_, Ok((socket, process)))), _) => {
                match (number("PMI_RANK")?, number("PMI_SIZE")?) {
                    (Some(rank), Some(size)) if rank < size => {
                        allow_copies(process);
                        Self::new(rank, size, Pmi::connect(socket, rank, &settings.launch)?)
                    }
                    _ => {
                        return Err(
                            "PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank of a job"
                                .into(),
                        );
                    }
                }
            }
            (_, Some(rank)) => {
                let job = env::vars_os().filter(|(name, _)| {
                    name == "PMIX_NAMESPACE"
                        || name.as_encoded_bytes().starts_with(b"PMIX_SERVER_URI")
                });
                let claim =
                    Claim::take(&format!("{:?}", BTreeMap::from_iter(job)), rank, "PMIX_RANK")?;
                let pmix = Pmix::connect(settings.launch.start_timeout())?;
                if pmix.size == 1 {
                    // Some versions of the library carry on alone when they find no launcher.
                    refuse_many_tasks()?;
                }
                Self::new(pmix.rank, pmix.size, pmix).holding(claim)
            }
            (Some((number, Err(error))), None) => {
                return Err(format!(
                    "PMI_FD is {number}, which does not lead to a launcher ({error}): keep it open in a \
                     wrapper, and start a program from a rank with `ringbell run`"
                ));
            }
            (None, None) if env::var_os("PMI_PORT").is_some() => {
                return Err("the launcher offers PMI_PORT, but ringbell needs PMI_FD: run mpiexec without `-pmi-port`".into());
            }
            (None, None) => refuse_many_tasks().map(|()| Self::alone())?,
        };
        raise_file_limit(launcher.size);
        Ok(launcher)
    }
}

/// The socket to a PMI-1 launcher, and that launcher's process.
fn pmi_socket(descriptor: usize) -> io::Result<(UnixStream, Option<Pid>)> {
    inherit_socket(descriptor as i32).or_else(|error| {
        match (number("PMI_RANK"), number("PMI_SIZE")) {
            // With `PMIX_RANK`, an inner launcher has closed the socket of an outer one.
            (Ok(Some(rank)), Ok(Some(size))) if !is_set("PMIX_RANK") => {
                wrapped::reach_launcher(descriptor, rank, size).ok_or(error)
            }
            _ => Err(error),
        }
    })
}

/// Fails if a launcher started several tasks with no PMI. Each would run as a job of one rank.
fn refuse_many_tasks() -> Result<(), String> {
    for (variable, remedy) in TASK_COUNTS {
        match number(variable)? {
            Some(tasks @ 2..) => {
                return Err(format!(
                    "{variable} is {tasks}, but the launcher gives its tasks no way to find each other: {remedy}"
                ));
            }
            Some(_) => break,
            None => {}
        }
    }
    Ok(())
}

/// Raises the limit on open files. Other launchers leave it as they found it, often at 1,024.
pub(super) fn raise_file_limit(ranks: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = (FILES_PER_RANK * ranks as u64 + SPARE_FILES).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < needed) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum });
    }
}

fn number(variable: &str) -> Result<Option<usize>, String> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let number = text
        .to_str()
        .and_then(|text| text.trim().parse().ok())
        .filter(|&number| number <= MOST_RANKS);
    number.map(Some).ok_or_else(|| format!("{variable} is {text:?}, but must be a whole number"))
}
