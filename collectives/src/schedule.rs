//! What one rank does in a collective: a list of steps that knows nothing of memory or links.
//!
//! Steps count data in *units*. A unit is one rank's block, or one part of a vector that was cut
//! up for the algorithm. How many bytes each holds is known only when the schedule runs, so one
//! schedule serves many counts and datatypes.

use crate::{
    Algorithm,
    algorithm::Operation,
    tree::{Tree, Trees},
};
use std::{ops::Range, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    Input,
    Output,
    /// Its units repeat those of [`Schedule::scratch_like`], as often as needed.
    Scratch,
}

impl Buffer {
    pub fn span(self, units: Range<usize>) -> Span {
        Span { buffer: self, start: units.start as u32, end: units.end as u32 }
    }

    pub fn unit(self, unit: usize) -> Span {
        self.span(unit..unit + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub buffer: Buffer,
    start: u32,
    end: u32,
}

impl Span {
    pub const NOTHING: Span = Span { buffer: Buffer::Output, start: 0, end: 0 };

    pub fn units(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// One of `count` equal parts.
    pub fn part(self, index: usize, count: usize) -> Span {
        let (start, len) = (self.units().start, self.units().len() / count);
        self.buffer.span(start + index * len..start + (index + 1) * len)
    }
}

/// A broadcast, reduce, gather or scatter among the ranks of a machine, through their shared
/// segment. A span is [`Span::NOTHING`] where a rank sends or receives nothing, and for a root's own
/// block if that is in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub operation: Operation,
    /// An index into the machine's ranks.
    pub root: u32,
    pub from: Span,
    pub into: Span,
    /// The steps after this one that do the same by messages. Either they run, or this one does.
    pub replaces: u32,
}

impl Share {
    /// Whether it suits a call with blocks of varying length, or with a user's function.
    pub fn suits_any_call(self) -> bool {
        self.operation == Operation::Broadcast
    }
}

/// Transfers go on in the background until the next `Wait`. Other steps happen at once.
/// Messages between two ranks pair up in the order of their steps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Send {
        peer: u32,
        from: Span,
    },
    Receive {
        peer: u32,
        into: Span,
    },
    /// Receives one operand of a reduction. `into` is `with`, or does not overlap it.
    Combine {
        peer: u32,
        with: Span,
        into: Span,
        peer_first: bool,
    },
    Copy {
        from: Span,
        into: Span,
    },
    Reduce {
        left: Span,
        right: Span,
        into: Span,
    },
    /// Copies a matrix of units of one length, which has `rows` rows, column by column.
    Transpose {
        from: Span,
        into: Span,
        rows: u32,
    },
    /// No transfer is under way when it begins, and the next step waits for its end.
    Share(Share),
    Wait,
}

impl Step {
    pub fn peer(self) -> Option<usize> {
        match self {
            Step::Send { peer, .. } | Step::Receive { peer, .. } | Step::Combine { peer, .. } => {
                Some(peer as usize)
            }
            _ => None,
        }
    }

    /// The two spans that it reads, and the one that it writes.
    pub fn spans(self) -> [Span; 3] {
        let none = Span::NOTHING;
        match self {
            Step::Send { from, .. } => [from, none, none],
            Step::Receive { into, .. } => [none, none, into],
            Step::Combine { with: from, into, .. }
            | Step::Copy { from, into }
            | Step::Transpose { from, into, .. }
            | Step::Share(Share { from, into, .. }) => [from, none, into],
            Step::Reduce { left, right, into } => [left, right, into],
            Step::Wait => [none; 3],
        }
    }

    fn relocate(&mut self, place: impl Fn(Span) -> Span) {
        let relocate = |spans: &mut [&mut Span]| spans.iter_mut().for_each(|it| **it = place(**it));
        match self {
            Step::Send { from: span, .. } | Step::Receive { into: span, .. } => {
                relocate(&mut [span])
            }
            Step::Combine { with: from, into, .. }
            | Step::Copy { from, into }
            | Step::Transpose { from, into, .. }
            | Step::Share(Share { from, into, .. }) => relocate(&mut [from, into]),
            Step::Reduce { left, right, into } => relocate(&mut [left, right, into]),
            Step::Wait => {}
        }
    }
}

pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    pub scratch_like: Buffer,
    pub scratch_units: usize,
    /// Whether any step takes several units of the input, or of the output, as one piece.
    pub joins_units: [bool; 2],
}

/// Writes a schedule. Its `size` and `rank`, and the peers that it is given, are those of the
/// team at work: the whole communicator, or the part named by [`Builder::among`].
pub(crate) struct Builder<'a> {
    pub size: usize,
    pub rank: usize,
    pub scratch_like: Buffer,
    team: Option<Vec<usize>>,
    steps: Vec<Step>,
    trees: &'a mut Trees,
}

impl<'a> Builder<'a> {
    pub fn new(size: usize, rank: usize, trees: &'a mut Trees) -> Self {
        Builder { size, rank, scratch_like: Buffer::Input, team: None, steps: Vec::new(), trees }
    }

    pub fn tree(&mut self, algorithm: Algorithm, root: usize) -> Arc<Tree> {
        let Builder { size, rank, .. } = *self;
        let build = || (Arc::new(Tree::new(algorithm, size, rank, root)), 1);
        self.trees.get((algorithm, [size, rank, root]), build)
    }

    /// Adds the steps of an algorithm among `members`, if this rank is one of them.
    pub fn among(&mut self, members: &[usize], algorithm: impl FnOnce(&mut Self)) {
        let Some(rank) = members.iter().position(|&member| member == self.rank) else {
            return;
        };
        let team = members.iter().map(|&m| self.peer(m) as usize).collect();
        let outer = (self.size, self.rank, self.team.replace(team));
        (self.size, self.rank) = (members.len(), rank);
        algorithm(self);
        (self.size, self.rank, self.team) = outer;
    }

    /// Adds the steps of an algorithm, with each of its spans moved to where `place` says.
    pub fn relocated(&mut self, place: impl Fn(Span) -> Span, algorithm: impl FnOnce(&mut Self)) {
        let first = self.steps.len();
        algorithm(self);
        for mut step in self.steps.split_off(first) {
            step.relocate(&place);
            match step {
                Step::Copy { from, into } => self.copy(from, into),
                _ => self.steps.push(step),
            }
        }
    }

    /// Adds a [`Share`] among the team, which is a whole machine, and the `messages` that it replaces.
    pub fn share(
        &mut self,
        operation: Operation,
        root: usize,
        [from, into]: [Span; 2],
        messages: impl FnOnce(&mut Self),
    ) {
        self.wait();
        let first = self.steps.len();
        messages(self);
        self.wait();
        if self.size > 1 {
            let (root, replaces) = (root as u32, (self.steps.len() - first) as u32);
            self.steps.insert(first, Step::Share(Share { operation, root, from, into, replaces }));
        }
    }

    /// The rank that is `distance` ahead on the ring of ranks.
    pub fn ahead(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    pub fn behind(&self, distance: usize) -> usize {
        (self.rank + self.size - distance) % self.size
    }

    fn peer(&self, rank: usize) -> u32 {
        self.team.as_ref().map_or(rank, |team| team[rank]) as u32
    }

    pub fn send(&mut self, peer: usize, from: Span) {
        self.steps.push(Step::Send { peer: self.peer(peer), from });
    }

    pub fn receive(&mut self, peer: usize, into: Span) {
        self.steps.push(Step::Receive { peer: self.peer(peer), into });
    }

    /// The operand of the lower rank goes on the left.
    pub fn combine(&mut self, peer: usize, with: Span, into: Span) {
        let (peer, peer_first) = (self.peer(peer), peer < self.rank);
        self.steps.push(Step::Combine { peer, with, into, peer_first });
    }

    pub fn copy(&mut self, from: Span, into: Span) {
        if from != into {
            self.steps.push(Step::Copy { from, into });
        }
    }

    /// Like a copy and then `rest`, whose first round only transfers, and uses `into` only as a whole
    /// message. That round sends `from` instead, so the copy overlaps it.
    pub fn copy_beside(&mut self, from: Span, into: Span, rest: impl FnOnce(&mut Self)) {
        let mut at = self.steps.len();
        rest(self);
        while let Some(step @ (Step::Send { .. } | Step::Receive { .. })) = self.steps.get_mut(at) {
            if let Step::Send { from: sent, .. } = step
                && *sent == into
            {
                *sent = from;
            }
            at += 1;
        }
        if from != into {
            self.steps.insert(at, Step::Copy { from, into });
        }
    }

    pub fn reduce(&mut self, left: Span, right: Span, into: Span) {
        self.steps.push(Step::Reduce { left, right, into });
    }

    pub fn transpose(&mut self, from: Span, into: Span, rows: usize) {
        self.steps.push(Step::Transpose { from, into, rows: rows as u32 });
    }

    pub fn wait(&mut self) {
        if !matches!(self.steps.last(), None | Some(Step::Wait)) {
            self.steps.push(Step::Wait);
        }
    }

    pub fn finish(mut self) -> Schedule {
        self.wait();
        let (mut scratch_units, mut joins_units) = (0, [false; 2]);
        for span in self.steps.iter().flat_map(|step| step.spans()) {
            match span.buffer {
                Buffer::Scratch => scratch_units = span.units().end.max(scratch_units),
                buffer => joins_units[buffer as usize] |= span.units().len() > 1,
            }
        }
        Schedule { steps: self.steps, scratch_like: self.scratch_like, scratch_units, joins_units }
    }
}
