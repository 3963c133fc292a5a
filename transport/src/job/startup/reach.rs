//! Which RDMA ports of a job's machines reach which, for `ringbell doctor`.

use super::networks::{by_group, choose, join};
use super::paths::{self, Summary};
use super::{Round, conclude, read, share};
use crate::base::Settings;
use crate::job::launch::{Bootstrap, Launcher};
use crate::link::rails;

/// The RDMA networks between the machines on which a launcher has started this program.
#[derive(Debug)]
pub struct Reach {
    /// Every port is in one.
    pub networks: Vec<RdmaNetwork>,
    /// Why a job could not use RDMA between these machines.
    pub obstacle: Option<String>,
}

/// Ports that reach each other.
#[derive(Debug)]
pub struct RdmaNetwork {
    /// Each as its host, and its name in `RINGBELL_DEVICE`.
    pub ports: Vec<(String, String)>,
    /// Whether they reach no other machine.
    pub is_isolated: bool,
    /// Whether a job would use them.
    pub is_used: bool,
}

impl Reach {
    /// Collective among the launcher's ranks. Only rank 0 gets a result, and only if there are ports
    /// on several machines.
    pub fn survey(settings: &Settings) -> Result<Option<Self>, String> {
        let launcher = Bootstrap::new(Launcher::find(settings)?);
        let reach = Self::gather(&launcher, settings)?;
        launcher.finalize().and_then(|()| launcher.close()).map(|()| reach)
    }

    fn gather(launcher: &Bootstrap, settings: &Settings) -> Result<Option<Self>, String> {
        let candidates = rails::candidates(settings);
        let summary = candidates.as_ref().map(|it| Summary::new(&settings.device, it));
        let here = |cause| format!("on {}, {cause}", crate::base::host_name());
        share(launcher, Round::Networks, summary.map_err(here))?;
        let mut lack = None;
        let groups = conclude(launcher, Round::Link, || {
            let mut ranks = Vec::new();
            for rank in 0..launcher.size {
                match read::<Result<Summary, String>>(launcher, Round::Networks, rank)? {
                    Ok(summary) => ranks.push((rank, summary)),
                    Err(cause) => _ = lack.get_or_insert(cause),
                }
            }
            Ok(paths::groups(ranks))
        })?;
        if groups.len() < 2 {
            let obstacle = lack.filter(|_| !groups.is_empty());
            return Ok(obstacle.map(|it| Self { networks: Vec::new(), obstacle: Some(it) }));
        }
        paths::probe(launcher, &groups, &settings.device, &candidates.unwrap_or_default(), true)?;
        if launcher.rank != 0 {
            return Ok(None);
        }
        let findings = paths::findings(launcher, &groups)?;
        let labels = lack.map_or_else(|| choose(&findings), Err);
        let name = |&(group, port): &(usize, usize)| {
            (findings[group].host.clone(), findings[group].ports[port].0.clone())
        };
        let networks = join(&findings).into_iter().map(|network| RdmaNetwork {
            ports: network.iter().map(name).collect(),
            is_isolated: by_group(&network).count() == 1,
            is_used: labels.as_ref().is_ok_and(|it| it[network[0].0][network[0].1].is_some()),
        });
        Ok(Some(Self { networks: networks.collect(), obstacle: labels.err() }))
    }
}
