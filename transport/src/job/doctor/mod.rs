//! What `ringbell doctor` finds out about this machine.

mod facts;
mod problems;
mod trial;

use crate::Forecast;
use crate::base::{LinkKind, Settings};
use crate::verbs::Port;
use facts::Facts;
pub use problems::Problem;

/// Whether jobs would run well here, and if not, why.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Every RDMA port, or why there is none.
    pub ports: Result<Vec<Port>, String>,
    /// The one that a job would use, with only the GIDs that it would use.
    pub chosen: Option<Port>,
    /// The bytes that a rank may register, if there is a limit.
    pub locked_memory: Option<u64>,
    /// The links that a job would use.
    pub forecast: Forecast,
    /// How a transfer within this process went on each of those.
    pub trials: Vec<(&'static str, Result<(), String>)>,
    /// What to do about it all.
    pub problems: Vec<Problem>,
}

impl Diagnosis {
    /// Examines this machine, under the `RINGBELL_` variables of this process.
    pub fn make() -> Self {
        let (settings, mut problems) = match Settings::from_environment() {
            Ok(settings) => (settings, Vec::new()),
            Err(error) => (Settings::default(), vec![Problem::in_settings(error.to_string())]),
        };
        let facts = Facts::gather(&settings);
        let forecast =
            Forecast::new(&settings, facts.usable.clone().map_err(|cause| facts.summarise(&cause)));
        let links = [LinkKind::Shm, LinkKind::Verbs, LinkKind::Tcp]
            .into_iter()
            .filter(|link| forecast.inside == link.name() || forecast.between == Ok(link.name()));
        let links = links.filter(|&link| link != LinkKind::Verbs || facts.usable.is_ok());
        let trials: Vec<_> = links.map(|link| (link.name(), trial::run(&settings, link))).collect();

        problems.extend(problems::find(&facts));
        if let Err(cause) = &forecast.interfaces {
            problems.push(Problem::in_interfaces(cause.clone(), settings.interface.is_some()));
        }
        for (link, outcome) in &trials {
            // A fault that is known already explains it.
            if let (Err(cause), false) = (outcome, problems.iter().any(|problem| problem.is_fault))
            {
                problems.push(Problem::in_trial(link, cause));
            }
        }
        let Facts { ports, chosen, locked_memory, .. } = facts;
        Self { ports, chosen, locked_memory, forecast, trials, problems }
    }
}
