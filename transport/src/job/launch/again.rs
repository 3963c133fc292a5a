//! A second start of ranks that have left their job. Their launcher serves them no more, so they meet
//! as in a job with no launcher.

use std::net::SocketAddr;

use super::Launcher;
use super::plain::Plain;
use super::variables::Plan;
use crate::base::Settings;
use crate::connect::Secret;

impl Launcher {
    /// For the same ranks as this one's. Rank 0 listens at `addresses`.
    pub(crate) fn again(
        &self,
        addresses: Vec<SocketAddr>,
        secret: Secret,
        settings: &Settings,
    ) -> Result<Self, String> {
        let &Self { rank, size, app_number, .. } = self;
        let root = Vec::from_iter(addresses.iter().map(SocketAddr::to_string)).join(" or ");
        let &Settings { peer_timeout, keep_going, .. } = settings;
        let start_timeout = settings.launch.start_timeout();
        let plan =
            Plan { rank, size, root, addresses, secret, start_timeout, peer_timeout, keep_going };
        let launcher = match size {
            1 => Self::alone(),
            _ => Self::new(rank, size, Plain::start(plan)?),
        };
        Ok(Self { app_number, ..launcher })
    }
}
