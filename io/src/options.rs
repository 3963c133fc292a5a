//! How a file is opened, and how its collective accesses are tuned.

use std::collections::HashMap;

/// MPI's access modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// The file may be read.
    pub read: bool,
    /// The file may be written.
    pub write: bool,
    /// A missing file is created.
    pub create: bool,
    /// With `create`, a file that exists is an error.
    pub exclusive: bool,
    /// The file pointers start at the end of the file.
    pub append: bool,
    /// Only the shared file pointer is used.
    pub sequential: bool,
    /// Closing the file deletes it.
    pub delete_on_close: bool,
}

impl Mode {
    /// What is wrong with this combination.
    pub(crate) fn contradiction(self) -> Option<&'static str> {
        Some(match self {
            Mode { read: false, write: false, .. } => {
                "open it in exactly one of the modes read-only, write-only and read-write"
            }
            Mode { write: false, .. } if self.create || self.exclusive => {
                "a read-only file cannot be created; open it for writing"
            }
            Mode { read: true, write: true, sequential: true, .. } => {
                "a sequential file is either read or written; choose one"
            }
            _ => return None,
        })
    }

    /// A number that tells any two modes apart.
    pub(crate) fn bits(self) -> u64 {
        let Mode { read, write, create, exclusive, append, sequential, delete_on_close } = self;
        let flags = [read, write, create, exclusive, append, sequential, delete_on_close];
        flags.into_iter().fold(0, |bits, flag| bits << 1 | u64::from(flag))
    }
}

/// Changes to the tuning of collective accesses. `None` and 0 change nothing. Those of rank 0 count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// How many ranks are aggregators: MPI's `cb_nodes`.
    pub aggregators: Option<usize>,
    /// The bytes that an aggregator holds at a time: MPI's `cb_buffer_size`.
    pub buffer_bytes: Option<usize>,
    /// Whether there are aggregators at all: MPI's `collective_buffering`.
    pub buffering: Option<bool>,
}

const DEFAULT_BUFFER_BYTES: usize = 4 << 20;
const MAX_BUFFER_BYTES: usize = 1 << 30;
const AGGREGATORS_PER_MACHINE: usize = 2;

/// The hints in effect, which are the same on all ranks.
#[derive(Clone)]
pub(crate) struct Tuning {
    /// All ranks: the first of each machine, then the second of each, and so on.
    candidates: Vec<usize>,
    aggregators: usize,
    pub buffer_bytes: usize,
    pub buffering: bool,
}

impl Tuning {
    /// `machines` has a label for each rank.
    pub fn new(machines: &[u64]) -> Tuning {
        let mut seen = HashMap::new();
        let place = |machine| *seen.entry(machine).and_modify(|it| *it += 1).or_insert(0);
        let places: Vec<usize> = machines.iter().map(place).collect();
        let mut candidates = Vec::from_iter(0..machines.len());
        candidates.sort_by_key(|&rank| places[rank]);
        let aggregators = places.iter().filter(|&&place| place < AGGREGATORS_PER_MACHINE).count();
        Tuning { candidates, aggregators, buffer_bytes: DEFAULT_BUFFER_BYTES, buffering: true }
    }

    pub fn aggregators(&self) -> &[usize] {
        &self.candidates[..self.aggregators]
    }

    pub fn hints(&self) -> Hints {
        Hints {
            aggregators: Some(self.aggregators),
            buffer_bytes: Some(self.buffer_bytes),
            buffering: Some(self.buffering),
        }
    }

    /// Takes what [`Hints::encode`] gave.
    pub fn apply(&mut self, [aggregators, buffer_bytes, buffering]: [usize; 3]) {
        if aggregators > 0 {
            self.aggregators = aggregators.min(self.candidates.len());
        }
        if buffer_bytes > 0 {
            self.buffer_bytes = buffer_bytes.min(MAX_BUFFER_BYTES);
        }
        if buffering > 0 {
            self.buffering = buffering > 1;
        }
    }
}

impl Hints {
    /// The form in which they are sent, where 0 changes nothing.
    pub(crate) fn encode(self) -> [usize; 3] {
        let buffering = self.buffering.map(|on| 1 + usize::from(on));
        [self.aggregators, self.buffer_bytes, buffering].map(Option::unwrap_or_default)
    }
}

#[test]
fn aggregators_are_spread_over_the_machines() {
    let mut tuning = Tuning::new(&[7, 7, 7, 3, 3, 3, 9]);
    assert_eq!(tuning.aggregators(), [0, 3, 6, 1, 4]);
    tuning.apply(Hints { aggregators: Some(2), ..Hints::default() }.encode());
    assert_eq!(tuning.aggregators(), [0, 3]);
    tuning.apply(Hints { aggregators: Some(99), ..Hints::default() }.encode());
    assert_eq!(tuning.aggregators(), [0, 3, 6, 1, 4, 2, 5]);
}
