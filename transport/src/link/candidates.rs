//! The links that may lead to a peer outside the job, and the proof of an RDMA path to it.

use super::kind::USUAL_PEERS;
use super::{ConnectInfo, LinkChoice, LinkKind, Links, LocalSide, Needs, rails};
use crate::verbs::{PathProbe, ProbeAddress, ProbedPort};

/// How many probes share a completion queue.
const PROBES_AT_ONCE: usize = 256;

/// A link that an endpoint allows. Higher layers ask what it needs, and never which it is.
#[derive(Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct Candidate(LinkKind);

impl Candidate {
    pub(crate) fn name(self) -> &'static str {
        self.0.name()
    }

    pub(crate) fn needs(self) -> Needs {
        Needs::of(self.0)
    }

    /// Whether only [`Probes`] can tell that it reaches a peer.
    pub(crate) fn needs_proof(self) -> bool {
        self.0 == LinkKind::Verbs
    }
}

impl Links {
    fn allows(&self, link: LinkKind) -> bool {
        LinkChoice::of(&self.settings).is_ok_and(|it| it.allows(link))
    }

    /// Whether the settings allow a link that reaches other machines.
    pub(crate) fn may_leave_machine(&self) -> bool {
        self.allows(LinkKind::Verbs) || self.allows(LinkKind::Tcp)
    }

    /// Sets up the allowed links that a job has not needed among its own ranks.
    pub(crate) fn open_remaining(&self) -> Result<(), String> {
        if self.allows(LinkKind::Verbs) && self.rails.get().is_none() {
            self.surveyed.call_once(|| {
                let rails = rails::open_unproven(&self.settings);
                if let Err(cause) = rails.and_then(|rails| self.set_rails(rails, USUAL_PEERS)) {
                    tracing::info!(cause, "no RDMA port for other jobs");
                }
            });
        }
        if self.allows(LinkKind::Tcp) { self.open_sockets() } else { Ok(()) }
    }

    /// The best first.
    pub(crate) fn candidates(&self) -> Vec<Candidate> {
        let is_allowed = |&kind: &LinkKind| self.allows(kind);
        let is_set_up = |kind: &LinkKind| match kind {
            LinkKind::Shm => self.settings.ranks_per_machine != Some(1),
            LinkKind::Verbs => self.rails.get().is_some(),
            LinkKind::Tcp => self.sockets.get().is_some(),
        };
        LinkKind::ALL.into_iter().filter(is_allowed).filter(is_set_up).map(Candidate).collect()
    }

    /// As [`Self::local_side`].
    pub(crate) fn local_side_on(
        &self,
        link: Candidate,
        peer: usize,
        theirs: Option<&ConnectInfo>,
    ) -> Result<(LocalSide, ConnectInfo), String> {
        self.set_up(link.0, peer, theirs)
    }

    pub(crate) fn probes(&self) -> Result<Probes, String> {
        let rails = self.rails.get().into_iter().flat_map(|rails| rails.all());
        let devices =
            rails.filter_map(|rail| Some((rail.network, rail.nic.clone().into_device()?)));
        let probe =
            |(network, device)| Ok((network, ProbedPort::new(device)?.probe(PROBES_AT_ONCE)?));
        devices.map(probe).collect::<Result<_, String>>().map(Probes)
    }
}

/// One end of a path for each rail, with the rail's network.
#[derive(Default)]
pub(crate) struct Probes(Vec<(u8, PathProbe)>);

impl Probes {
    pub(crate) fn addresses(&self) -> Vec<(u8, ProbeAddress)> {
        self.0.iter().map(|(network, probe)| (*network, probe.address())).collect()
    }

    /// Keeps those that the peer has an end for. It may block as [`PathProbe::start`] does.
    pub(crate) fn start(self, theirs: &[(u8, ProbeAddress)]) -> Result<Self, String> {
        let mut unpaired = Vec::from_iter(theirs);
        let started = self.0.into_iter().filter_map(|(network, probe)| {
            let first = unpaired.iter().position(|(other, _)| *other == network)?;
            let (_, address) = unpaired.remove(first);
            Some(probe.start(address).map(|probe| (network, probe)))
        });
        started.collect::<Result<_, _>>().map(Self)
    }

    /// Whether our write on every path has been acknowledged yet.
    pub(crate) fn are_proved(&self) -> Result<bool, String> {
        if self.0.is_empty() {
            return Err("its RDMA port cannot address ours".into());
        }
        self.0.iter().try_fold(true, |all, (_, probe)| Ok(all & probe.poll().unwrap_or(Ok(false))?))
    }
}
