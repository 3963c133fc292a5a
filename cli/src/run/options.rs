//! The job that a command line asks for, with its defaults filled in.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};

use super::arguments::{self, JobArguments, ProgramArguments, split_at_equals};
use super::binding::{self, BindTo};
use super::output::Labels;
use super::{Failure, MAX_RANKS, cluster, hosts};

pub(super) struct Options {
    pub(super) programs: Vec<Program>,
    /// Of all programs together.
    pub(super) ranks: usize,
    pub(super) bind_to: BindTo,
    pub(super) cores_per_rank: Option<usize>,
    pub(super) report_bindings: bool,
    pub(super) labels: Labels,
    pub(super) timeout: Option<Duration>,
    pub(super) keep_going: bool,
    pub(super) grace: Duration,
}

/// A command, and how it is run.
pub(super) struct Program {
    pub(super) command: Vec<OsString>,
    pub(super) ranks: usize,
    /// Set on top of our own.
    pub(super) variables: BTreeMap<OsString, OsString>,
    pub(super) folder: Option<PathBuf>,
}

impl Options {
    /// From the words after `name`, which is how the user has called us.
    pub(super) fn parse(name: &str, words: Vec<OsString>) -> Result<Self, Failure> {
        let (job, programs) = arguments::parse(name, words)?;
        if programs.iter().any(|program| program.command.is_empty()) {
            return Err(Failure::usage(match programs.len() {
                1 => format!("name a program, as in: {name} -n 4 ./solver"),
                _ => "name a program on each side of ':'; if ':' is an argument of the program, \
                     put -- before the program"
                    .into(),
            }));
        }
        let hosts = hosts::read(&job.host, job.hostfile.as_deref()).map_err(Failure::usage)?;
        cluster::refuse_other_hosts(&job, &programs, &hosts)?;

        let default_ranks = match programs.len() {
            1 => job.ppn.or(hosts::slots(&hosts)).unwrap_or_else(|| {
                cluster::slurm_number("SLURM_NTASKS").unwrap_or_else(binding::usable_cores)
            }),
            _ => 1,
        };
        let resolve = |program| Program::new(&job, &programs[0], program, default_ranks);
        let programs = programs.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let ranks = programs.iter().map(|program| program.ranks).sum();
        if ranks > MAX_RANKS {
            let message = format!(
                "the job would have {ranks} ranks, and the limit is {MAX_RANKS}; give a lower -n"
            );
            return Err(Failure::usage(message));
        }
        if hosts.is_empty() {
            cluster::warn_of_idle_nodes(ranks);
        }
        let bind_to = if job.no_bind { BindTo::None } else { job.bind_to };
        if bind_to == BindTo::None && job.cores_per_rank.is_some() {
            return Err(Failure::usage(
                "--cores-per-rank conflicts with --bind-to none and --no-bind; remove one of \
                 them",
            ));
        }
        Ok(Self {
            programs,
            ranks,
            bind_to,
            cores_per_rank: job.cores_per_rank,
            report_bindings: job.report_bindings,
            labels: match (job.tag_output, job.label) {
                (true, _) => Labels::RankAndStream,
                (_, true) => Labels::Rank,
                _ => Labels::None,
            },
            timeout: job
                .timeout
                .map_or_else(inherited_timeout, Ok)
                .map(Some)?
                .filter(|it| !it.is_zero()),
            keep_going: job.keep_going,
            grace: job.grace,
        })
    }

    /// For each rank, the number of its program.
    pub(super) fn app_numbers(&self) -> impl Iterator<Item = usize> {
        let programs = self.programs.iter().enumerate();
        programs.flat_map(|(number, program)| std::iter::repeat_n(number, program.ranks))
    }
}

fn inherited_timeout() -> Result<Duration, Failure> {
    let text = env::var_os("MPIEXEC_TIMEOUT").filter(|text| !text.is_empty()).unwrap_or("0".into());
    arguments::parse_timeout(&text.to_string_lossy())
        .map_err(|remedy| Failure::usage(format!("MPIEXEC_TIMEOUT is {text:?}; {remedy}")))
}

impl Program {
    fn new(
        job: &JobArguments,
        first: &ProgramArguments,
        own: &ProgramArguments,
        default_ranks: usize,
    ) -> Result<Self, Failure> {
        let mut variables = variables(job, first, own)?;
        let folder = own.wdir.as_deref().map(working_folder).transpose()?;
        variables.extend(folder.clone().map(|folder| ("PWD".into(), folder.into())));
        let ranks = own.ranks.unwrap_or(default_ranks);
        let mut program = Self { command: own.command.clone(), ranks, variables, folder };
        // Other launchers look in the working folder too, and scripts say `mpiexec -n 4 a.out`.
        let here = Path::new(".").join(&own.command[0]).into_os_string();
        if program.locate(&own.command[0]).is_none() && program.locate(&here).is_some() {
            program.command[0] = here;
        }
        Ok(program)
    }

    /// The value that its ranks would inherit.
    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(OsStr::new(name)).cloned().or_else(|| env::var_os(name))
    }

    /// The file that its ranks would mean by `path`.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.clone().unwrap_or_default().join(path)
    }

    /// The executable file that a word of the command names, if any.
    pub(super) fn locate(&self, word: &OsStr) -> Option<PathBuf> {
        let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
        if word.as_bytes().contains(&b'/') {
            return Some(self.resolve(word)).filter(is_program);
        }
        let folders = self.variable("PATH")?;
        env::split_paths(&folders).map(|folder| self.resolve(folder.join(word))).find(is_program)
    }
}

/// The variables that the command line sets for `own`, one of its programs.
pub(super) fn variables(
    job: &JobArguments,
    first: &ProgramArguments,
    own: &ProgramArguments,
) -> Result<BTreeMap<OsString, OsString>, Failure> {
    let mut variables = BTreeMap::new();
    for setting in [&job.genv, &first.export, &own.export, &own.env].into_iter().flatten() {
        let (name, value) = split_at_equals(setting);
        // Open MPI's `-x OMP_*` passes on all that begin so.
        let stem = name.as_bytes().strip_suffix(b"*").filter(|_| value.is_none());
        let stem = stem.unwrap_or(name.as_bytes());
        let is_name = stem.first().is_some_and(|byte| !byte.is_ascii_digit())
            && stem.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name {
            let setting = setting.display();
            return Err(Failure::usage(format!(
                "'{setting}' does not begin with the name of a variable"
            )));
        }
        // A name alone asks to pass a variable on, and ranks inherit them all.
        variables.extend(value.map(|value| (name.into(), value.into())));
    }
    Ok(variables)
}

fn working_folder(folder: &Path) -> Result<PathBuf, Failure> {
    let entered = folder.canonicalize().and_then(|path| {
        access(path.join("."), Access::EXEC_OK)?;
        Ok(path)
    });
    entered.map_err(|error| {
        let folder = folder.display();
        Failure::usage(format!(
            "cannot enter the folder '{folder}': {error}; check the path after -wdir"
        ))
    })
}
