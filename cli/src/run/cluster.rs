//! Refuses a job that needs other machines, and shows the commands that would start it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::arguments::{JobArguments, ProgramArguments};
use super::hosts::{self, Host, ThisMachine};
use super::{Failure, binding, options};

pub(super) fn slurm_number(variable: &str) -> Option<usize> {
    let number = std::env::var(variable).ok()?.trim().parse::<u32>().ok();
    number.filter(|&number| number > 0).map(|number| number as usize)
}

fn several_slurm_nodes() -> Option<usize> {
    slurm_number("SLURM_JOB_NUM_NODES").filter(|&nodes| nodes > 1)
}

/// For `mpiexec -n $SLURM_NTASKS`, which other launchers spread over the allocation.
pub(super) fn warn_of_idle_nodes(ranks: usize) {
    if let Some(nodes) = several_slurm_nodes().filter(|_| ranks > binding::usable_processors()) {
        crate::say(&format!(
            "ringbell: warning: Slurm has given this job {nodes} machines, but all {ranks} ranks \
             run on this one, which has too few processors; spread them with `srun --mpi pmi2`"
        ));
    }
}

pub(super) fn refuse_other_hosts(
    job: &JobArguments,
    programs: &[ProgramArguments],
    hosts: &[Host],
) -> Result<(), Failure> {
    let cause = if hosts.is_empty() {
        // Such a command line leaves it to the launcher to fill the allocation.
        let ranks: usize = programs.iter().map(|program| program.ranks.unwrap_or(1)).sum();
        let fills = job.ppn.is_some_and(|ppn| ranks > ppn)
            || matches!(programs, [only] if only.ranks.is_none());
        several_slurm_nodes()
            .filter(|_| fills)
            .map(|nodes| format!("Slurm has given this job {nodes} machines"))
    } else {
        let this = ThisMachine::find();
        let other = hosts.iter().find(|host| !this.is(&host.name));
        other.map(|host| format!("{} is another machine", host.name))
    };
    let Some(cause) = cause else { return Ok(()) };

    let mut message = format!(
        "{cause}, but this launcher starts ranks only on this machine; start the same job with \
         your cluster's launcher:"
    );
    let launchers = [Launcher::Slurm, Launcher::Hydra, Launcher::OpenMpi];
    // Slurm needs a file for several programs.
    for launcher in &launchers[usize::from(programs.len() > 1)..] {
        let mut words = launcher.start(job, programs, hosts);
        for (index, program) in programs.iter().enumerate() {
            words.extend((index > 0).then(|| ":".into()));
            words.extend(launcher.program(job, programs, program, hosts)?);
        }
        let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()));
        let line = line.expect("an argument holds no zero byte");
        message += &format!("\n  {:<9} {}", launcher.name(), String::from_utf8_lossy(&line));
    }
    Err(Failure::usage(message))
}

#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    Slurm,
    Hydra,
    OpenMpi,
}

impl Launcher {
    fn name(self) -> &'static str {
        ["Slurm:", "MPICH:", "Open MPI:"][self as usize]
    }

    /// The launcher, and the options of the whole job.
    fn start(
        self,
        job: &JobArguments,
        programs: &[ProgramArguments],
        hosts: &[Host],
    ) -> Vec<OsString> {
        let (command, per_host, list) = match self {
            Self::Slurm => ("srun --mpi pmi2", "--ntasks-per-node", "--nodelist"),
            Self::Hydra => ("mpiexec.hydra", "-ppn", "-hosts"),
            Self::OpenMpi => ("mpirun --oversubscribe", "-N", "--host"),
        };
        let mut words: Vec<_> = command.split(' ').map(OsString::from).collect();
        let entry = |host: &Host| match self {
            Self::Slurm => host.name.clone(),
            _ => format!("{}:{}", host.name, job.ppn.unwrap_or(host.slots)),
        };
        if !hosts.is_empty() {
            let entries: Vec<_> = hosts.iter().map(entry).collect();
            words.extend([list.into(), entries.join(",").into()]);
        }
        words.extend(job.ppn.into_iter().flat_map(|ppn| [per_host.into(), ppn.to_string().into()]));
        if self == Self::OpenMpi {
            // The others pass on the whole environment.
            let names = programs.iter().flat_map(|program| &program.export);
            let names = names.filter(|name| !name.as_bytes().contains(&b'='));
            words.extend(names.flat_map(|name| ["-x".into(), name.clone()]));
        }
        words
    }

    fn program(
        self,
        job: &JobArguments,
        programs: &[ProgramArguments],
        own: &ProgramArguments,
        hosts: &[Host],
    ) -> Result<Vec<OsString>, Failure> {
        let default = match programs.len() {
            1 => hosts::slots(hosts).filter(|_| job.ppn.is_none()),
            _ => Some(1),
        };
        let mut words = Vec::new();
        if let Some(ranks) = own.ranks.or(default) {
            words.extend(["-n".into(), ranks.to_string().into()]);
        }
        if let Some(folder) = &own.wdir {
            words.extend([
                if self == Self::Slurm { "--chdir" } else { "-wdir" }.into(),
                folder.into(),
            ]);
        }
        let variables = options::variables(job, &programs[0], own)?;
        words.extend((!variables.is_empty()).then(|| "env".into()));
        words.extend(variables.into_iter().map(|it| <[_; 2]>::from(it).join(OsStr::new("="))));
        words.extend_from_slice(&own.command);
        Ok(words)
    }
}
