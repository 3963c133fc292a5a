//! Making communicators from communicators.

use super::{Communicator, Inner};
use crate::{
    Error, Graph, Grid, Group, Result, Topology,
    context::{Context, GROUPS, STRIDES},
    lock,
};
use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use ringbell_transport as transport;
use std::sync::{Arc, Mutex};

/// Entries are never evicted, since the members could not do so in step.
const MAX_STRIDED: usize = 1024;

/// Markers for the kind of call, with values that another collective's data is unlikely to have.
const SPLIT: u64 = u64::from_le_bytes(*b"rb:split");
pub(super) const DERIVE: u64 = u64::from_le_bytes(*b"rb:deriv");

pub(super) fn another_call(rank: usize, peer: usize) -> Error {
    Error::disagreement(format_args!(
        "rank {rank} makes a communicator, but rank {peer} made another call"
    ))
}

/// What [`Communicator::strided`] keeps.
#[derive(Default)]
pub(super) struct Strides {
    made: HashMap<Group, Communicator>,
    locks: HashMap<Group, Arc<Mutex<()>>>,
}

impl Strides {
    /// The lock that a thread holds while it negotiates for `group`, since all would use one tag.
    fn negotiation_lock(&mut self, group: &Group) -> Arc<Mutex<()>> {
        self.locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        self.locks.entry(group.clone()).or_default().clone()
    }
}

/// What each rank contributes to the allgather that makes a communicator.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Proposal {
    /// [`SPLIT`] or [`DERIVE`].
    kind: u64,
    id: u64,
    colour: i64,
    key: i64,
    /// 0 or 1: in a split, whether it has a colour; for a strided group, whether it can be cached.
    eligible: u64,
}

impl Proposal {
    const PLAIN: Proposal = Proposal { kind: DERIVE, id: 0, colour: 0, key: 0, eligible: 0 };
}

impl Communicator {
    /// A hash of some members. It takes their ranks here, since job ranks differ between jobs.
    fn tag_of(&self, group: &Group) -> i32 {
        let mix = |seed, rank| fastrand::Rng::with_seed(seed ^ rank as u64).u64(..);
        (group.job_ranks().filter_map(|rank| self.rank_of(rank)).fold(0, mix) >> 33) as i32
    }

    /// A temporary communicator of `group`, whose messages have one of this one's contexts and `tag`.
    pub(super) fn borrowing(&self, group: Group, purpose: u64, tag: i32) -> Communicator {
        let (endpoint, family) = (self.endpoint().clone(), self.0.family.clone());
        let (ids, borrowed) = (self.0.context.clone(), Some((self.context() | purpose, tag)));
        Self(Inner::new(endpoint, family, group, ids, None, borrowed).into())
    }

    /// Proposes a new id, and returns every rank's proposal.
    fn negotiate(&self, proposal: Proposal) -> Result<Vec<Proposal>> {
        self.check_intra()?;
        let proposals =
            self.allgather_value(Proposal { id: self.0.context.propose(), ..proposal })?;
        if let Some(peer) = proposals.iter().position(|other| other.kind != proposal.kind) {
            return Err(another_call(self.rank(), peer));
        }
        Ok(proposals)
    }

    /// Like `negotiate`, among the members of `group` alone. It also returns their context.
    fn negotiate_among(
        &self,
        group: &Group,
        purpose: u64,
        tag: i32,
        proposal: Proposal,
    ) -> Result<(Context, Vec<Proposal>)> {
        let proposals = self.borrowing(group.clone(), purpose, tag).negotiate(proposal)?;
        Ok((self.0.context.derive(proposals[0].id), proposals))
    }

    /// The child with the id that the first member of `group` has proposed.
    fn part(&self, group: Group, proposals: &[Proposal], topology: Option<Topology>) -> Self {
        let first = group.job_rank(0).and_then(|rank| self.rank_of(rank)).expect("a member");
        self.child(group, self.0.context.derive(proposals[first].id), topology)
    }

    pub(super) fn child(
        &self,
        group: Group,
        context: Context,
        topology: Option<Topology>,
    ) -> Communicator {
        let (endpoint, family) = (self.endpoint().clone(), self.0.family.clone());
        Self(Inner::new(endpoint, family, group, context, topology, None).into())
    }

    /// Collective over all ranks, which may name disjoint groups.
    fn derive(&self, group: Group, topology: Option<Topology>) -> Result<Option<Communicator>> {
        let proposals = self.negotiate(Proposal::PLAIN)?;
        Ok(self.is_in(&group).then(|| self.part(group, &proposals, topology)))
    }

    fn derive_whole(&self, topology: Option<Topology>) -> Result<Communicator> {
        Ok(self.derive(self.group().clone(), topology)?.expect("a member"))
    }

    pub(super) fn is_in(&self, group: &Group) -> bool {
        group.rank_of(self.endpoint().rank()).is_some()
    }

    fn check_within(&self, group: &Group) -> Result<()> {
        match group.job_ranks().find(|&rank| self.group().rank_of(rank).is_none()) {
            None => Ok(()),
            Some(rank) => Err(Error::Members(format!(
                "the group holds rank {rank} of the job, which the communicator does not; use one that holds all members"
            ))),
        }
    }

    /// The same ranks and topology, with a context of their own. Collective.
    pub fn dup(&self) -> Result<Communicator> {
        let made = self.both().derive_whole(self.0.topology.clone())?;
        Ok(self.of_same_kind(made).expect("it has all ranks"))
    }

    /// One communicator for each colour, ordered by key and then by rank. Collective. Of an
    /// inter-communicator, a colour that only one group has gives none.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<Communicator>> {
        let eligible = colour.is_some().into();
        let proposal =
            Proposal { kind: SPLIT, colour: colour.unwrap_or(0), key, eligible, ..Proposal::PLAIN };
        let (both, boundary) = (self.both(), self.boundary());
        let proposals = both.negotiate(proposal)?;
        if colour.is_none() {
            return Ok(None);
        }
        let joins = |&rank: &usize| {
            proposals[rank].eligible == 1 && proposals[rank].colour == proposal.colour
        };
        let mut ranks: Vec<usize> = (0..both.size()).filter(joins).collect();
        ranks.sort_by_key(|&rank| (rank >= boundary, proposals[rank].key));
        Ok(self.of_same_kind(both.part(both.group().include(&ranks)?, &proposals, None)))
    }

    /// One communicator for each set of ranks that share memory. A rank with no key joins none.
    /// Collective.
    pub fn split_by_machine(&self, key: Option<i64>) -> Result<Option<Communicator>> {
        let machine = self.endpoint().machine_of(self.endpoint().rank());
        self.split(key.map(|_| machine as i64), key.unwrap_or(0))
    }

    /// A communicator of `group`, for its members. All ranks call it, and may name disjoint groups.
    /// On an inter-communicator, each group names a part of itself.
    pub fn create(&self, group: &Group) -> Result<Option<Communicator>> {
        self.check_within(group)?;
        if self.is_inter() {
            let rank = group.rank_of(self.endpoint().rank());
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i64);
        }
        self.derive(group.clone(), None)
    }

    /// A communicator of `group`, in which only its members take part. Threads that call it at once
    /// use different tags.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Communicator>> {
        self.check_intra()?;
        self.check_within(group)?;
        if tag < 0 {
            return Err(transport::Error::Tag(tag).into());
        }
        if !self.is_in(group) {
            return Ok(None);
        }
        // A creation that fails revokes its tag, and the survivors' next group may come with the same.
        let tag =
            if self.endpoint().settings().keep_going { tag ^ self.tag_of(group) } else { tag };
        let (context, _) = self.negotiate_among(group, GROUPS, tag, Proposal::PLAIN)?;
        Ok(Some(self.child(group.clone(), context, None)))
    }

    /// The communicator of ranks `start`, `start + stride`, …, in which only those take part.
    /// Asking again returns the same one, and sends nothing.
    pub fn strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Option<Communicator>> {
        self.check_intra()?;
        let group = self.group().include_strided(start, stride, size)?;
        if !self.is_in(&group) {
            return Ok(None);
        }
        let cache = || lock(&self.0.strided);
        if let Some(known) = cache().made.get(&group) {
            return Ok(Some(known.clone()));
        }
        let negotiation_lock = cache().negotiation_lock(&group);
        let _negotiating = lock(&negotiation_lock);
        // The thread that held the lock may have made it.
        if let Some(known) = cache().made.get(&group) {
            return Ok(Some(known.clone()));
        }
        let has_room = self.endpoint().settings().group_cache && cache().made.len() < MAX_STRIDED;
        let proposal = Proposal { eligible: has_room.into(), ..Proposal::PLAIN };
        // The tag is a hash of the members, so that threads can ask for different groups at once.
        let tag = self.tag_of(&group);
        let (context, proposals) = self.negotiate_among(&group, STRIDES, tag, proposal)?;
        let made = self.child(group.clone(), context, None);
        if proposals.iter().all(|proposal| proposal.eligible == 1) {
            cache().made.insert(group, made.clone());
        }
        Ok(Some(made))
    }

    /// The first ranks, in their order, as a grid. Ranks past it get `None`. Collective.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Communicator>> {
        grid.check_fits(self.size())?;
        let group = self.group().include_strided(0, 1, grid.size())?;
        self.derive(group, Some(Topology::Grid(grid)))
    }

    /// The part of the grid that spans the kept dimensions and holds this rank. Collective.
    pub fn sub_grid(&self, keep: &[bool]) -> Result<Communicator> {
        let Some(Topology::Grid(grid)) = self.topology() else {
            return Err(Error::NoTopology);
        };
        let (grid, ranks) = grid.sub_grid(self.rank(), keep)?;
        let made = self.derive(self.group().include(&ranks)?, Some(Topology::Grid(grid)))?;
        Ok(made.expect("a sub-grid holds its rank"))
    }

    /// The same ranks, as a graph of which each gives its own edges. Collective.
    pub fn with_graph(&self, graph: Graph) -> Result<Communicator> {
        // The graph may have been made for more ranks than these.
        graph.check(self.size())?;
        self.derive_whole(Some(Topology::Graph(graph)))
    }
}
