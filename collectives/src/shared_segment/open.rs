//! How the ranks of a machine open their shared segment, by messages and without blocking.

use super::{Members, OpenSegment, Reduction, Rounds, direct::reaches_all, layout::Layout};
use crate::{
    Call, Result,
    execute::{Bytes, OwnedRun, RankInfo, Route},
};
use ringbell_transport::Worker;
use std::sync::Arc;

/// What the members are telling one another.
enum Stage {
    /// The first member's handle of the segment, or zeros.
    Handle,
    /// Nothing: each connects to all others, so that it can wake them and sees them leave.
    Connecting([u64; 2]),
    /// Each member's probe address, which is 0 if it has no mapping, and its oversubscription.
    Mappings,
    /// Whether each member can copy to and from all others.
    Reach { oversubscribed: bool },
}

pub(crate) struct Opening {
    stage: Stage,
    allgather: OwnedRun<[u64; 2]>,
    layout: Option<Layout>,
}

impl Opening {
    pub(super) fn begin(members: &Members, worker: &Worker) -> Result<Box<Opening>> {
        let (size, rank) = (members.ranks.len(), members.own);
        let mut allgather = OwnedRun::new(
            |recv| Call::Allgather { send: None, recv },
            RankInfo { size, rank, degrees: None },
            |shape| Arc::new(shape.build_among(&members.ranks, members.history.rank)),
        )?;
        let layout = (rank == 0).then(|| Layout::host(worker, size, members.persistent)).flatten();
        allgather.begin(&vec![layout.as_ref().and_then(Layout::handle).unwrap_or_default(); size]);
        Ok(Box::new(Opening { stage: Stage::Handle, allgather, layout }))
    }

    /// Ends with no segment on all members, if any cannot map it.
    pub(super) fn advance(
        &mut self,
        members: &Members,
        worker: &mut Worker,
        route: Route,
    ) -> Option<Result<Option<Box<OpenSegment>>>> {
        let route = Route { digest: route.digest.for_set_up(), ..route };
        let size = members.ranks.len();
        loop {
            if let Stage::Connecting(handle) = self.stage {
                self.map(members, worker, handle)?;
                let probe = self.layout.as_ref().map_or(0, Layout::probe_address);
                self.allgather.begin(&vec![[probe as u64, members.oversubscribed.into()]; size]);
                self.stage = Stage::Mappings;
            }
            let words = match self.allgather.advance(worker, route)? {
                Ok(words) => words,
                Err(error) => return Some(Err(error)),
            };
            self.stage = match self.stage {
                Stage::Handle if words[0] != [0; 2] => Stage::Connecting(words[0]),
                Stage::Mappings if words.iter().all(|&[probe, _]| probe != 0) => {
                    let oversubscribed = words.iter().any(|&[_, it]| it == 1);
                    let probes = words.iter().map(|&[probe, _]| probe as usize);
                    let mut probes = Vec::from_iter(members.job_ranks().zip(probes));
                    probes.remove(members.own);
                    self.allgather.begin(&vec![[reaches_all(worker, &probes).into(), 0]; size]);
                    Stage::Reach { oversubscribed }
                }
                Stage::Reach { oversubscribed } => {
                    let open = |layout| OpenSegment {
                        rounds: Rounds::new(layout, Members { oversubscribed, ..members.clone() }),
                        reduction: Reduction::new(size, members.own),
                        spare: Bytes::default(),
                        direct: words.iter().all(|&[reaches, _]| reaches == 1),
                    };
                    return Some(Ok(self.layout.take().map(open).map(Box::new)));
                }
                _ => return Some(Ok(None)),
            };
        }
    }

    /// Tries to map the segment, once no connection is opening. The next messages show a failure.
    fn map(&mut self, members: &Members, worker: &mut Worker, handle: [u64; 2]) -> Option<()> {
        let peers = members.job_ranks().enumerate().filter(|&(index, _)| index != members.own);
        // Asking starts a connection, so all are asked and open at once.
        if peers.filter(|&(_, peer)| matches!(worker.is_connected(peer), Ok(false))).count() > 0 {
            return None;
        }
        if members.own != 0 {
            let host = members.job_ranks().next();
            self.layout = host.and_then(|it| Layout::map(worker, members.ranks.len(), it, handle));
        }
        Some(())
    }
}
