//! Tells from the environment what started this process.

use std::collections::BTreeMap;
use std::env;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::claim::Claim;
use super::plain::Plain;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::{Launcher, allow_copies};
use crate::base::{MOST_RANKS, Settings};
use crate::os::inherit_socket;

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
/// A peer's memory and up to two sockets, and on rank 0 of a job with no launcher a third.
const FILES_PER_RANK: u64 = 4;
const SPARE_FILES: u64 = 32;

/// Whether something has started this process as a rank.
#[doc(hidden)]
pub fn is_launched() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    ["RINGBELL_RANK", "PMI_FD", "PMI_PORT", "PMIX_RANK"].into_iter().any(is_set)
        || refuse_many_tasks().is_err()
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
        let socket = number("PMI_FD")?.map(|number| (number, inherit_socket(number as i32)));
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
