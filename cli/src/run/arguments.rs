//! The command line of `ringbell run` and `mpiexec`.
//!
//! Job scripts give long options with one dash, and several programs between colons. Clap takes
//! neither, so the words are first sorted into one plain command line for each program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser};

use super::binding::BindTo;
use super::{Failure, MAX_RANKS};
use crate::parse_seconds;

const OF_A_PROGRAM: &str = "Options of one program";
const LONGEST_TIMEOUT: f64 = 1e9;

/// Run a program as a job of several ranks on this machine
#[derive(Parser)]
#[command(name = "ringbell", version, args_override_self = true)]
#[command(after_help = "Long options also work with a single dash, as in -np. A colon starts \
                  another program of the same job, as in:\n  -n 1 ./server : -n 3 ./solver")]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(super) job: JobArguments,
    #[command(flatten)]
    pub(super) program: ProgramArguments,
}

#[derive(Args)]
pub(super) struct JobArguments {
    /// Which processors each rank may run on
    #[arg(long, value_name = "WHAT", default_value = "share", ignore_case = true)]
    pub(super) bind_to: BindTo,

    /// The same as --bind-to none
    #[arg(long, overrides_with = "bind_to")]
    pub(super) no_bind: bool,

    /// Bind each rank to this many cores
    #[arg(long, value_name = "N", value_parser = parse_cores)]
    #[arg(aliases = ["cpus-per-rank", "cpus-per-proc"])]
    pub(super) cores_per_rank: Option<usize>,

    /// Print the processors of each rank
    #[arg(long)]
    pub(super) report_bindings: bool,

    /// Begin each line of output with [RANK]
    #[arg(short, long, alias = "prepend-rank")]
    pub(super) label: bool,

    /// Begin each line of output with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    pub(super) tag_output: bool,

    /// End the job after this long, with status 124 [default: MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout)]
    pub(super) timeout: Option<Duration>,

    /// When a rank dies, let the others continue, and exit with their status
    #[arg(long)]
    pub(super) keep_going: bool,

    /// How long ranks have to end after Ctrl-C or SIGTERM, before they are killed
    #[arg(long, value_name = "SECONDS", default_value = "1.5", value_parser = parse_seconds)]
    pub(super) grace: Duration,

    /// Set a variable for all programs; NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) genv: Vec<OsString>,

    /// How many ranks to start on this machine if -n is not given
    #[arg(long, short_alias = 'N', aliases = ["npernode", "perhost"])]
    #[arg(value_name = "N", value_parser = parse_ranks)]
    pub(super) ppn: Option<usize>,

    /// The hosts to run on, which must all be this machine
    #[arg(short = 'H', long, alias = "hosts", value_name = "HOST[:SLOTS],...")]
    pub(super) host: Vec<String>,

    /// A file that lists the hosts, in MPICH's or Open MPI's format
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE")]
    pub(super) hostfile: Option<PathBuf>,

    /// Other launchers need these to do what we always do.
    #[arg(long, hide = true, aliases = ["allow-run-as-root", "genvall", "envall"])]
    oversubscribe: bool,
}

#[derive(Args)]
#[command(next_help_heading = OF_A_PROGRAM)]
pub(super) struct ProgramArguments {
    /// How many ranks to start [default: one for each slot of the hosts, or else for each core]
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = parse_ranks)]
    pub(super) ranks: Option<usize>,

    /// Set a variable for this program; NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) env: Vec<OsString>,

    /// Set a variable for this program, or for all programs if given with the first
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    pub(super) export: Vec<OsString>,

    /// Run the ranks in this folder
    #[arg(long, alias = "wd", value_name = "FOLDER")]
    pub(super) wdir: Option<PathBuf>,

    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, help_heading = "Arguments")]
    pub(super) command: Vec<OsString>,
}

fn parse_ranks(text: &str) -> Result<usize, String> {
    match text.trim().parse() {
        Ok(ranks @ 1..=MAX_RANKS) => Ok(ranks),
        _ => Err(format!("give a number of ranks from 1 to {MAX_RANKS}")),
    }
}

fn parse_cores(text: &str) -> Result<usize, &'static str> {
    let cores = text.trim().parse::<u16>().ok().filter(|&cores| cores > 0);
    cores.map(usize::from).ok_or("give a number of cores from 1 to 65535")
}

/// Zero stands for no limit, as does Hydra's -1.
pub(super) fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match text.trim().trim_end_matches('s').trim_end().parse() {
        Ok(-1.0) => Ok(Duration::ZERO),
        Ok(seconds @ 0.0..=LONGEST_TIMEOUT) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds, or 0 for no limit"),
    }
}

/// Parses the words after `name`. Where clap has a message or the help to print, it exits.
pub(super) fn parse(
    name: &str,
    words: Vec<OsString>,
) -> Result<(JobArguments, Vec<ProgramArguments>), Failure> {
    let mut grammar = Arguments::command();
    grammar.build();
    let (mut of_job, mut of_programs) = (vec![OsString::from(name)], Vec::new());
    let mut words = words.into_iter().peekable();
    loop {
        let mut own = Vec::new();
        while let Some(word) = words.next_if(|it| it.as_bytes().starts_with(b"-") && it != "--") {
            let (option, plain) = plain_option(name, &grammar, &word, &mut words)?;
            match option.get_help_heading() {
                Some(OF_A_PROGRAM) => own.push(plain),
                _ => of_job.push(plain),
            }
        }
        let keeps_colons = words.next_if(|word| word == "--").is_some();
        own.push("--".into());
        own.extend(std::iter::from_fn(|| words.next_if(|word| keeps_colons || word != ":")));
        of_programs.push(own);
        if words.next().is_none() {
            break;
        }
    }
    let parse = |words: &[OsString]| {
        let matches = Arguments::command().bin_name(name).get_matches_from(words);
        <Arguments as clap::FromArgMatches>::from_arg_matches(&matches).unwrap_or_else(|e| e.exit())
    };
    let job = parse(&of_job).job;
    let program = |own: &Vec<_>| parse(&[&of_job[..1], own].concat()).program;
    Ok((job, of_programs.iter().map(program).collect()))
}

/// Rewrites an option and the values that follow it as one word, `--long` or `--long=value`.
fn plain_option<'a>(
    name: &str,
    grammar: &'a clap::Command,
    word: &OsStr,
    rest: &mut impl Iterator<Item = OsString>,
) -> Result<(&'a clap::Arg, OsString), Failure> {
    let bare = word.as_bytes().strip_prefix(b"--").unwrap_or(&word.as_bytes()[1..]);
    let (given, attached) = match bare {
        [b'n', b'0'..=b'9', ..] => (OsStr::new("n"), Some(OsStr::from_bytes(&bare[1..]))),
        _ => split_at_equals(OsStr::from_bytes(bare)),
    };
    let is_meant = |option: &&clap::Arg| {
        let mut longs = option.get_all_aliases().into_iter().flatten().chain(option.get_long());
        let mut shorts =
            option.get_all_short_aliases().into_iter().flatten().chain(option.get_short());
        longs.any(|long| given == long) || shorts.any(|short| given == &*short.to_string())
    };
    let refuse = |fault: String| Failure::usage(format!("{fault}; see {name} --help"));
    let option = grammar.get_arguments().find(is_meant);
    let option = option.ok_or_else(|| {
        refuse(format!("there is no option {}{}", word.display(), replacement(given)))
    })?;
    let long = option.get_long().expect("every option has a long name");

    let mut next =
        || rest.next().ok_or_else(|| refuse(format!("{} lacks a value", word.display())));
    let mut parts = vec![OsString::from(format!("--{long}"))];
    match attached {
        None if option.get_action().takes_values() => parts.push(next()?),
        _ => parts.extend(attached.map(OsString::from)),
    }
    if matches!(long, "env" | "genv") && split_at_equals(&parts[1]).1.is_none() {
        parts.push(next()?);
    }
    Ok((option, parts.join(OsStr::new("="))))
}

/// What to write for a common option of another launcher.
fn replacement(option: &OsStr) -> &'static str {
    match option.to_str() {
        Some("map-by" | "rank-by") => ": give -ppn for ppr:N:node and --cores-per-rank for PE=N",
        Some("mca" | "gmca" | "prtemca") => {
            ": it configures Open MPI, so remove it and its two values"
        }
        _ => "",
    }
}

/// What stands before the first `=`, and what follows it.
pub(super) fn split_at_equals(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}
