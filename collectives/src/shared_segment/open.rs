//! When and how a communicator opens its shared segment.

use super::{
    Reduction, Rounds, SharedSegment,
    direct::reaches_all,
    layout::{Layout, PAYLOAD_BYTES},
    reduce::GRAIN,
};
use crate::{Result, execute::Bytes, history::History};
use ringbell_transport::Endpoint;
use std::sync::Arc;

/// A segment costs about as much to open as it saves in this many calls.
const CALLS_BEFORE_OPENING: u32 = 8;
/// A slot must hold a grain for each peer.
const MAX_RANKS: usize = PAYLOAD_BYTES / GRAIN + 1;

/// An allgather of two words, by messages.
pub(crate) type Allgather<'a> = &'a mut dyn FnMut([u64; 2]) -> Result<Vec<[u64; 2]>>;

/// A communicator's shared segment. Its state is the same on all ranks, until one fails.
pub(crate) enum SegmentState {
    Wanted,
    Open(Box<SharedSegment>),
    Closed,
}

impl SegmentState {
    /// Whether to open the segment now, in a call that could use it.
    #[inline]
    pub fn is_due(&self, sequence: u32, forced: bool) -> bool {
        matches!(self, SegmentState::Wanted) && (forced || sequence > CALLS_BEFORE_OPENING)
    }

    /// Collective. If any rank cannot map the segment, all go on with messages.
    pub fn open(
        endpoint: &Endpoint,
        history: &Arc<History>,
        allgather: Allgather,
    ) -> Result<SegmentState> {
        let (size, rank) = (history.group.size(), history.rank);
        if size > MAX_RANKS {
            return Ok(SegmentState::Closed);
        }
        let hosted = (rank == 0).then(|| Layout::host(endpoint, size)).flatten();
        let handle = allgather(hosted.as_ref().and_then(Layout::handle).unwrap_or_default())?[0];
        let host = history.group.job_rank(0).filter(|_| handle != [0; 2]);
        let layout = hosted.or_else(|| Layout::map(endpoint, size, host?, handle));

        let probe = layout.as_ref().map_or(0, Layout::probe_address);
        let ranks = allgather([probe as u64, endpoint.oversubscribed().into()])?;
        let Some(layout) = layout.filter(|_| ranks.iter().all(|&[probe, _]| probe != 0)) else {
            return Ok(SegmentState::Closed);
        };
        let probes = history.group.job_ranks().zip(ranks.iter().map(|&[probe, _]| probe as usize));
        let probes = Vec::from_iter(probes.filter(|&(peer, _)| peer != endpoint.rank()));
        let reached = allgather([reaches_all(endpoint, &probes).into(), 0])?;
        let direct = reached.iter().all(|&[reaches, _]| reaches == 1);
        let oversubscribed = ranks.iter().any(|&[_, oversubscribed]| oversubscribed == 1);
        Ok(SegmentState::Open(Box::new(SharedSegment {
            rounds: Rounds::new(layout, history.clone(), oversubscribed),
            reduction: Reduction::new(size, rank),
            spare: Bytes::default(),
            direct,
        })))
    }
}
