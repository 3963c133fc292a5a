//! Times the real schedules of a collective on a cluster, with no use of the cost model's lines.
//! Only a step through a shared segment, which has no schedule, takes the model's time.
//!
//! Three things make 131,072 ranks affordable. Of two levels, only the leaders are simulated. Where all
//! machines do the same, one stands for all. And where a rank's steps or the longest path grow in
//! proportion to the machines, the time is extrapolated from two and four of them.

use super::{
    network::{Action, Network, Transfer},
    *,
};
use crate::{
    cost::{self, COPY_PER_BYTE, Cluster, REDUCE_PER_BYTE, STEP},
    schedule::{Share, Span, Step},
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
        let grows = match shape.algorithm {
            Ring | Pairwise => true,
            Linear => matches!(shape.operation, Allgather | Alltoall),
            Pipeline => !matches!(shape.operation, Gather | Scatter),
            _ => false,
        };
        if !grows || shape.two_level || self.machines.count() <= 4 || self.size() <= FEW_RANKS {
            return self.simulate(shape, unit, enough);
        }
        let [two, four] = [2, 4].map(|machines| {
            let smaller = Testbed::new(machines, self.per_machine, self.links[1]);
            smaller.simulate(shape, unit, enough)
        });
        four + (four - two).max(0.0) * (self.machines.count() - 4) as f64 / 2.0
    }

    fn case(&self, shape: Shape) -> Case<'_> {
        Case { shape, size: self.size(), machines: &self.machines }
    }

    /// Leaving ranks out can only shorten the time. So it takes more and more of them.
    fn simulate(&self, shape: Shape, unit: f64, enough: f64) -> f64 {
        let stride = if shape.two_level { self.per_machine } else { 1 };
        let (ranks, per_machine) = (self.size() / stride, self.per_machine / stride);
        let is_symmetric = match shape.operation {
            Allgather | Alltoall | ReduceScatter => true,
            Barrier | Allreduce => !shape.algorithm.is_tree(),
            _ => false,
        };
        let folds = is_symmetric && ranks > FEW_RANKS;
        assert!(!folds || ranks.is_power_of_two());
        let all = if folds { per_machine } else { ranks };
        let mut kept = if enough.is_finite() { 1 } else { all };
        let mut trees = Trees::default();
        loop {
            let index =
                |rank: usize| Some((rank / stride % all) as u32).filter(|&i| i < kept as u32);
            let programs = Vec::from_iter((0..kept).map(|kept| kept * stride).map(|rank| {
                let schedule = self.case(shape).schedule(rank, &mut trees);
                self.program(rank, &schedule, unit, shape.algorithm == Bruck, &index)
            }));
            let time = Network::time(self.links, per_machine, &programs);
            if kept == all || time >= enough {
                return time;
            }
            kept = if 16 * kept >= all { all } else { 8 * kept.max(2) };
        }
    }

    /// `joins`: a bundle that wraps round the end of the ranks is one message, so that all machines
    /// do the same. `index` gives a rank's place among those that are simulated.
    fn program(
        &self,
        rank: usize,
        schedule: &Schedule,
        unit: f64,
        joins: bool,
        index: &dyn Fn(usize) -> Option<u32>,
    ) -> Vec<Action> {
        let bytes = |span: Span| span.units().len() as f64 * unit;
        let (mut program, mut last_route) = (Vec::new(), None);
        let mut steps = schedule.steps.iter();
        while let Some(&step) = steps.next() {
            let [from, _, into] = step.spans();
            let bytes = bytes(from).max(bytes(into));
            let work = |time: f64| Action::Work(time as f32);
            let action = match step {
                Step::Wait => Action::Wait,
                Step::Copy { .. } => work(STEP + bytes * COPY_PER_BYTE),
                Step::Reduce { .. } => work(STEP + bytes * REDUCE_PER_BYTE),
                Step::Transpose { .. } => work(cost::transpose(into.units().len(), bytes)),
                Step::Share(Share { operation, replaces, .. }) => {
                    steps.by_ref().take(replaces as usize).for_each(drop);
                    let blocks = if operation.has_blocks() { self.per_machine } else { 1 };
                    work(self.cluster().share(operation, bytes / blocks as f64))
                }
                Step::Send { peer, .. }
                | Step::Receive { peer, .. }
                | Step::Combine { peer, .. } => {
                    let sends = matches!(step, Step::Send { .. });
                    if let Some(Action::Transfer(first_part)) = program.last_mut()
                        && last_route == Some((peer, sends))
                        && joins
                    {
                        first_part.bytes += bytes as f32;
                        continue;
                    }
                    last_route = Some((peer, sends));
                    let reduced = if let Step::Combine { .. } = step { bytes } else { 0.0 };
                    Action::Transfer(Transfer {
                        peer: index(peer as usize),
                        sends,
                        crosses: peer as usize / self.per_machine != rank / self.per_machine,
                        bytes: bytes as f32,
                        reduce: (reduced * REDUCE_PER_BYTE) as f32,
                    })
                }
            };
            program.push(action);
        }
        program
    }

    fn cluster(&self) -> Cluster {
        let (ranks, machines) = (self.size(), self.machines.count());
        Cluster { ranks, machines, in_runs: true, links: self.links }
    }
}
