//! Proves schedules by running them on symbols, for all ranks, with no processes.
//!
//! The model is the least forgiving that the executor allows: no send ends before its receive is
//! posted, and a transfer may touch its spans at any time until the next `Wait`. No exchange
//! through a shared segment ends before all ranks of the machine have begun it.

mod costs;
mod network;
mod simulation;
mod tests;
mod timing;
mod tuning;

use crate::{
    Algorithm,
    algorithm::Operation::{self, *},
    algorithms::{Placement, Shape},
    choice::is_canonical,
    machines::Machines,
    schedule::{Buffer, Schedule},
    tree::Trees,
};
use simulation::{Cost, Simulation, Token, Value};

type Verdict<T> = Result<T, String>;

/// All but the neighbour collectives, which come last.
const OPERATIONS: &[Operation] = Operation::ALL.split_at(NeighbourAllgather as usize).0;

/// The algorithms of an operation that are schedules of one level.
fn algorithms(operation: Operation) -> impl Iterator<Item = Algorithm> {
    let others = [Algorithm::Tuned, Algorithm::TwoLevel, Algorithm::SharedMemory];
    let all = Algorithm::ALL.iter().copied();
    all.filter(move |&algorithm| operation.has(algorithm) && !others.contains(&algorithm))
}

/// One collective, on all its ranks.
struct Case<'a> {
    /// In place, if it says so, on every rank that may be.
    shape: Shape,
    size: usize,
    machines: &'a Machines,
}

impl Case<'_> {
    fn shape_of(&self, rank: usize) -> Shape {
        let Shape { operation, root, in_place, .. } = self.shape;
        let in_place = match operation {
            Broadcast => rank == root,
            Reduce | Gather | Gatherv | Scatter | Scatterv => in_place && rank == root,
            Allreduce | Scan | Exscan | Allgather => in_place,
            _ => false,
        };
        Shape { in_place, ..self.shape }
    }

    fn schedule(&self, rank: usize, trees: &mut Trees) -> Schedule {
        let place = Placement { size: self.size, rank, machines: self.machines, topology: None };
        self.shape_of(rank).build(&place, trees)
    }

    fn is_vector(&self) -> bool {
        matches!(self.shape.operation, Broadcast | Reduce | Allreduce | Scan | Exscan)
    }

    /// The units that make up the `n` bytes of the whole.
    fn units(&self) -> usize {
        if self.is_vector() { self.shape.units(self.size, self.machines) } else { self.size }
    }

    /// What a rank's input and output hold at the start.
    fn buffers(&self, rank: usize) -> [Vec<Option<Value>>; 2] {
        let Shape { operation, root, in_place, .. } = self.shape_of(rank);
        let own = |units| (0..units).map(|unit| Some(Value::of(rank, unit))).collect();
        let (units, blank) = (self.units(), |units| vec![None; units]);
        let single = usize::from(!in_place);
        match operation {
            Barrier => [vec![], vec![]],
            _ if self.is_vector() && in_place => [vec![], own(units)],
            Broadcast => [vec![], blank(units)],
            Reduce if rank != root => [own(units), vec![]],
            Gather | Gatherv if rank != root => [own(1), vec![]],
            Gather | Gatherv | Allgather => {
                let mut output = blank(units);
                output[rank] = in_place.then(|| Value::of(rank, 0));
                [own(single), output]
            }
            Scatter | Scatterv if rank != root => [vec![], blank(1)],
            Scatter | Scatterv | ReduceScatter => [own(units), blank(single)],
            _ => [own(units), blank(units)],
        }
    }

    /// Where units differ in length, the unit of the input that alone fits this place.
    fn fitting_unit(&self, rank: usize, like: Buffer, unit: usize) -> Option<usize> {
        match self.shape.operation {
            ReduceScatter if like == Buffer::Output => Some(rank),
            ReduceScatter => Some(unit % self.size),
            _ => self.is_vector().then(|| unit % self.units()),
        }
    }

    /// Who must have contributed to a unit of a rank's output, and which unit of their inputs.
    fn expected(&self, rank: usize, unit: usize) -> (std::ops::Range<usize>, usize) {
        let only = |rank: usize| rank..rank + 1;
        match self.shape.operation {
            Broadcast => (only(self.shape.root), unit),
            Scan => (0..rank + 1, unit),
            Exscan => (0..rank, unit),
            ReduceScatter => (0..self.size, rank),
            Gather | Gatherv | Allgather => (only(unit), 0),
            Scatter | Scatterv => (only(self.shape.root), rank),
            Alltoall | Alltoallv => (only(unit), rank),
            _ => (0..self.size, unit),
        }
    }

    fn prove(&self) -> Cost {
        let mut trees = Trees::default();
        let verdict = self.judge(&mut |rank| self.schedule(rank, &mut trees));
        verdict.unwrap_or_else(|fault| panic!("{fault}: {:?} on {} ranks", self.shape, self.size))
    }

    fn judge(&self, schedule: &mut dyn FnMut(usize) -> Schedule) -> Verdict<Cost> {
        if self.shape.two_level {
            // Whether a machine has a segment is its own affair.
            self.judge_with(schedule, |_| true)?;
            self.judge_with(schedule, |machine| machine % 2 == 1)?;
        }
        self.judge_with(schedule, |_| false)
    }

    /// `has_segment` says which machines take their `Share` steps.
    fn judge_with(
        &self,
        schedule: &mut dyn FnMut(usize) -> Schedule,
        has_segment: fn(usize) -> bool,
    ) -> Verdict<Cost> {
        let simulation = Simulation::run(self, schedule, has_segment)?;
        let operation = self.shape.operation;
        // The first result for each unit, which saves walking it again on every rank.
        let mut first: Vec<Option<(Value, Vec<Token>)>> = vec![None; self.units()];
        for rank in 0..self.size {
            if operation == Barrier && !simulation.has_heard_from_all(rank) {
                return Err(format!("rank {rank} leaves before all have come"));
            }
            for (unit, &value) in simulation.output(rank).iter().enumerate() {
                let (ranks, source) = self.expected(rank, unit);
                let wrong = |what| format!("unit {unit} of rank {rank} {what}");
                let value = match value {
                    None if ranks.is_empty() => continue,
                    Some(value) if ranks.is_empty() && value == Value::of(rank, unit) => continue,
                    Some(value) if value.unit as usize == source => value,
                    _ => return Err(wrong("lacks its data")),
                };
                if !operation.reduces() {
                    if value != Value::of(ranks.start, source) {
                        return Err(wrong("comes from the wrong rank"));
                    }
                } else if let Some((known, formula)) =
                    first[unit].as_ref().filter(|_| operation == Allreduce)
                {
                    if *known != value && *formula != simulation.formula(value) {
                        return Err(wrong("is combined otherwise than on rank 0"));
                    }
                } else {
                    let formula = simulation.formula(value);
                    self.judge_formula(&formula, ranks).map_err(wrong)?;
                    first[unit] = Some((value, formula));
                }
            }
        }
        Ok(simulation.cost())
    }

    fn judge_formula(
        &self,
        formula: &[Token],
        ranks: std::ops::Range<usize>,
    ) -> Result<(), &'static str> {
        let mut counted: Vec<usize> = formula.iter().flatten().map(|&rank| rank as usize).collect();
        if self.shape.ordered && !counted.is_sorted() {
            return Err("is out of order");
        }
        counted.sort_unstable();
        if !counted.into_iter().eq(ranks) {
            return Err("does not count each rank once");
        }
        let Shape { operation, algorithm, two_level, .. } = self.shape;
        let promised =
            is_canonical(operation, algorithm) && !two_level && !matches!(operation, Scan | Exscan);
        if promised && formula != canonical_formula(self.size) {
            return Err("is not in the canonical order");
        }
        Ok(())
    }
}

/// Written apart from the butterfly, so as to check it.
fn canonical_formula(size: usize) -> Vec<Token> {
    fn write(formula: &mut Vec<Token>, next: &mut u32, vranks: usize, paired: u32) {
        if vranks == 1 && *next >= paired {
            formula.push(Some(*next));
            *next += 1;
            return;
        }
        formula.push(None);
        for _ in 0..2 {
            write(formula, next, vranks.div_ceil(2), if vranks == 1 { 0 } else { paired });
        }
    }
    let (vranks, mut formula) = (1 << size.ilog2(), Vec::new());
    write(&mut formula, &mut 0, vranks, 2 * (size - vranks) as u32);
    formula
}
