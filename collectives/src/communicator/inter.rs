//! Inter-communicators: two groups, each of which addresses the other.
//!
//! Each keeps an intra-communicator of both groups. New communicators and agreements are made on
//! that one, with the code that serves all others.

use super::{Communicator, Inner};
use crate::{
    Error, Group, Result,
    algorithms::Sides,
    context::{self, Context, LEADERS},
    execute::RankInfo,
};

pub(super) struct Inter {
    pub both: Communicator,
    pub sides: Sides,
}

/// How the leader of one group reaches that of the other.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Bridge<'a> {
    pub communicator: &'a Communicator,
    pub remote_leader: usize,
    pub tag: i32,
}

/// The buffers that count on one rank, in a collective with a root.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct RootedPart {
    /// The root's buffer does.
    pub is_root: bool,
    /// This rank's own block or contribution does.
    pub has_block: bool,
}

impl Communicator {
    /// On an inter-communicator, what the root of a collective passes as the root.
    pub const ROOT: usize = usize::MAX - 1;
    /// What the other ranks of the root's group pass.
    pub const NOT_ROOT: usize = usize::MAX;

    /// Whether it has two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.0.inter.is_some()
    }

    /// Fails on an inter-communicator.
    pub fn check_intra(&self) -> Result<()> {
        if self.is_inter() { Err(Error::NotIntra) } else { Ok(()) }
    }

    /// The ranks that its messages and blocks name: the remote group, or else its only one.
    #[inline]
    pub fn peers(&self) -> &Group {
        &self.0.peers
    }

    /// The other group of an inter-communicator.
    pub fn remote_group(&self) -> Result<&Group> {
        self.sides().map(|_| self.peers())
    }

    #[doc(hidden)]
    #[inline]
    pub fn rooted_part(&self, root: usize) -> RootedPart {
        match self.is_inter() {
            false => RootedPart { is_root: root == self.rank(), has_block: true },
            true => RootedPart { is_root: root == Self::ROOT, has_block: root < Self::ROOT },
        }
    }

    /// An id for [`Self::inter`], which one member draws and sends to the others.
    #[doc(hidden)]
    pub fn unique_id() -> u64 {
        context::unique_id()
    }

    /// The inter-communicator of two groups, which all members name in the same order. It sends
    /// nothing. `self` is any communicator that stems from the world.
    #[doc(hidden)]
    pub fn inter(&self, first: &Group, second: &Group, id: u64) -> Result<Communicator> {
        let both = first.union(second);
        if both.size() < first.size() + second.size() || first.is_empty() || second.is_empty() {
            let cause = "the groups of an inter-communicator overlap, or one is empty: \
                         give each ranks of its own";
            return Err(Error::Members(cause.into()));
        }
        if !self.is_in(&both) {
            return Err(Error::Members("neither group holds this rank: add it to one".into()));
        }
        Ok(self.child(both, Context::unique(id), None).divided_at(first.size()))
    }

    /// Joins this group and another. Collective in both; `bridge` counts at `leader` alone. A
    /// leader without one fails the call for its group.
    #[doc(hidden)]
    pub fn create_inter(&self, leader: usize, bridge: Option<Bridge>) -> Result<Communicator> {
        self.check_intra()?;
        let bridge = bridge.filter(|_| self.rank() == leader);
        let learned = bridge.map(|bridge| self.exchange_with_leader(bridge));
        let message = learned.clone().and_then(Result::ok).unwrap_or_default();
        let message = self.broadcast_list(message, leader)?;
        learned.transpose()?;
        let [id, is_first, ref remote @ ..] = message[..] else {
            return Err(Error::Members(format!(
                "rank {leader}, the leader, could not reach the other group: see its error"
            )));
        };
        let remote = Group::from_job_ranks(&Vec::from_iter(remote.iter().map(|&it| it as usize)))?;
        // A group of one rank may stem from `alone`. That rank is the leader.
        let parent = bridge.map_or(self, |bridge| bridge.communicator);
        match is_first {
            1 => parent.inter(self.group(), &remote, id),
            _ => parent.inter(&remote, self.group(), id),
        }
    }

    /// Returns the id, whether this group comes first, and the job ranks of the other.
    fn exchange_with_leader(&self, bridge: Bridge) -> Result<Vec<u64>> {
        let Bridge { communicator: bridge, remote_leader, tag } = bridge;
        let size = bridge.peers().size();
        let no_such_rank = crate::GroupError::Rank { rank: remote_leader, size };
        let (own, other) =
            (self.endpoint().rank(), bridge.job_rank(remote_leader).ok_or(no_such_rank)?);
        if tag < 0 {
            return Err(ringbell_transport::Error::Tag(tag).into());
        }
        if self.rank_of(other).is_some() {
            let cause = "the remote leader is in the local group: name a rank of the other group";
            return Err(Error::Members(cause.into()));
        }
        // Each job numbers the ranks of other jobs in its own way.
        if self.group().job_ranks().chain([other]).any(|rank| rank >= self.endpoint().size()) {
            let cause = "the groups hold ranks of another job: split the inter-communicator \
                         that joins the jobs instead";
            return Err(Error::Members(cause.into()));
        }
        let pair = Group::from_job_ranks(&[own.min(other), own.max(other)])?;
        let leaders = bridge.borrowing(pair, LEADERS, tag);
        let members = self.group().job_ranks().map(|rank| rank as u64);
        let mut lists = vec![Vec::new(); 2];
        lists[1 - leaders.rank()] = Vec::from_iter(members);
        let id = leaders.allgather_value(context::unique_id())?[0];
        Ok([vec![id, (own < other).into()], leaders.alltoall_lists(&lists)?].concat())
    }

    /// An intra-communicator of both groups, with the one that passes `high` last. Collective.
    pub fn merge(&self, high: bool) -> Result<Communicator> {
        self.sides()?;
        Ok(self.both().split(Some(0), high.into())?.expect("a rank with a colour"))
    }

    fn sides(&self) -> Result<&Sides> {
        self.0.inter.as_ref().map(|inter| &inter.sides).ok_or(Error::NotInter)
    }

    /// The intra-communicator of all its ranks.
    pub(super) fn both(&self) -> &Communicator {
        self.0.inter.as_ref().map_or(self, |inter| &inter.both)
    }

    /// The size of the group that comes first in [`Self::both`].
    pub(super) fn boundary(&self) -> usize {
        self.sides().map_or(self.size(), Sides::boundary)
    }

    /// Gives `made`, which stems from [`Self::both`] and keeps its groups in order, the kind of
    /// this communicator. There is no inter-communicator with an empty group.
    pub(super) fn of_same_kind(&self, made: Communicator) -> Option<Communicator> {
        if !self.is_inter() {
            return Some(made);
        }
        let is_first = |&rank: &usize| self.both().rank_of(rank) < Some(self.boundary());
        let boundary = made.group().job_ranks().take_while(is_first).count();
        (1..made.size()).contains(&boundary).then(|| made.divided_at(boundary))
    }

    fn divided_at(self, boundary: usize) -> Communicator {
        let sides = Sides::new(boundary, self.size(), self.rank());
        let [group, peers] = [&sides.local, &sides.remote]
            .map(|side| self.group().include_strided(side.start, 1, side.len()).expect("ranks"));
        let info =
            RankInfo { size: group.size(), rank: self.rank() - sides.local.start, degrees: None };
        // Its history, and so its schedules, number the ranks through both groups.
        let (endpoint, family) = (self.endpoint().clone(), self.0.family.clone());
        let whole =
            Inner::new(endpoint, family, self.group().clone(), self.0.context.inter(), None, None);
        let inter = Some(Inter { both: self, sides });
        Communicator(Inner { group, peers, info, inter, ..whole }.into())
    }
}
