//! Times the real schedules of a collective on a cluster, with no use of the cost model's lines.
//!
//! Three things make 131,072 ranks affordable. Two levels are timed one after the other. Where all
//! machines do the same, one stands for all. And where a rank's steps or the longest path grow in
//! proportion to the machines, the time is extrapolated from two and four of them.

use super::{
    network::{Action, Network, Transfer},
    *,
};
use crate::{
    cost::{COPY_PER_BYTE, REDUCE_PER_BYTE, STEP},
    schedule::{Span, Step},
};
use Algorithm::*;
use ringbell_transport::LinkCosts;

/// Up to this many ranks, all are simulated.
const FEW_RANKS: usize = 64;

pub(super) struct Testbed {
    pub per_machine: usize,
    pub machines: Machines,
    pub links: [&'static LinkCosts; 2],
}

/// The ranks whose messages are timed together.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    All,
    Leaders,
    FirstMachine,
}

impl Testbed {
    pub fn new(machines: usize, per_machine: usize, between: &'static LinkCosts) -> Testbed {
        let machines = Machines::new((0..machines * per_machine).map(|rank| rank / per_machine));
        Testbed { per_machine, machines, links: [&LinkCosts::SHM, between] }
    }

    pub fn size(&self) -> usize {
        self.machines.count() * self.per_machine
    }

    /// The time in nanoseconds; or, as soon as that is known to be at least `enough`, a lower bound
    /// that is too.
    pub fn time(&self, shape: Shape, bytes: usize, enough: f64) -> f64 {
        let unit = bytes as f64 / self.case(shape).units() as f64;
        if shape.two_level {
            let inside = self.level(shape, unit, Level::FirstMachine, enough);
            return inside + self.level(shape, unit, Level::Leaders, enough - inside);
        }
        let grows = match shape.algorithm {
            Ring | Pairwise => true,
            Linear => matches!(shape.operation, Allgather | Alltoall),
            Pipeline => !matches!(shape.operation, Gather | Scatter),
            _ => false,
        };
        if !grows || self.machines.count() <= 4 || self.size() <= FEW_RANKS {
            return self.level(shape, unit, Level::All, enough);
        }
        let [two, four] = [2, 4].map(|machines| {
            let smaller = Testbed::new(machines, self.per_machine, self.links[1]);
            smaller.level(shape, unit, Level::All, enough)
        });
        four + (four - two).max(0.0) * (self.machines.count() - 4) as f64 / 2.0
    }

    fn case(&self, shape: Shape) -> Case<'_> {
        Case { shape, size: self.size(), machines: &self.machines }
    }

    /// Leaving ranks out can only shorten the time. So it takes more and more of them.
    fn level(&self, shape: Shape, unit: f64, level: Level, enough: f64) -> f64 {
        let (ranks, per_machine) = match level {
            Level::All => (self.size(), self.per_machine),
            Level::Leaders => (self.machines.count(), 1),
            Level::FirstMachine => (self.per_machine, self.per_machine),
        };
        let is_symmetric = match shape.operation {
            Allgather | Alltoall | ReduceScatter => true,
            Barrier | Allreduce => !shape.algorithm.is_tree(),
            _ => false,
        };
        let folds = is_symmetric && ranks > FEW_RANKS && ranks > per_machine;
        assert!(!folds || ranks.is_power_of_two());
        let all = if folds { per_machine } else { ranks };
        let mut kept = if enough.is_finite() { 1 } else { all };
        let mut trees = Trees::default();
        loop {
            let index = |rank: usize| {
                let index = if level == Level::Leaders { rank / self.per_machine } else { rank };
                Some(index % all).filter(|&index| index < kept).map(|index| index as u32)
            };
            let programs = Vec::from_iter((0..kept).map(|index_of_rank| {
                let rank = index_of_rank * self.per_machine / per_machine;
                let schedule = self.case(shape).schedule(rank, &mut trees);
                self.program(rank, &schedule, unit, level, shape.algorithm == Bruck, &index)
            }));
            let time = Network::time(self.links, per_machine, &programs);
            if kept == all || time >= enough {
                return time;
            }
            kept = all.min(if kept == 1 { 16 } else { 8 * kept });
        }
    }

    /// The part of a rank's schedule that belongs to a level.
    fn program(
        &self,
        rank: usize,
        schedule: &Schedule,
        unit: f64,
        level: Level,
        joins: bool,
        index: &dyn Fn(usize) -> Option<u32>,
    ) -> Vec<Action> {
        let bytes = |span: Span| span.units().len() as f64 * unit;
        let mut program = Vec::new();
        let mut last_route = None;
        for &step in &schedule.steps {
            let [from, _, into] = step.spans();
            let Some(peer) = step.peer() else {
                last_route = None;
                let per_byte = match step {
                    Step::Wait => {
                        program.push(Action::Wait);
                        continue;
                    }
                    Step::Reduce { .. } => REDUCE_PER_BYTE,
                    _ => COPY_PER_BYTE,
                };
                // A leader's own work counts once, with the other leaders.
                if level != Level::FirstMachine || rank > 0 {
                    program.push(Action::Work((STEP + bytes(into) * per_byte) as f32));
                }
                continue;
            };
            let crosses = peer / self.per_machine != rank / self.per_machine;
            if level != Level::All && crosses != (level == Level::Leaders) {
                continue;
            }
            let sends = matches!(step, Step::Send { .. });
            let bytes = bytes(if sends { from } else { into });
            let reduce = if let Step::Combine { .. } = step { REDUCE_PER_BYTE } else { 0.0 };
            let (bytes, reduce) = (bytes as f32, (bytes * reduce) as f32);
            match program.last_mut() {
                // A bundle that wraps round the end of the ranks would make machines differ.
                Some(Action::Transfer(first_part)) if last_route == Some((peer, sends)) => {
                    first_part.bytes += bytes;
                }
                _ => {
                    let peer = index(peer);
                    program.push(Action::Transfer(Transfer {
                        peer,
                        sends,
                        crosses,
                        bytes,
                        reduce,
                    }));
                }
            }
            last_route = joins.then_some((peer, sends));
        }
        program
    }
}
