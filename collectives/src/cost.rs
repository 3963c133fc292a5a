//! The cost model: how long a [`Shape`] takes, in nanoseconds, from the figures of the links.
//!
//! Each algorithm's time is a line in its bytes, with a step wherever one of its messages passes
//! the eager limit. The lines use only arithmetic that every processor rounds alike, so all ranks
//! get the same times. `checker/tuning.rs` compares the choices with timings of real schedules.

mod lines;
mod messages;
mod trees;

use crate::{Algorithm, algorithm::Operation::*, algorithms::Shape};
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
    /// `bytes` is the length of the vector, or of all blocks together.
    pub fn time(self, shape: &Shape, bytes: usize) -> f64 {
        let (all, bytes) = (Team::new(self), bytes as f64);
        if !shape.two_level {
            return all.time(shape, bytes);
        }
        let leaders = Team::new(Cluster { ranks: self.machines, ..self });
        let machine = Team::new(Cluster { ranks: all.per_machine, machines: 1, ..self });
        let (tree, segments) = (Algorithm::InOrderBinomial, shape.segments);
        let inside = match shape.operation {
            Broadcast => machine.spread(tree, bytes, segments),
            Reduce => machine.collect(tree, bytes, segments),
            Allgather => {
                machine.direct(bytes / self.ranks as f64) + machine.spread(tree, bytes, segments)
            }
            _ => machine.collect(tree, bytes, segments) + machine.spread(tree, bytes, segments),
        };
        inside + leaders.time(shape, bytes)
    }
}
