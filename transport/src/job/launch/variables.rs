//! The variables that start a job with no launcher.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use crate::base::{LaunchConfig, Settings};
use crate::connect::Secret;

const START_TIMEOUT: Duration = Duration::from_secs(600);
const SHORTEST_SECRET: usize = 16;

/// What a rank needs to join such a job.
pub(super) struct Plan {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) root: String,
    /// Those of rank 0 in a second start, where `root` only describes them. Not all need be in reach.
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) secret: Secret,
    pub(super) start_timeout: Duration,
    pub(super) peer_timeout: Duration,
    pub(super) keep_going: bool,
}

impl LaunchConfig {
    pub(crate) fn start_timeout(&self) -> Duration {
        self.start_timeout.unwrap_or(START_TIMEOUT)
    }

    /// Validates the variables. `None` if they do not ask for a job.
    pub(super) fn plan(&self, settings: &Settings) -> Result<Option<Plan>, String> {
        // Module systems and CMake set `RINGBELL_ROOT` to the folder of an installation.
        let is_folder = |root: &String| root.contains('/') || !root.contains(':');
        if self.rank.is_none() && self.size.is_none() && self.root.as_ref().is_none_or(is_folder) {
            return Ok(None);
        }
        let (Some(rank), Some(size), Some(root), Some(secret)) =
            (self.rank, self.size, self.root.clone(), &self.secret)
        else {
            let unset = [
                self.rank.is_none().then_some("RINGBELL_RANK"),
                self.size.is_none().then_some("RINGBELL_SIZE"),
                self.root.is_none().then_some("RINGBELL_ROOT"),
                self.secret.is_none().then_some("RINGBELL_SECRET"),
            ];
            return Err(format!(
                "a job with no launcher needs a rank, a size, rank 0's HOST:PORT and a secret: set {}",
                Vec::from_iter(unset.into_iter().flatten()).join(", ")
            ));
        };
        if rank >= size {
            return Err(format!(
                "RINGBELL_RANK is {rank}, but must be less than RINGBELL_SIZE, {size}: ranks count from 0"
            ));
        }
        let is_host = |host: &str| {
            !host.is_empty()
                && (!host.contains([':', '/', ' ']) || root.parse::<SocketAddr>().is_ok())
        };
        if !root
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_host(host) && port.parse::<NonZeroU16>().is_ok())
        {
            return Err(format!(
                "RINGBELL_ROOT is {root:?}, but must be rank 0's host and a port, such as node0:7400 or [fd00::1]:7400"
            ));
        }
        // An impostor of rank 0 gets a signature, and can guess at a short secret offline.
        if secret.len() < SHORTEST_SECRET {
            return Err(format!(
                "RINGBELL_SECRET must have {SHORTEST_SECRET} characters or more: make one with `openssl rand -hex 16`"
            ));
        }
        Ok(Some(Plan {
            rank,
            size,
            root,
            addresses: Vec::new(),
            secret: Secret::from_password(secret),
            start_timeout: self.start_timeout(),
            peer_timeout: settings.peer_timeout,
            keep_going: settings.keep_going,
        }))
    }
}
