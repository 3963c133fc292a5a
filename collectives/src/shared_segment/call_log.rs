//! The last calls of every rank of a shared segment, where all can compare them. A rank that only
//! publishes data reads nothing of its peers, so the data alone would not show every disagreement.

use super::layout::Layout;
use crate::{
    Error,
    digest::Digest,
    history::{History, Record},
    lock,
};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
    fence,
};

/// Replaces the hash of a rank that has refused a call which its peers may have made.
const UNKNOWN: u64 = u64::MAX;

pub(crate) struct CallLog {
    pub(super) layout: Layout,
    /// This rank's index in `ranks`.
    pub(super) rank: usize,
    /// The members' ranks in the communicator.
    pub(super) ranks: Arc<[usize]>,
}

impl CallLog {
    #[inline]
    pub fn record(&self, call: Record) {
        self.layout.calls(self.rank).last[call.slot()].store(call.0, Relaxed);
    }

    /// Adds a call that uses the segment to the hash, and returns the hash of those before it.
    #[inline]
    pub fn add_to_hash(&self, call: Record) -> u32 {
        let (hash, common) =
            (&self.layout.calls(self.rank).hash, Digest(call.digest().without_element()));
        let before = hash.load(Relaxed);
        let mixed =
            (Record::new(call.sequence(), common).0 ^ before).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        hash.store(mixed >> 32, Relaxed);
        before as u32
    }

    /// The oldest call that this rank and a peer have both logged and that differs, with its error.
    /// `counts` picks the differences, by this rank's digest and the peer's.
    #[cold]
    pub fn compare(
        &self,
        history: &History,
        counts: impl Fn(Digest, Digest) -> bool,
    ) -> Option<(u32, Error)> {
        let load = |call: &AtomicU64| Record(call.load(Relaxed));
        let pairs = (0..self.ranks.len()).flat_map(|peer| {
            let pairs = self.layout.calls(self.rank).last.iter().zip(&self.layout.calls(peer).last);
            pairs.map(move |(mine, theirs)| (load(mine), peer, load(theirs)))
        });
        let differing = pairs.filter(|(mine, _, theirs)| {
            mine.sequence() == theirs.sequence()
                && !mine.digest().matches(theirs.digest())
                && counts(mine.digest(), theirs.digest())
        });
        let (mine, peer, theirs) = differing.min_by_key(|(mine, ..)| mine.sequence())?;
        let (sequence, peer) = (mine.sequence(), self.ranks[peer]);
        Some((sequence, history.disagreement(sequence, Some(mine.digest()), peer, theirs.digest())))
    }

    /// Logs that this rank makes no more calls, and returns any disagreement. The last rank to do
    /// so sees all calls of the others.
    pub fn close(&self, history: &History) -> Option<Error> {
        let (end, own) = (history.next(Digest::END), self.layout.calls(self.rank));
        if !lock(&history.refused).is_empty() {
            own.hash.store(UNKNOWN, Relaxed);
        }
        own.last[end.slot()].store(end.0, Release);
        fence(SeqCst);
        let is_unreported = |mine, theirs: Digest| {
            !([mine, theirs].contains(&Digest::REFUSED)
                || (mine == Digest::END && theirs.waits_for_all()))
        };
        self.compare(history, is_unreported).map(|(_, error)| error).or_else(|| {
            let peer = (0..self.ranks.len()).find(|&peer| {
                let has_ended = self.layout.calls(peer).last[end.slot()].load(Acquire) == end.0;
                let hashes = [own, self.layout.calls(peer)].map(|calls| calls.hash.load(Relaxed));
                has_ended && hashes[0] != hashes[1] && !hashes.contains(&UNKNOWN)
            })?;
            Some(Error::earlier_calls(history.rank, self.ranks[peer]))
        })
    }
}
