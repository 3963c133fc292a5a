//! A second start of ranks that have left their job. Their launcher serves them no more, so they meet
//! as in a job with no launcher.

use std::net::SocketAddr;

use super::Launcher;
use super::plain::Plain;
use super::variables::Plan;
use crate::base::Settings;
use crate::connect::Secret;

impl Launcher {
    /// For the same ranks as this one's. Rank 0 listens at `root`.
    pub(crate) fn again(
        &self,
        root: SocketAddr,
        secret: Secret,
        settings: &Settings,
    ) -> Result<Self, String> {
        let (&Self { rank, size, app_number, .. }, root) = (self, root.to_string());
        let &Settings { peer_timeout, keep_going, .. } = settings;
        let start_timeout = settings.launch.start_timeout();
        let plan = Plan { rank, size, root, secret, start_timeout, peer_timeout, keep_going };
        let launcher = match size {
            1 => Self::alone(),
            _ => Self::new(rank, size, Plain::start(plan)?),
        };
        Ok(Self { app_number, ..launcher })
    }
}
