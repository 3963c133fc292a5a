//! The facts for `ringbell doctor` that only the transport can find out.

use super::startup::Forecast;
use crate::base::Settings;
use crate::endpoint::Endpoint;
use crate::link::{LinkChoice, LinkKind};
use crate::memory::{can_watch, locked_memory_limit};
use crate::os::CannotWatch;
use crate::verbs::{Device, Port};

/// What a rank would find if it started in this process.
pub struct Probe {
    /// The `RINGBELL_` variables, or the defaults if one is wrong.
    pub settings: Settings,
    /// What is wrong with a variable. It begins with the variable's name.
    pub settings_error: Option<String>,
    /// Whether `RINGBELL_LINK` demands RDMA or rules it out.
    pub wants_rdma: Option<bool>,
    /// The port that a job would use, with only the GIDs that it would use.
    pub port: Result<Port, String>,
    /// The bytes that a rank may register, or why they are too few.
    pub locked_memory: Result<usize, String>,
    /// Whether registrations of ordinary memory would be cached.
    pub registration_cache: Result<(), CannotWatch>,
}

impl Probe {
    /// Reads the variables, and opens the RDMA device that they choose.
    pub fn run() -> Self {
        let settings = crate::base::Builder::new().job_settings();
        let settings_error = settings.as_ref().err().map(ToString::to_string);
        let settings = settings.unwrap_or_default();
        let wants_rdma = match LinkChoice::of(&settings).unwrap_or(LinkChoice::Best) {
            LinkChoice::Best => None,
            LinkChoice::Only(link) | LinkChoice::Between(link) => Some(link == LinkKind::Verbs),
        };
        let port = Device::open(&settings.device).map(|device| device.port().clone());
        let registration_cache =
            if settings.registration_cache { can_watch() } else { Err(CannotWatch::TurnedOff) };
        Self {
            settings,
            settings_error,
            wants_rdma,
            port,
            locked_memory: locked_memory_limit(),
            registration_cache,
        }
    }

    /// Whether a job could use RDMA, or why not.
    pub fn rdma(&self) -> Result<(), String> {
        self.port.clone().and(self.locked_memory.clone()).map(drop)
    }

    /// For each usable link of the forecast, its name and a job of two ranks in this process.
    pub fn local_jobs(
        &self,
        forecast: &Forecast,
    ) -> impl Iterator<Item = (&'static str, crate::base::Result<Vec<Endpoint>>)> {
        let links = LinkKind::ALL
            .into_iter()
            .filter(|link| forecast.inside == link.name() || forecast.between == Ok(link.name()))
            .filter(|&link| link != LinkKind::Verbs || self.rdma().is_ok());
        links.map(|kind| {
            let link = kind.name().into();
            let settings = Settings { link, ranks_per_machine: None, ..self.settings.clone() };
            (kind.name(), Endpoint::local_job_with(2, settings))
        })
    }
}
