//! `ringbell bench`: times the job's own links, through the API that applications use.

mod buffers;
mod cases;
mod plot;
mod progress;
mod report;
mod trial;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::ValueEnum;
use ringbell::op::Min;
use ringbell::{Communicator, Error, Result};

use crate::parse_seconds;
use cases::Suite;
use progress::Progress;
use report::{Job, Report, Timing};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: everything]
    #[arg(value_name = "SUITE", ignore_case = true, value_delimiter = ',')]
    suites: Vec<Suite>,

    /// How many ranks to start on this machine, when no launcher has started any [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,

    /// The rank that rank 0 is paired with [default: the first on another machine, or else 1]
    #[arg(long, value_name = "RANK")]
    peer: Option<usize>,

    /// The size of the longest message to measure
    #[arg(long, value_name = "BYTES", default_value = "2MiB", value_parser = parse_size)]
    max_size: usize,

    /// Roughly how long to time each case
    #[arg(long, value_name = "SECONDS", default_value = "0.1", value_parser = parse_seconds)]
    seconds: Duration,

    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    /// Also draw the results into an SVG file
    #[arg(long, value_name = "FILE.svg", value_parser = parse_plot)]
    plot: Option<PathBuf>,

    /// Do not show the progress bar
    #[arg(short, long)]
    quiet: bool,
}

fn parse_ranks(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&ranks| ranks >= 2).ok_or("give 2 ranks or more")
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes @ 8..=0x4000_0000) => Ok(bytes as usize),
        _ => Err("give a size from 8 to 1GiB, such as 64k"),
    }
}

fn parse_plot(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = text.to_lowercase().ends_with(".svg");
    is_svg.then(|| text.into()).ok_or("the plot is an SVG picture; give a name that ends in .svg")
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let failure = if ringbell_transport::is_launched() {
        match ringbell::init() {
            Ok(world) => match take_part(&world, options) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => world.abort(1, &error.to_string()),
            },
            Err(error) => error.to_string(),
        }
    } else {
        format!("cannot start the ranks: {}", start_ranks(options))
    };
    crate::say(&format!("ringbell: {failure}"));
    ExitCode::FAILURE
}

/// Becomes `ringbell run` of this same command line, and so returns only if that fails.
fn start_ranks(options: &Options) -> io::Error {
    match std::env::current_exe() {
        Ok(command) => Command::new(&command)
            .args(["run", "--bind-to=core", "-n", &options.ranks.unwrap_or(2).to_string(), "--"])
            .arg(&command)
            .args(std::env::args_os().skip(1))
            .exec(),
        Err(error) => error,
    }
}

fn take_part(world: &Communicator, options: &Options) -> Result<()> {
    let leads = world.rank() == 0;
    if leads {
        check(world, options)?;
    }
    let job = survey(world, options.peer)?;
    let pair = world.split([0, job.peer].contains(&world.rank()).then_some(0), 0)?;
    let cases: Vec<_> = Suite::value_variants()
        .iter()
        .filter(|suite| options.suites.is_empty() || options.suites.contains(suite))
        .flat_map(|suite| suite.cases(options.max_size, world.size()))
        .collect();

    let mut progress = Progress::new(cases.len(), leads && !options.quiet);
    let mut results = Vec::new();
    for case in &cases {
        progress.begin(case);
        let members = if case.suite == Suite::Collectives { Some(world) } else { pair.as_ref() };
        if let Some(members) = members {
            let time = case.trial(members)?.time(members, options.seconds);
            let time = time.map_err(|error| Error::other(format!("{case}: {error}")))?;
            results.push(Timing::new(case, &time));
        }
        world.barrier()?;
    }
    drop(progress);
    if leads { publish(&Report { job, results }, options) } else { Ok(()) }
}

/// Validates the options before anything is measured.
fn check(world: &Communicator, options: &Options) -> Result<()> {
    let size = world.size();
    if size < 2 {
        return Err(Error::other(
            "the benchmark needs at least 2 ranks, but the launcher started 1; start more",
        ));
    }
    if let Some(ranks) = options.ranks.filter(|&ranks| ranks != size) {
        let text = format!("-n asks for {ranks} ranks, but the launcher started {size}; drop -n");
        return Err(Error::other(text));
    }
    if let Some(peer) = options.peer.filter(|peer| !(1..size).contains(peer)) {
        let text = format!("rank 0 has no peer {peer}; give a --peer from 1 to {}", size - 1);
        return Err(Error::other(text));
    }
    if let Some(path) = &options.plot {
        // An older plot stays until there is a new one.
        let opened = OpenOptions::new().append(true).create(true).open(path);
        opened.map_err(|error| unwritable(path, &error))?;
    }
    Ok(())
}

/// Describes the job. Only rank 0 learns the pair's hosts and link.
fn survey(world: &Communicator, peer: Option<usize>) -> Result<Job> {
    let (rank, ranks) = (world.rank(), world.size());
    let mut first_here = [rank];
    world.split_by_machine()?.allreduce(&mut first_here, Min)?;
    let mut firsts = vec![0; ranks];
    world.run(ringbell::Operation::allgather(&first_here, &mut firsts))?;
    let peer = peer.or_else(|| firsts.iter().position(|&first| first != 0)).unwrap_or(1);
    let machines = firsts.iter().enumerate().filter(|&(rank, &first)| first == rank).count();

    let host = ringbell_transport::host_name();
    if rank == peer {
        world.send_value(&host, 0, 0)?;
    }
    let (peer_host, link) = match rank {
        0 => (world.recv_value(peer, 0)?.0, world.link_to(peer)?),
        _ => Default::default(),
    };
    Ok(Job { version: env!("CARGO_PKG_VERSION"), ranks, machines, host, peer, peer_host, link })
}

fn publish(report: &Report, options: &Options) -> Result<()> {
    let text = match options.json {
        true => serde_json::to_string_pretty(report).map_err(Error::other)?,
        false => report.to_string(),
    };
    let printed = writeln!(io::stdout(), "{text}");
    if let Some(path) = &options.plot {
        let picture = plot::draw(report).map_err(Error::other)?;
        fs::write(path, picture).map_err(|error| unwritable(path, &error))?;
    }
    printed.map_err(|error| Error::other(format!("cannot print the results: {error}")))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::other(format!("cannot write {}: {error}; give --plot another path", path.display()))
}
