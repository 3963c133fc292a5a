//! What one rank does in a collective: a list of steps that knows nothing of memory or links.
//!
//! Steps count data in *units*. A unit is one rank's block, or one part of a vector that was cut
//! up for the algorithm. How many bytes each holds is known only when the schedule runs, so one
//! schedule serves many counts and datatypes.

use crate::{
    Algorithm,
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
            Step::Combine { with: from, into, .. } | Step::Copy { from, into } => {
                [from, none, into]
            }
            Step::Reduce { left, right, into } => [left, right, into],
            Step::Wait => [none; 3],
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

    pub fn reduce(&mut self, left: Span, right: Span, into: Span) {
        self.steps.push(Step::Reduce { left, right, into });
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
