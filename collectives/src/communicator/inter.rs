//! Inter-communicators: two groups, each of which addresses the other.
//!
//! Each keeps an intra-communicator of both groups. New communicators and agreements are made on
//! that one, with the code that serves all others.

use super::{
    Communicator, Family, Inner,
    meeting::{Exchange, Meeting},
};
use crate::{
    Error, Group, Result,
    algorithms::Sides,
    context::{Context, LEADERS},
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

    /// The inter-communicator of two disjoint groups, which all members name in the same order.
    pub(super) fn inter(&self, [first, second]: [&Group; 2], id: u64, typed: bool) -> Communicator {
        let (endpoint, family) =
            (self.endpoint().clone(), Family { typed, ..self.0.family.clone() });
        let both =
            Inner::new(endpoint, family, first.union(second), Context::unique(id), None, None);
        Communicator(both.into()).divided_at(first.size())
    }

    /// Joins this group and another. Collective in both; `bridge` counts at `leader` alone. A
    /// leader without one fails the call for its group.
    #[doc(hidden)]
    pub fn create_inter(&self, leader: usize, bridge: Option<Bridge>) -> Result<Communicator> {
        self.check_intra()?;
        let exchange = (self.rank() == leader).then(|| {
            let cause = format!(
                "rank {leader}, the leader, could not reach the other group: see its error"
            );
            self.reach_leader(bridge.ok_or(Error::Members(cause))?)
        });
        Meeting { local: self, leader, exchange, precedence: 0, error: Error::Members }.run()
    }

    fn reach_leader(&self, bridge: Bridge) -> Result<Exchange<'static>> {
        let Bridge { communicator: bridge, remote_leader, tag } = bridge;
        let size = bridge.peers().size();
        let no_such_rank = crate::GroupError::Rank { rank: remote_leader, size };
        let other = bridge.job_rank(remote_leader).ok_or(no_such_rank)?;
        if tag < 0 {
            return Err(ringbell_transport::Error::Tag(tag).into());
        }
        if self.rank_of(other).is_some() {
            let cause = "the remote leader is in the local group: name a rank of the other group";
            return Err(Error::Members(cause.into()));
        }
        let mut pair = [self.endpoint().rank(), other];
        pair.sort_by_key(|&rank| self.endpoint().process_of(rank));
        let leaders = bridge.borrowing(Group::from_job_ranks(&pair)?, LEADERS, tag);
        Ok(Box::new(move |message| {
            let mut lists = [Vec::new(), Vec::new()];
            lists[1 - leaders.rank()] = message;
            leaders.alltoall_lists(&lists)
        }))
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
