//! How much pinned memory each connection gets for its rings and queues.
//!
//! A small size is set aside for every expected peer. What is left goes to the peers that connect
//! first: half of it in full sizes, and then in medium ones, which still have the full eager limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::link::ring::{SLOT, Shape};
use crate::verbs::{Limits, RECEIVES};

/// For the rings and queues of an endpoint with up to [`MOST_EXPECTED`] peers on one rail. Each further
/// peer adds a small size.
const TOTAL: usize = 60 << 20;
const MOST_EXPECTED: usize = 1024;
/// An adapter rounds a completion queue up to a power of two, after adding one entry.
const MOST_COMPLETIONS: usize = (32 << 10) - 1;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) ring: usize,
    pub(super) limits: Limits,
}

const fn size(ring: usize, depth: usize, max_sge: usize, max_inline: usize) -> Size {
    Size { ring, limits: Limits { depth, max_sge, max_inline, ..Limits::MOST } }
}

const FULL: Size = size(256 << 10, 256, 32, 256);
const MEDIUM: Size = size(128 << 10, 64, 16, 252);
const SMALL: Size = size(8 << 10, 16, 4, 60);

/// What a queue pair pins on mlx5, which takes the most. By rdma-core's `mlx5_calc_sq_size`.
pub(crate) fn queue_bytes(limits: Limits) -> usize {
    let data = (16 * limits.max_sge).max((4 + limits.max_inline).next_multiple_of(16));
    let send_queue = ((192 + data).next_multiple_of(64) * limits.depth).next_power_of_two();
    (send_queue + 64 * RECEIVES).next_multiple_of(4096)
}

impl Size {
    /// Our ring, our copy of the peer's, and a queue pair for each lane.
    fn bytes(self, lanes: usize) -> usize {
        let shape = Shape { slots: self.ring / SLOT, key: 0, origin: 0 };
        let ring = shape.bytes().next_multiple_of(rustix::param::page_size());
        2 * ring + lanes * queue_bytes(self.limits)
    }
}

pub(super) struct Budget {
    peers: usize,
    lanes: usize,
    /// For what connections take beyond a small size.
    spare: usize,
    spent: Arc<AtomicUsize>,
}

/// A connection's part of the budget, which it returns when it is dropped.
pub(super) struct Share(Arc<AtomicUsize>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Budget {
    /// `locked_memory` is what rings and queues may pin.
    pub(super) fn new(locked_memory: usize, peers: usize, lanes: usize) -> Self {
        let (total, peers) = (locked_memory.min(TOTAL), peers.max(1));
        let small = peers.min(MOST_EXPECTED) * SMALL.bytes(lanes);
        Self { peers, lanes, spare: total.saturating_sub(small), spent: Arc::default() }
    }

    /// The size of the next connection. `ring` is the peer's, if that is known: a larger size would
    /// go unused. One thread at a time may call this.
    pub(super) fn take(&self, ring: Option<usize>) -> (Size, Share) {
        let extra = |size: Size| size.bytes(self.lanes) - SMALL.bytes(self.lanes);
        let all_fit = self.peers.saturating_mul(extra(FULL)) <= self.spare;
        let for_full = if all_fit { self.spare } else { self.spare / 2 };
        let fits = |&(size, most): &(Size, usize)| {
            self.spent.load(Relaxed) + extra(size) <= most && ring.is_none_or(|it| size.ring <= it)
        };
        let size = [(FULL, for_full), (MEDIUM, self.spare)].into_iter().find(fits);
        let size = size.map_or(SMALL, |(size, _)| size);
        self.spent.fetch_add(extra(size), Relaxed);
        (size, Share(self.spent.clone(), extra(size)))
    }

    /// How many entries a rail's completion queue should have.
    pub(super) fn completions(&self) -> usize {
        let entries = |size: Size| self.peers.saturating_mul(size.limits.depth + RECEIVES);
        let beyond_small = self.spare / FULL.bytes(self.lanes) * FULL.limits.depth;
        entries(FULL).min(entries(SMALL).saturating_add(beyond_small)).min(MOST_COMPLETIONS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_to_the_budget_and_come_back() {
        for (locked_memory, peers, full) in
            [(usize::MAX, 60, 60), (4 << 20, 1, 1), (4 << 20, 7, 2), (512 << 10, 3, 0)]
        {
            let budget = Budget::new(locked_memory, peers, 1);
            for _ in 0..2 {
                let taken: Vec<_> = (0..peers).map(|_| budget.take(None)).collect();
                let sizes = || taken.iter().map(|(size, _)| size);
                assert!(sizes().map(|size| size.bytes(1)).sum::<usize>() <= locked_memory);
                assert_eq!(sizes().filter(|size| size.ring == FULL.ring).count(), full);
            }
        }
    }

    #[test]
    fn a_peer_with_a_small_ring_costs_nothing() {
        let (size, share) = Budget::new(usize::MAX, 2, 1).take(Some(SMALL.ring));
        assert_eq!((size.ring, share.1), (SMALL.ring, 0));
    }
}
