//! Making a group of some members of another.

use super::members::{Members, Strided};
use super::{Group, GroupError, check_distinct};

/// The ranks `first`, `first + stride` and so on, up to and including `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankRange {
    /// The rank at which the range starts.
    pub first: usize,
    /// The limit of the range. It is included only if the stride reaches it exactly.
    pub last: usize,
    /// The step between ranks. It is negative to count down, and must not be zero.
    pub stride: isize,
}

impl RankRange {
    fn size(self) -> Result<usize, GroupError> {
        let RankRange { first, last, stride } = self;
        let distance = match stride {
            1.. => last.checked_sub(first),
            0 => None,
            _ => first.checked_sub(last),
        };
        let distance = distance.ok_or(GroupError::Range { first, last, stride })?;
        Ok((distance / stride.unsigned_abs()).saturating_add(1))
    }
}

impl Group {
    /// The members with these ranks, in the order given.
    pub fn include(&self, ranks: &[usize]) -> Result<Group, GroupError> {
        ranks.iter().try_for_each(|&rank| self.check_rank(rank))?;
        check_distinct(ranks)?;
        Ok(Group::of_distinct(ranks.iter().map(|&rank| self.0.at(rank))))
    }

    /// All members but those with these ranks.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Group, GroupError> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The `size` members with ranks `start`, `start + stride` and so on. Takes constant time if
    /// this group is strided.
    pub fn include_strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Group, GroupError> {
        let ranks = self.checked_stride(start, stride, size)?;
        match *self.0 {
            Members::Strided(members) => {
                Group::strided(members.at(ranks.start), members.stride * ranks.stride, size)
            }
            Members::Listed(_) => Ok(Group::of_distinct(ranks.iter().map(|rank| self.0.at(rank)))),
        }
    }

    /// The members with ranks in these ranges, in the order given.
    pub fn include_ranges(&self, ranges: &[RankRange]) -> Result<Group, GroupError> {
        if let [range] = ranges {
            return self.include_strided(range.first, range.stride, range.size()?);
        }
        let mut ranks = Vec::new();
        for range in ranges {
            ranks.extend(self.checked_stride(range.first, range.stride, range.size()?)?.iter());
            if ranks.len() > self.size() {
                // Some rank is repeated: report it without expanding the other ranges.
                break;
            }
        }
        self.include(&ranks)
    }

    /// All members but those with ranks in these ranges.
    pub fn exclude_ranges(&self, ranges: &[RankRange]) -> Result<Group, GroupError> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    fn checked_stride(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Strided, GroupError> {
        let ranks = Strided::new(start, stride, size)?;
        if size > 0 {
            self.check_rank(start)?;
            self.check_rank(ranks.at(size - 1))?;
        }
        Ok(ranks)
    }
}
