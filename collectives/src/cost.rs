//! The cost model: how long a [`Shape`] takes, in nanoseconds, from the figures of the links.
//!
//! Each algorithm's time is a line in its bytes, with a step wherever one of its messages passes
//! the eager limit. The lines use only arithmetic that every processor rounds alike, so all ranks
//! get the same times. `checker/tuning.rs` compares the choices with timings of real schedules.

mod levels;
mod lines;
mod messages;
mod trees;

#[cfg(test)]
pub(crate) use levels::transpose;

use crate::{algorithms::Shape, choice::Summary};
use messages::Team;
use ringbell_transport::LinkCosts;

/// A processor's time to reduce a byte, to copy one, and to take a local step of a schedule.
pub(crate) const REDUCE_PER_BYTE: f64 = 0.1;
pub(crate) const COPY_PER_BYTE: f64 = 0.05;
pub(crate) const STEP: f64 = 10.0;

/// A communicator, as the model sees it: machines with equally many ranks.
#[derive(Clone, Copy)]
pub(crate) struct Cluster {
    pub ranks: usize,
    pub machines: usize,
    /// Whether each machine's ranks follow one another.
    pub in_runs: bool,
    /// Inside a machine, and between machines.
    pub links: [&'static LinkCosts; 2],
}

impl Cluster {
    pub fn time(self, shape: &Shape, call: &Summary) -> f64 {
        match shape.two_level {
            true => self.two_levels(shape, call.bytes as f64, call.regular),
            false => Team::new(self).time(shape, call.bytes as f64),
        }
    }

    fn per_machine(self) -> usize {
        self.ranks.div_ceil(self.machines)
    }
}
