//! Windows, of every kind of memory and on every way to a target.

#![allow(unsafe_code)]

mod contention;
mod faults;
#[allow(dead_code, reason = "the tests of collectives use the rest")]
#[path = "../../../collectives/tests/jobs/harness.rs"]
mod harness;
mod idle;
mod model;
mod refusals;
mod verbs;

use harness::*;
use ringbell_collectives::Error;
use ringbell_rma::{LockKind, Signal, Storage, Target, Update, Window};
use std::ops::Deref;

type Settings = &'static [(&'static str, &'static str)];

const ONE_MACHINE: Settings = &[];
const MIXED: Settings = &[("LINK", "tcp+shm"), ("RANKS_PER_MACHINE", "2")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Allocated,
    Shared,
    Borrowed,
    Dynamic,
}

/// Between them: mapped memory, the kernel's copies, and the service, alone and side by side.
const WAYS: [(Settings, Kind); 6] = [
    (ONE_MACHINE, Kind::Allocated),
    (ONE_MACHINE, Kind::Shared),
    (ONE_MACHINE, Kind::Borrowed),
    (ONE_MACHINE, Kind::Dynamic),
    (MIXED, Kind::Allocated),
    (MIXED, Kind::Borrowed),
];

fn on_every_way(size: usize, rank: impl Fn(&Communicator, Kind) + Sync) {
    for (settings, kind) in WAYS {
        job_with(size, settings, |world| rank(world, kind));
    }
}

/// A zeroed window in units of bytes, whose offsets mean the same whatever its kind.
struct Zeroed {
    window: Window,
    /// The displacement of each rank's first byte.
    starts: Vec<u64>,
    base: *mut u8,
    _memory: Vec<u64>,
}

// SAFETY: the pointer is the window's.
unsafe impl Sync for Zeroed {}

impl Deref for Zeroed {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Zeroed {
    fn new(world: &Communicator, kind: Kind, bytes: usize) -> Zeroed {
        let mut memory = vec![0u64; bytes.div_ceil(8)];
        let mut base = memory.as_mut_ptr().cast();
        let storage = match kind {
            Kind::Allocated => Storage::Allocated { bytes },
            Kind::Shared => Storage::Shared { bytes, contiguous: true },
            Kind::Borrowed => Storage::Borrowed { base, bytes },
            Kind::Dynamic => Storage::Dynamic,
        };
        // SAFETY: the memory is dropped after the window.
        let window = unsafe { Window::new(world, storage, 1) }.unwrap();
        let mut starts = vec![0; world.size()];
        if kind == Kind::Dynamic {
            // SAFETY: as above.
            unsafe { window.attach(base, bytes) }.unwrap();
            starts[world.rank()] = base as u64;
        } else {
            base = window.part(world.rank()).unwrap().base.unwrap();
        }
        run(world, &Call::Allreduce(in_place(&mut starts, &U64, Op::Sum))).unwrap();
        Zeroed { window, starts, base, _memory: memory }
    }

    fn at(&self, rank: usize, offset: usize) -> usize {
        self.starts[rank] as usize + offset
    }

    fn words(&self, rank: usize, first: usize, count: usize) -> Target<'static> {
        Target { rank, displacement: self.at(rank, 8 * first), count, datatype: &U64 }
    }

    fn own_word(&self, index: usize) -> u64 {
        self.sync().unwrap();
        // SAFETY: the tests name words of the window.
        unsafe { self.base.cast::<u64>().add(index).read_volatile() }
    }

    fn write(&self, rank: usize, first: usize, words: &mut [u64]) -> Result<()> {
        // SAFETY: the buffer is released before this returns.
        unsafe { self.put(data(words), self.words(rank, first, words.len())) }?;
        self.release(rank)
    }

    fn read(&self, rank: usize, first: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0; count];
        // SAFETY: as above.
        unsafe { self.get(data(&mut words), self.words(rank, first, count)) }?;
        self.await_request(rank).map(|()| words)
    }

    fn await_request(&self, rank: usize) -> Result<()> {
        Ok(self.communicator().endpoint().wait(self.completion(rank)?).map(drop)?)
    }

    /// Adds to a word, which is read as the datatype, and returns what it was.
    fn fetch_add(&self, rank: usize, index: usize, bits: u64, datatype: &Datatype) -> Result<u64> {
        let (mut given, mut old) = ([bits], [0]);
        let [origin, result] = [&mut given, &mut old].map(|word| Data { datatype, ..data(word) });
        let target = Target { datatype, ..self.words(rank, index, 1) };
        // SAFETY: as above.
        unsafe { self.accumulate(Some(origin), Some(result), target, Update::Reduce(Op::Sum)) }?;
        self.release(rank).map(|()| old[0])
    }
}
