//! A group of ranks with a context of their own.

mod calls;
mod create;
mod duplicate;
mod exclusive;
mod inter;
mod meeting;
mod planner;
mod port;
mod recovery;
mod sparse;
mod voting;

use crate::{
    Algorithm, CacheCounts, Error, Group, Result, Similarity, Topology,
    context::Context,
    execute::RankInfo,
    history::{Histories, History},
};
use create::Strides;
pub use duplicate::Duplicate;
use exclusive::Exclusive;
use inter::Inter;
pub use inter::{Bridge, RootedPart};
use planner::State;
pub use port::Connections;
use ringbell_transport::{Endpoint, ForeignRank};
use std::{
    fmt,
    sync::{Arc, Mutex},
};

/// Ranks that make collective calls together, and whose messages match no others.
///
/// Clones are the same communicator. Dropping the last frees it, with its caches.
#[derive(Clone)]
pub struct Communicator(Arc<Inner>);

struct Inner {
    state: Exclusive<State>,
    strided: Mutex<Strides>,
    group: Group,
    /// The remote group of an inter-communicator, or else `group`.
    peers: Group,
    inter: Option<Inter>,
    info: RankInfo,
    topology: Option<Topology>,
    context: Context,
    history: Arc<History>,
    family: Family,
    /// Keeps the connections to its ranks of other jobs open.
    foreign: Vec<Arc<ForeignRank>>,
    endpoint: Arc<Endpoint>,
}

/// What a communicator passes on to those that are made from it.
#[derive(Clone)]
struct Family {
    /// From `RINGBELL_ALGORITHM`.
    preferred: Algorithm,
    /// Whether the ranks must agree on the element type of a call that only moves data.
    typed: bool,
    histories: Arc<Histories>,
}

/// How two communicators compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// They are one communicator.
    Identical,
    /// They have the same members in the same order.
    Congruent,
    /// They have the same members in another order.
    Similar,
    /// Their members differ.
    Unequal,
}

fn foreign_ranks(endpoint: &Endpoint, group: &Group) -> Vec<Arc<ForeignRank>> {
    let is_of_job = |rank| group.job_rank(rank) < Some(endpoint.size());
    // A strided group may be long, and lies between its ends.
    if group.as_strided().is_some() && is_of_job(0) && is_of_job(group.size() - 1) {
        return Vec::new();
    }
    group.job_ranks().filter_map(|rank| endpoint.foreign_rank(rank)).collect()
}

impl Inner {
    /// This rank must be a member of `group`. With a `borrowed` context and tag, the communicator
    /// is a temporary one whose collectives all go as messages with those.
    fn new(
        endpoint: Arc<Endpoint>,
        family: Family,
        group: Group,
        context: Context,
        topology: Option<Topology>,
        borrowed: Option<(u64, i32)>,
    ) -> Inner {
        let rank = group.rank_of(endpoint.rank()).expect("a member");
        let degrees =
            topology.as_ref().map(|t| (t.sources(rank).len(), t.destinations(rank).len()));
        let history =
            History::new(group.clone(), rank, borrowed.map_or(context.collective(), |it| it.0));
        if borrowed.is_none() {
            family.histories.insert(history.clone());
        }
        let foreign = foreign_ranks(&endpoint, &group);
        Inner {
            foreign,
            state: Exclusive::new(State::new(borrowed.map(|it| it.1))),
            strided: Mutex::default(),
            info: RankInfo { size: group.size(), rank, degrees },
            peers: group.clone(),
            inter: None,
            group,
            topology,
            context,
            history,
            family,
            endpoint,
        }
    }
}

impl Communicator {
    /// All ranks of the job. Call it once for an endpoint; it sends nothing.
    pub fn world(endpoint: Arc<Endpoint>) -> Result<Communicator> {
        Self::whole_job(endpoint, true)
    }

    /// [`Communicator::world`] for MPI's rules: only reductions compare element types.
    #[doc(hidden)]
    pub fn untyped_world(endpoint: Arc<Endpoint>) -> Result<Communicator> {
        Self::whole_job(endpoint, false)
    }

    fn whole_job(endpoint: Arc<Endpoint>, typed: bool) -> Result<Communicator> {
        Group::set_cache_enabled(endpoint.settings().group_cache);
        let group = Group::strided(0, 1, endpoint.size())?;
        let context = Context::world(endpoint.rank(), endpoint.size());
        let name = endpoint.settings().algorithm.as_deref().unwrap_or("tuned");
        let unknown = |error| Error::Algorithm(format!("RINGBELL_ALGORITHM: {error}"));
        let family =
            Family { preferred: name.parse().map_err(unknown)?, typed, histories: Arc::default() };
        endpoint.with(|worker| worker.set_contexts(family.histories.clone()));
        Ok(Self(Inner::new(endpoint, family, group, context, None, None).into()))
    }

    /// This rank by itself. Call it once for an endpoint; it sends nothing.
    pub fn alone(&self) -> Result<Communicator> {
        Ok(self.child(Group::strided(self.endpoint().rank(), 1, 1)?, Context::alone(), None))
    }

    /// The endpoint that carries its messages.
    #[inline]
    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.endpoint
    }

    /// This rank's number in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.info.rank
    }

    /// The number of its ranks; of an inter-communicator, those of this rank's group.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.info.size
    }

    /// The transport context of its point-to-point messages.
    #[inline]
    pub fn context(&self) -> u64 {
        self.0.context.point_to_point()
    }

    /// The rank in the job of one of its [`peers`](Self::peers).
    #[inline]
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        self.0.peers.job_rank(rank)
    }

    /// The rank here of a rank of the job, if that is among its [`peers`](Self::peers).
    #[inline]
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.0.peers.rank_of(job_rank)
    }

    /// Its members; of an inter-communicator, this rank's group.
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// Its grid or graph.
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_ref()
    }

    /// The blocks that a neighbour collective receives, and those that it sends.
    pub fn degrees(&self) -> Result<(usize, usize)> {
        self.0.info.degrees.ok_or(Error::NoTopology)
    }

    /// Compares the members of two communicators.
    pub fn compare(&self, other: &Communicator) -> Likeness {
        let groups = [self.group().compare(other.group()), self.peers().compare(other.peers())];
        match groups {
            _ if Arc::ptr_eq(&self.0, &other.0) => Likeness::Identical,
            [Similarity::Identical, Similarity::Identical] => Likeness::Congruent,
            _ if groups.contains(&Similarity::Unequal) => Likeness::Unequal,
            _ => Likeness::Similar,
        }
    }

    /// The look-ups and hits of its caches. Fails while another thread is in a collective on it.
    pub fn cache_counts(&self) -> Result<CacheCounts> {
        Ok(self.0.state.try_lock(self.endpoint())?.cache_counts())
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("context", &self.context())
            .finish_non_exhaustive()
    }
}
