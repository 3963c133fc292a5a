//! The capacities of a queue pair, and the smaller ones to try when a device refuses them.

use std::iter;

use super::sys;

/// A send queue is not made shorter than this to fit.
const MIN_DEPTH: usize = 16;

/// The capacities of a queue pair. The caller must keep to them: not every device checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Work requests posted and not yet covered by a polled completion.
    pub depth: usize,
    /// SGEs of one write.
    pub max_sge: usize,
    /// SGEs of one read. Some devices scatter over fewer than they gather from.
    pub max_read_sge: usize,
    /// Reads and atomics in flight. One more would stall all that is posted after it.
    pub max_reads: usize,
    /// Bytes of an inline write.
    pub max_inline: usize,
    /// Bytes of any work request.
    pub max_message: usize,
}

impl Limits {
    /// The most to ask of any device. No common adapter has more SGEs or reads, and every send queue
    /// entry grows with the SGEs. The processor copies inline data, which pays only for short writes.
    pub const MOST: Self = Self {
        depth: usize::MAX,
        max_sge: 32,
        max_read_sge: 32,
        max_reads: 16,
        max_inline: 256,
        max_message: usize::MAX,
    };

    /// The lower of each limit.
    pub fn min(self, other: Self) -> Self {
        let max_sge = self.max_sge.min(other.max_sge);
        Self {
            depth: self.depth.min(other.depth),
            max_sge,
            max_read_sge: self.max_read_sge.min(other.max_read_sge).min(max_sge),
            max_reads: self.max_reads.min(other.max_reads),
            max_inline: self.max_inline.min(other.max_inline),
            max_message: self.max_message.min(other.max_message),
        }
    }

    /// Lowers the limits to what `ibv_create_qp` granted. Despite the manual, a provider may grant
    /// less than it was asked for and not fail: HiSilicon's cuts the inline data.
    pub(super) fn within(self, granted: &sys::ibv_qp_cap) -> Self {
        self.min(Self {
            depth: granted.max_send_wr as usize,
            max_sge: granted.max_send_sge as usize,
            max_inline: granted.max_inline_data as usize,
            ..self
        })
    }

    /// Candidates of the least depth, with ever less inline data and then with ever fewer SGEs.
    pub(super) fn narrower(self) -> impl Iterator<Item = Limits> {
        halvings(self.max_sge, 1).flat_map(move |max_sge| {
            halvings(self.max_inline, 0).map(move |max_inline| Limits {
                depth: self.depth.min(MIN_DEPTH),
                max_sge,
                max_inline,
                ..self
            })
        })
    }

    /// Candidates of ever less depth, from this one's down.
    pub(super) fn shorter(self) -> impl Iterator<Item = Limits> {
        halvings(self.depth.max(1), MIN_DEPTH).map(move |depth| Limits { depth, ..self })
    }
}

fn halvings(from: usize, floor: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(from), move |&n| (n > floor).then(|| floor.max(n / 2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATED: Limits = Limits { depth: 100, max_sge: 30, max_read_sge: 30, ..Limits::MOST };

    #[test]
    fn probing_fits_any_device() {
        for (real, found) in
            [((30, 900), (30, 256)), ((30, 96), (30, 64)), ((29, 256), (15, 256)), ((1, 0), (1, 0))]
        {
            let mut candidates = STATED.narrower().map(|l| (l.max_sge, l.max_inline));
            let granted =
                candidates.find(|candidate| candidate.0 <= real.0 && candidate.1 <= real.1);
            assert_eq!(granted, Some(found));
        }
    }

    #[test]
    fn a_grant_lowers_the_limits_and_never_raises_them() {
        let granted = sys::ibv_qp_cap {
            max_send_wr: 128,
            max_send_sge: 32,
            max_inline_data: 32,
            max_recv_wr: 1,
            max_recv_sge: 1,
        };
        assert_eq!(STATED.within(&granted), Limits { max_inline: 32, ..STATED });
    }

    #[test]
    fn depth_is_halved_down_to_a_floor() {
        let depths = |depth| Vec::from_iter(Limits { depth, ..STATED }.shorter().map(|l| l.depth));
        assert_eq!(depths(100), [100, 50, 25, 16]);
        assert_eq!(depths(4), [4]);
    }
}
