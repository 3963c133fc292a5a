//! Groups: ordered sets of the job's ranks.

mod cache;
mod members;
mod select;

use std::sync::Arc;

use cache::CACHE;
pub use cache::GroupCacheStats;
use members::{Members, Strided};
pub use select::RankRange;

/// An ordered set of ranks. A member's *job rank* is its rank in the whole job, and its position in
/// the set is its rank in the group.
///
/// Evenly spaced members take constant memory, however the group was made. Two groups are equal if
/// they have the same members in the same order.
///
/// ```
/// # use ringbell_collectives::Group;
/// let odd = Group::strided(1, 2, 500)?;
/// assert_eq!(odd.job_rank(3), Some(7));
/// assert_eq!(odd.rank_of(8), None);
/// # Ok::<(), ringbell_collectives::GroupError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group(Arc<Members>);

/// How two groups compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    /// The same members in the same order.
    Identical,
    /// The same members in another order.
    Similar,
    /// The two groups have different members.
    Unequal,
}

/// Why a group could not be made, or a rank could not be translated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum GroupError {
    /// A rank is not one of the group's.
    #[error("rank {rank} is not in a group of {size}: ranks count from 0")]
    Rank { rank: usize, size: usize },
    /// A rank would be a member twice.
    #[error("rank {rank} is named twice: name each member once")]
    Repeated { rank: usize },
    /// A stride leads below rank 0, or overflows.
    #[error(
        "{size} ranks from {start} in steps of {stride} fall below 0 or overflow: \
         take fewer, or a shorter step"
    )]
    Stride { start: usize, stride: isize, size: usize },
    /// A range's stride does not lead to its end.
    #[error(
        "steps of {stride} do not lead from rank {first} to rank {last}: \
         use a positive stride to count up and a negative one to count down"
    )]
    Range { first: usize, last: usize, stride: isize },
}

impl Group {
    /// Makes the group of the `size` job ranks `start`, `start + stride` and so on. Such groups are
    /// cached.
    pub fn strided(start: usize, stride: isize, size: usize) -> Result<Group, GroupError> {
        Ok(CACHE.get(Strided::new(start, stride, size)?))
    }

    /// Makes the group of these job ranks, in the order given.
    pub fn from_job_ranks(job_ranks: &[usize]) -> Result<Group, GroupError> {
        check_distinct(job_ranks)?;
        Ok(Group::of_distinct(job_ranks.iter().copied()))
    }

    /// The group of no members.
    pub fn empty() -> Group {
        CACHE.get(Strided::EMPTY)
    }

    fn of_distinct(job_ranks: impl Iterator<Item = usize>) -> Group {
        match Members::of_distinct(job_ranks.collect()) {
            Members::Strided(strided) => CACHE.get(strided),
            listed => Group(Arc::new(listed)),
        }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Whether it has no member.
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// The job rank of the member with this rank, if there is one. Takes constant time.
    #[inline]
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.0.at(rank))
    }

    /// The rank in this group of a job rank, if it is a member. Takes constant time.
    #[inline]
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.0.rank_of(job_rank)
    }

    /// The job ranks of the members, in the group's order.
    pub fn job_ranks(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        (0..self.size()).map(|rank| self.0.at(rank))
    }

    /// Start, stride and size, if the members are evenly spaced. With fewer than two members the
    /// stride is 1.
    pub fn as_strided(&self) -> Option<(usize, isize, usize)> {
        match *self.0 {
            Members::Strided(strided) => Some((strided.start, strided.stride, strided.size)),
            Members::Listed(_) => None,
        }
    }

    /// The rank in `other` of this group's member `rank`, if it is a member there too.
    pub fn translate(&self, rank: usize, other: &Group) -> Result<Option<usize>, GroupError> {
        self.check_rank(rank)?;
        Ok(other.rank_of(self.0.at(rank)))
    }

    /// This group's members, then those that only `other` has.
    pub fn union(&self, other: &Group) -> Group {
        let added = other.job_ranks().filter(|&member| !self.contains(member));
        Group::of_distinct(self.job_ranks().chain(added))
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Group) -> Group {
        Group::of_distinct(self.job_ranks().filter(|&member| other.contains(member)))
    }

    /// The members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Group) -> Group {
        Group::of_distinct(self.job_ranks().filter(|&member| !other.contains(member)))
    }

    /// Whether `other` has every member of this group.
    pub fn is_subset(&self, other: &Group) -> bool {
        let contained = |rank| other.contains(self.0.at(rank));
        match (self.as_strided(), other.as_strided()) {
            // The first two members fix the spacing, and the last the reach.
            (Some((_, _, size @ 2..)), Some(_)) => [0, 1, size - 1].into_iter().all(contained),
            _ => (0..self.size()).all(contained),
        }
    }

    /// Compares members and their order.
    pub fn compare(&self, other: &Group) -> Similarity {
        if self == other {
            Similarity::Identical
        } else if self.size() == other.size() && self.is_subset(other) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    /// What this process's cache of strided groups has done so far.
    pub fn cache_stats() -> GroupCacheStats {
        CACHE.stats()
    }

    /// Switches the cache of strided groups on or off. Switching it off empties it, and does not
    /// affect groups that are in use.
    pub fn set_cache_enabled(enabled: bool) {
        CACHE.set_enabled(enabled);
    }

    fn contains(&self, job_rank: usize) -> bool {
        self.rank_of(job_rank).is_some()
    }

    fn check_rank(&self, rank: usize) -> Result<(), GroupError> {
        let size = self.size();
        if rank < size { Ok(()) } else { Err(GroupError::Rank { rank, size }) }
    }
}

fn check_distinct(ranks: &[usize]) -> Result<(), GroupError> {
    let mut seen = foldhash::HashSet::default();
    match ranks.iter().find(|&&rank| !seen.insert(rank)) {
        Some(&rank) => Err(GroupError::Repeated { rank }),
        None => Ok(()),
    }
}
