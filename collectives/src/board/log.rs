//! The last calls of every rank of a shared segment, where all can compare them. A rank that only
//! publishes data reads nothing of its peers, so the data alone would not show every disagreement.

use super::opening::Region;
use crate::{
    Error,
    digest::Digest,
    history::{History, KEPT_CALLS, Record},
};
use std::sync::{
    Arc,
    atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
        fence,
    },
};

type Calls = [AtomicU64; KEPT_CALLS];

pub(crate) struct CallLog {
    region: Region,
    /// Where the ranks' calls lie in the region.
    offset: usize,
    rank: usize,
}

impl CallLog {
    pub(super) fn bytes(size: usize) -> usize {
        size * size_of::<Calls>()
    }

    /// The region has [`CallLog::bytes`] at `offset`, which is aligned.
    pub(super) fn new(region: Region, offset: usize, rank: usize) -> Arc<CallLog> {
        Arc::new(CallLog { region, offset, rank })
    }

    #[inline]
    fn calls(&self, rank: usize) -> &Calls {
        // SAFETY: within the region and aligned; all ranks use these bytes only so.
        unsafe { &*self.region.start().add(self.offset).cast::<Calls>().add(rank) }
    }

    #[inline]
    pub fn record(&self, call: Record) {
        self.calls(self.rank)[call.slot()].store(call.0, Relaxed);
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
        let pairs = (0..history.group.size()).flat_map(|peer| {
            let pairs = self.calls(self.rank).iter().zip(self.calls(peer));
            pairs.map(move |(mine, theirs)| (load(mine), peer, load(theirs)))
        });
        let differing = pairs.filter(|(mine, _, theirs)| {
            mine.sequence() == theirs.sequence()
                && !mine.digest().matches(theirs.digest())
                && counts(mine.digest(), theirs.digest())
        });
        let (mine, peer, theirs) = differing.min_by_key(|(mine, ..)| mine.sequence())?;
        let sequence = mine.sequence();
        Some((sequence, history.disagreement(sequence, Some(mine.digest()), peer, theirs.digest())))
    }

    /// Says that this rank makes no more calls. The last rank to do so sees all calls of the others.
    pub fn close(&self, history: &History) -> Option<Error> {
        self.record(history.next(Digest::END));
        fence(SeqCst);
        let is_news = |mine, theirs: Digest| {
            ![mine, theirs].contains(&Digest::REFUSED)
                && !(mine == Digest::END && theirs.waits_for_all())
        };
        Some(self.compare(history, is_news)?.1)
    }
}
