//! Runs every rank's schedule on symbols, and refuses races, mismatched messages and deadlock.

use super::{Case, Verdict};
use crate::{
    algorithm::Operation,
    algorithms::Butterfly,
    schedule::{Buffer, Schedule, Share, Span, Step},
};

/// Steps of a rank that are held at once. All those of 4,096 ranks would take gigabytes.
const BATCH: usize = 8192;

/// What a unit holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Value {
    /// A rank's contribution, or past the ranks an index into `Simulation::nodes`.
    term: u32,
    /// The unit of the inputs that it stems from.
    pub unit: u32,
}

impl Value {
    pub fn of(rank: usize, unit: usize) -> Value {
        Value { term: rank as u32, unit: unit as u32 }
    }
}

/// A formula in prefix notation is made of ranks, and of `None` for the operator.
pub(super) type Token = Option<u32>;

pub(super) struct Cost {
    pub steps: usize,
    /// The most that any rank sends or receives, as a multiple of the whole.
    pub bytes: f64,
}

struct Transfer {
    step: Step,
    /// When it can start: at first as far as this rank goes, and once done, at both ends.
    ready: usize,
    done: bool,
}

impl Transfer {
    fn sends(&self) -> bool {
        matches!(self.step, Step::Send { .. })
    }
}

#[derive(Default)]
struct Rank {
    batch: std::vec::IntoIter<Step>,
    loaded: usize,
    total: usize,
    scratch_like_output: bool,
    buffers: [Vec<Option<Value>>; 3],
    transfers: Vec<Transfer>,
    open: usize,
    waiting: bool,
    /// The exchange in which it waits for its machine, and the steps that it has yet to skip.
    share: Option<Share>,
    skipped: u32,
    /// When its round began, if a rank sends one message and receives one in each step.
    clock: usize,
    /// Units received and sent.
    moved: [usize; 2],
    /// In a barrier, a bit for each rank known to have come: before this round, and so far.
    heard: [Vec<u64>; 2],
}

pub(super) struct Simulation<'a> {
    case: &'a Case<'a>,
    ranks: Vec<Rank>,
    nodes: Vec<[u32; 2]>,
    runnable: Vec<usize>,
    has_segment: fn(usize) -> bool,
}

fn overlap(a: Span, b: Span) -> bool {
    a.buffer == b.buffer && a.units().start.max(b.units().start) < a.units().end.min(b.units().end)
}

fn race(a: Step, b: Step) -> bool {
    let clobbers = |a: Step, b: Step| b.spans().iter().any(|&span| overlap(a.spans()[2], span));
    let combines = |step| matches!(step, Step::Combine { .. });
    clobbers(a, b) || clobbers(b, a) || combines(a) && combines(b)
}

impl<'a> Simulation<'a> {
    pub fn run(
        case: &'a Case,
        schedule: &mut dyn FnMut(usize) -> Schedule,
        has_segment: fn(usize) -> bool,
    ) -> Verdict<Self> {
        let rank = |rank: usize| {
            let [input, output] = case.buffers(rank);
            let mut heard = Vec::new();
            if case.shape.operation == Operation::Barrier {
                heard.resize(case.size.div_ceil(64), 0);
                heard[rank / 64] = 1 << (rank % 64);
            }
            Rank {
                buffers: [input, output, vec![]],
                total: usize::MAX,
                heard: [heard.clone(), heard],
                ..Rank::default()
            }
        };
        let ranks = (0..case.size).map(rank).collect();
        let mut simulation = Simulation {
            case,
            ranks,
            nodes: Vec::new(),
            runnable: (0..case.size).collect(),
            has_segment,
        };
        while let Some(rank) = simulation.runnable.pop() {
            simulation
                .resume(rank, schedule)
                .map_err(|fault| format!("at rank {rank}, {fault}"))?;
        }
        match simulation.ranks.iter().position(|it| !it.transfers.is_empty() || it.share.is_some())
        {
            Some(rank) => Err(format!("rank {rank} waits for ever")),
            None => Ok(simulation),
        }
    }

    fn resume(&mut self, index: usize, schedule: &mut dyn FnMut(usize) -> Schedule) -> Verdict<()> {
        loop {
            let rank = &mut self.ranks[index];
            if rank.share.is_some() {
                return Ok(());
            }
            if rank.waiting {
                if rank.open > 0 {
                    return Ok(());
                }
                rank.transfers.sort_unstable_by_key(|transfer| transfer.ready);
                let mut free = [rank.clock; 2];
                for transfer in rank.transfers.drain(..) {
                    let free = &mut free[usize::from(transfer.sends())];
                    *free = transfer.ready.max(*free) + 1;
                }
                (rank.waiting, rank.clock) = (false, free[0].max(free[1]));
                let [before, now] = &mut rank.heard;
                before.clone_from(now);
            }
            if rank.batch.len() == 0 && rank.loaded < rank.total {
                let Schedule { mut steps, scratch_units, scratch_like, .. } = schedule(index);
                rank.total = steps.len();
                if rank.total > BATCH {
                    steps = steps[rank.loaded..rank.total.min(rank.loaded + BATCH)].to_vec();
                }
                rank.loaded += steps.len();
                rank.batch = steps.into_iter();
                rank.buffers[2].resize(scratch_units, None);
                rank.scratch_like_output = scratch_like == Buffer::Output;
            }
            match rank.batch.next() {
                None => return Ok(()),
                Some(_) if rank.skipped > 0 => rank.skipped -= 1,
                Some(Step::Wait) => rank.waiting = true,
                Some(step) => {
                    self.take_step(index, step).map_err(|fault| format!("{step:?} {fault}"))?
                }
            }
        }
    }

    fn take_step(&mut self, rank: usize, step: Step) -> Verdict<()> {
        let [first, second, into] = step.spans();
        let half_aliased = |span| span != into && overlap(span, into);
        if half_aliased(first)
            || half_aliased(second)
            || self.ranks[rank].transfers.iter().any(|t| race(t.step, step))
        {
            return Err("races with another".into());
        }
        let is_source =
            self.case.shape.operation == Operation::Broadcast && rank == self.case.shape.root;
        if !into.units().is_empty() && (into.buffer == Buffer::Input || is_source) {
            return Err("writes to a buffer that may be read-only".into());
        }
        match step {
            Step::Copy { from, into } => self.deliver(rank, into, (rank, from), None),
            Step::Reduce { left, right, into } => {
                self.deliver(rank, into, (rank, left), Some((rank, right)))
            }
            Step::Transpose { from, into, rows } => {
                let (units, rows) = (from.units().len(), rows as usize);
                if from == into || into.units().len() != units || units % rows != 0 {
                    return Err("has no matrix to transpose".into());
                }
                (0..units).try_for_each(|at| {
                    let source = from.part(at % rows * (units / rows) + at / rows, units);
                    self.deliver(rank, into.part(at, units), (rank, source), None)
                })
            }
            Step::Share(share) => self.join(rank, share),
            _ => self.post(rank, step),
        }
    }

    /// Enters an exchange. The last rank of the machine to do so moves the data of all.
    fn join(&mut self, rank: usize, share: Share) -> Verdict<()> {
        let machine = self.case.machines.machine_of(rank);
        if !(self.has_segment)(machine) {
            return Ok(());
        }
        if !self.ranks[rank].transfers.is_empty() {
            return Err("begins during a transfer".into());
        }
        (self.ranks[rank].share, self.ranks[rank].skipped) = (Some(share), share.replaces);
        let members = self.case.machines.ranks_on(machine);
        let shares: Option<Vec<_>> = members.iter().map(|&it| self.ranks[it].share).collect();
        let Some(shares) = shares else { return Ok(()) };
        if shares.iter().any(|it| (it.operation, it.root) != (share.operation, share.root)) {
            return Err("meets another exchange".into());
        }
        self.exchange(&members, &shares)?;
        let clock = members.iter().map(|&it| self.ranks[it].clock).max().unwrap_or(0) + 1;
        for &member in &members {
            (self.ranks[member].share, self.ranks[member].clock) = (None, clock);
        }
        self.runnable.extend(members.iter().filter(|&&member| member != rank));
        Ok(())
    }

    fn exchange(&mut self, members: &[usize], shares: &[Share]) -> Verdict<()> {
        let (operation, top, count) = (shares[0].operation, shares[0].root as usize, members.len());
        let (root, Share { from, into, .. }) = (members[top], shares[top]);
        if operation == Operation::Reduce {
            for (index, unit) in into.units().enumerate() {
                let read = |(&rank, it): (&usize, &Share)| self.read((rank, it.from), index);
                let mut values: Vec<_> =
                    members.iter().zip(shares).map(read).collect::<Verdict<_>>()?;
                for (left, right) in Butterfly::new(count, 0).merges() {
                    values[left] = self.combine(values[left], values[right])?;
                }
                self.write(root, into.buffer, unit, values[0])?;
            }
            return Ok(());
        }
        for (index, (&rank, own)) in members.iter().zip(shares).enumerate() {
            let (sent, target, place) = match operation {
                Operation::Gather => ((rank, own.from), root, into.part(index, count)),
                Operation::Scatter => ((root, from.part(index, count)), rank, own.into),
                _ => ((root, from), rank, own.into),
            };
            if rank != root || ![from, into].contains(&Span::NOTHING) {
                self.deliver(target, place, sent, None)?;
            }
            for word in 0..self.ranks[rank].heard[0].len() {
                let heard = self.ranks[sent.0].heard[0][word];
                self.ranks[target].heard.iter_mut().for_each(|it| it[word] |= heard);
            }
        }
        Ok(())
    }

    fn post(&mut self, rank: usize, step: Step) -> Verdict<()> {
        let (peer, sends) = (step.peer().expect("a transfer"), matches!(step, Step::Send { .. }));
        let own = &mut self.ranks[rank];
        let ready = own.clock + own.transfers.iter().filter(|t| t.sends() == sends).count();
        let pairs =
            |t: &&mut Transfer| !t.done && t.sends() != sends && t.step.peer() == Some(rank);
        let other = self.ranks[peer].transfers.iter_mut().find(pairs).map(|other| {
            (other.done, other.ready) = (true, other.ready.max(ready));
            (other.step, other.ready)
        });
        let ready = other.map_or(ready, |(_, ready)| ready);
        self.ranks[rank].transfers.push(Transfer { step, ready, done: other.is_some() });
        let Some((other, _)) = other else {
            self.ranks[rank].open += 1;
            return Ok(());
        };
        self.ranks[peer].open -= 1;
        if self.ranks[peer].open == 0 {
            self.runnable.push(peer);
        }

        let (sender, send, receiver, receive) =
            if sends { (rank, step, peer, other) } else { (peer, other, rank, step) };
        let sent = (sender, send.spans()[0]);
        for (way, end) in [receiver, sender].into_iter().enumerate() {
            self.ranks[end].moved[way] += sent.1.units().len();
        }
        for word in 0..self.ranks[sender].heard[0].len() {
            self.ranks[receiver].heard[1][word] |= self.ranks[sender].heard[0][word];
        }
        match receive {
            Step::Combine { with, into, peer_first: true, .. } => {
                self.deliver(receiver, into, sent, Some((receiver, with)))
            }
            Step::Combine { with, into, .. } => {
                self.deliver(receiver, into, (receiver, with), Some(sent))
            }
            _ => self.deliver(receiver, receive.spans()[2], sent, None),
        }
    }

    /// Fills `into` from one rank's span, or from two that it combines.
    fn deliver(
        &mut self,
        rank: usize,
        into: Span,
        left: (usize, Span),
        right: Option<(usize, Span)>,
    ) -> Verdict<()> {
        if [left].iter().chain(&right).any(|(_, span)| span.units().len() != into.units().len()) {
            return Err("meets a span of another length".into());
        }
        for (index, unit) in into.units().enumerate() {
            let mut value = self.read(left, index)?;
            if let Some(right) = right {
                value = self.combine(value, self.read(right, index)?)?;
            }
            self.write(rank, into.buffer, unit, value)?;
        }
        Ok(())
    }

    fn write(&mut self, rank: usize, buffer: Buffer, unit: usize, value: Value) -> Verdict<()> {
        let like = match buffer {
            Buffer::Scratch if self.ranks[rank].scratch_like_output => Buffer::Output,
            buffer => buffer,
        };
        if self.case.fitting_unit(rank, like, unit).is_some_and(|it| it != value.unit as usize) {
            return Err("puts a unit where it may not fit".into());
        }
        let place = self.ranks[rank].buffers[buffer as usize].get_mut(unit);
        *place.ok_or("writes out of bounds")? = Some(value);
        Ok(())
    }

    fn read(&self, (rank, span): (usize, Span), index: usize) -> Verdict<Value> {
        let value = self.ranks[rank].buffers[span.buffer as usize].get(span.units().start + index);
        value.copied().flatten().ok_or_else(|| "reads what was never written".into())
    }

    fn combine(&mut self, left: Value, right: Value) -> Verdict<Value> {
        if left.unit != right.unit {
            return Err("combines different units".into());
        }
        if self.nodes.last() != Some(&[left.term, right.term]) {
            self.nodes.push([left.term, right.term]);
        }
        Ok(Value { term: (self.ranks.len() + self.nodes.len() - 1) as u32, ..left })
    }

    pub fn output(&self, rank: usize) -> &[Option<Value>] {
        &self.ranks[rank].buffers[Buffer::Output as usize]
    }

    pub fn formula(&self, value: Value) -> Vec<Token> {
        let (mut formula, mut terms) = (Vec::new(), vec![value.term]);
        while let Some(term) = terms.pop() {
            let node = (term as usize).checked_sub(self.ranks.len());
            formula.push(node.is_none().then_some(term));
            if let Some(node) = node {
                terms.extend(self.nodes[node].iter().rev());
            }
        }
        formula
    }

    pub fn has_heard_from_all(&self, rank: usize) -> bool {
        let heard = self.ranks[rank].heard[0].iter().map(|word| word.count_ones());
        heard.sum::<u32>() as usize == self.ranks.len()
    }

    pub fn cost(&self) -> Cost {
        let steps = self.ranks.iter().map(|rank| rank.clock).max();
        let units = self.ranks.iter().flat_map(|rank| rank.moved).max();
        Cost {
            steps: steps.unwrap_or(0),
            bytes: units.unwrap_or(0) as f64 / self.case.units() as f64,
        }
    }
}
