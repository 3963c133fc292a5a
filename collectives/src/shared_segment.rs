//! Blocking collectives among the ranks of one machine, through a segment that they all map.
//!
//! All ranks go through the same numbered *rounds*. In a round a rank may publish data in a slot,
//! and read what its peers have published; then it marks the round as finished. So a short
//! collective is one round, in which no rank forwards anything and each needs a core only once.
//! Long data stays where it is: the ranks publish addresses, and copy from and to one another's
//! buffers.
//!
//! Reductions combine in the canonical order, so their bits are those that messages would give.

mod call_log;
mod direct;
mod exchange;
mod layout;
mod open;
mod reduce;
mod rounds;

pub(crate) use call_log::CallLog;
pub(crate) use open::SegmentState;

use crate::{execute::Bytes, history::Record};
use reduce::Reduction;
use rounds::Rounds;

pub(crate) struct SharedSegment {
    rounds: Rounds,
    reduction: Reduction,
    /// Holds what is read from peers, or is on its way to them.
    spare: Bytes,
    /// Every rank can read and write every other's memory.
    direct: bool,
}

impl SharedSegment {
    /// Logs a call where the peers can see it, also one that does not use the segment.
    #[inline]
    pub fn log(&self, call: Record) {
        self.rounds.log.record(call);
    }
}
