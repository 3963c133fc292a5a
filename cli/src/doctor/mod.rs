//! `ringbell doctor`: says whether jobs would run well on this machine, and if not, why.

mod facts;
mod json;
mod problems;
mod text;
mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use ringbell_transport::{Forecast, Reach, is_launched};

use facts::Facts;
use problems::Problem;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

struct Diagnosis {
    facts: Facts,
    /// The links that a job would use.
    forecast: Forecast,
    /// How a transfer within this process went on each of those links.
    trials: Vec<(&'static str, Result<(), String>)>,
    /// Only on rank 0, under a launcher.
    reach: Option<Reach>,
    problems: Vec<Problem>,
}

impl Diagnosis {
    /// Examines this machine, under the `RINGBELL_` variables of this process.
    fn make() -> Self {
        let facts = Facts::gather();
        let probe = &facts.probe;
        let rdma = probe.rdma().map_err(|cause| facts.summarise(&cause));
        let forecast = Forecast::new(&probe.settings, rdma);
        let trials: Vec<_> =
            probe.local_jobs(&forecast).map(|(link, job)| (link, trial::run(job))).collect();

        let mut problems = Vec::from_iter(probe.settings_error.clone().map(Problem::in_settings));
        problems.extend(problems::find(&facts));
        if let Err(cause) = &forecast.interfaces {
            let asked_for = facts::is_set(probe, "RINGBELL_INTERFACE");
            problems.push(Problem::in_interfaces(cause.clone(), asked_for));
        }
        let reach = is_launched().then(|| Reach::survey(&probe.settings)).transpose();
        let reach = reach.unwrap_or_else(|cause| {
            problems.push(Problem::in_launcher(&cause));
            None
        });
        let reach = reach.flatten().filter(|_| probe.wants_rdma != Some(false));
        // A fault that is known already explains a failed transfer.
        if !problems.iter().any(|problem| problem.is_fault) {
            problems.extend(trials.iter().find_map(|(link, outcome)| {
                Some(Problem::in_trial(link, outcome.as_ref().err()?))
            }));
        }
        problems.extend(reach.iter().flat_map(problems::between_machines));
        Self { facts, forecast, trials, reach, problems }
    }
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let diagnosis = Diagnosis::make();
    let host = ringbell_transport::host_name();
    let healthy = !diagnosis.problems.iter().any(|problem| problem.is_fault);
    let report = match options.json {
        true => json::render(&diagnosis, &host, healthy).to_string(),
        false => text::render(&diagnosis, &host),
    };
    // In one write, since a launcher may run this command on every machine.
    match io::stdout().write_all((report + "\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            crate::say(&format!("ringbell: cannot write the report: {error}"));
            ExitCode::FAILURE
        }
        _ => u8::from(!healthy).into(),
    }
}
