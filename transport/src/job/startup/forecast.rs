//! Which links a job would use, for `ringbell doctor`.

use std::net::IpAddr;

use crate::base::Settings;
use crate::link::{LinkChoice, LinkKind};

/// The links of a job on machines like this one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// The link between ranks of one machine.
    pub inside: &'static str,
    /// The link between machines, or why there is none.
    pub between: Result<&'static str, String>,
    /// The reason for the choice.
    pub why: String,
    /// The addresses at which a rank would listen for other machines, by interface.
    pub interfaces: Result<Vec<(String, IpAddr)>, String>,
}

impl Forecast {
    /// `device` says whether an RDMA port can be used.
    pub fn new(settings: &Settings, device: Result<(), String>) -> Self {
        let choice = LinkChoice::of(settings).unwrap_or(LinkChoice::Best);
        let asked = || format!("RINGBELL_LINK is {choice}");
        let (inside, between, why) = match (choice, &device) {
            (LinkChoice::Only(link), _) => (link, link, asked()),
            (LinkChoice::Between(link), _) => (LinkKind::Shm, link, asked()),
            (LinkChoice::Best, Ok(())) => {
                (LinkKind::Shm, LinkKind::Verbs, "there is a usable RDMA port".into())
            }
            (LinkChoice::Best, Err(cause)) => (LinkKind::Shm, LinkKind::Tcp, cause.clone()),
        };
        let between = match (between, device) {
            (LinkKind::Shm, _) => Err("shm does not reach other machines".into()),
            (LinkKind::Verbs, Err(cause)) => Err(cause),
            (link, _) => Ok(link.name()),
        };
        let interfaces = crate::connect::interfaces::usable(settings.interface.as_deref());
        Self { inside: inside.name(), between, why, interfaces }
    }
}
