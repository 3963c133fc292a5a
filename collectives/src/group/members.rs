//! How a group stores its members. Equal groups always take the same form.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use super::GroupError;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Members {
    Strided(Strided),
    Listed(Listed),
}

impl Members {
    pub fn of_distinct(job_ranks: Vec<usize>) -> Members {
        match Strided::matching(&job_ranks) {
            Some(strided) => Members::Strided(strided),
            None => Members::Listed(Listed {
                ranks: job_ranks.iter().copied().zip(0..).collect(),
                job_ranks,
            }),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Members::Strided(strided) => strided.size,
            Members::Listed(listed) => listed.job_ranks.len(),
        }
    }

    /// `rank` must be less than the size.
    #[inline]
    pub fn at(&self, rank: usize) -> usize {
        match self {
            Members::Strided(strided) => strided.at(rank),
            Members::Listed(listed) => listed.job_ranks[rank],
        }
    }

    #[inline]
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        match self {
            Members::Strided(strided) => strided.rank_of(job_rank),
            Members::Listed(listed) => listed.rank_of(job_rank),
        }
    }
}

/// Distinct numbers from 0 to `isize::MAX`, so that no distance between two overflows. The stride
/// of fewer than two is 1, and the start of none is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Strided {
    pub start: usize,
    pub stride: isize,
    pub size: usize,
}

impl Strided {
    pub const EMPTY: Strided = Strided { start: 0, stride: 1, size: 0 };

    pub fn new(start: usize, stride: isize, size: usize) -> Result<Strided, GroupError> {
        let stride = match (size, stride) {
            (0, _) => return Ok(Strided::EMPTY),
            (1, _) => 1,
            (_, 0) => return Err(GroupError::Repeated { rank: start }),
            _ => stride,
        };
        let last = start as i128 + stride as i128 * (size - 1) as i128;
        let ranks = 0..=isize::MAX as i128;
        if !ranks.contains(&(start as i128)) || !ranks.contains(&last) {
            return Err(GroupError::Stride { start, stride, size });
        }
        Ok(Strided { start, stride, size })
    }

    fn matching(ranks: &[usize]) -> Option<Strided> {
        let (start, stride) = match *ranks {
            [] => (0, 1),
            [only] => (only, 1),
            [first, second, ..] => (first, second.wrapping_sub(first) as isize),
        };
        let strided = Strided::new(start, stride, ranks.len()).ok()?;
        strided.iter().eq(ranks.iter().copied()).then_some(strided)
    }

    #[inline]
    pub fn at(self, place: usize) -> usize {
        self.start.wrapping_add_signed(self.stride * place as isize)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |place| self.at(place))
    }

    #[inline]
    fn rank_of(self, job_rank: usize) -> Option<usize> {
        let distance = match self.stride {
            1.. => job_rank.checked_sub(self.start)?,
            _ => self.start.checked_sub(job_rank)?,
        };
        // Every received message comes through here, and most groups need no division.
        let rank = match self.stride.unsigned_abs() {
            ..=1 => distance,
            step if distance.is_multiple_of(step) => distance / step,
            _ => return None,
        };
        (rank < self.size).then_some(rank)
    }
}

#[derive(Eq)]
pub(super) struct Listed {
    job_ranks: Vec<usize>,
    /// The inverse. Hashed, so that its memory follows the group's size and not the job's.
    ranks: HashMap<usize, usize>,
}

impl Listed {
    fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.ranks.get(&job_rank).copied()
    }
}

impl PartialEq for Listed {
    fn eq(&self, other: &Listed) -> bool {
        self.job_ranks == other.job_ranks
    }
}

impl Hash for Listed {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.job_ranks.hash(hasher);
    }
}

impl std::fmt::Debug for Listed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.job_ranks.fmt(formatter)
    }
}
