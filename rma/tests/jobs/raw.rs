//! The raw calls on windows. Every test keeps its buffers valid until their accesses are complete,
//! and borrowed memory until its window is dropped.
#![allow(unsafe_code)]

use super::*;
use ringbell_typecache::Kernel;
use std::ops::Deref;

pub fn new_window(world: &Communicator, storage: Storage, unit: usize) -> Result<Window> {
    // SAFETY: the tests' promise.
    unsafe { Window::new(world, storage, unit) }
}

/// Defines a function for each method of a window, with the window as its first argument.
macro_rules! raw_calls {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub fn $name(window: &Window, $($argument: $type),*) -> Result<()> {
            // SAFETY: the tests' promise.
            unsafe { window.$name($($argument),*) }
        }
    )*};
}

raw_calls! {
    attach(base: *mut u8, bytes: usize);
    put(origin: Data, target: Target);
    get(result: Data, target: Target);
    put_signal(origin: Data, target: Target, signal_at: usize, signal: Signal);
    accumulate(origin: Option<Data>, result: Option<Data>, target: Target, update: Update);
    compare_and_swap(new: *const u8, old: *const u8, result: *mut u8, of: Element, rank: usize, at: usize);
}

/// Adds 1 to a word by the fast path, and returns whether that applies.
pub fn try_increment(window: &Window, rank: usize, at: usize) -> bool {
    let (one, mut old, sum) = (1u64, 0u64, Update::Reduce(Op::Sum));
    let (one, old) = ((&raw const one).cast(), (&raw mut old).cast());
    // SAFETY: each is one word.
    unsafe { window.try_fetch_and_op(one, old, Element::U64, rank, at, sum) }
}

/// Copies the start of a mapped part, which no rank is writing.
pub fn snapshot(base: *mut u8, bytes: usize) -> Vec<u8> {
    // SAFETY: the tests name bytes of the window.
    unsafe { std::slice::from_raw_parts(base, bytes) }.to_vec()
}

/// Sets `new = old op new`, for one element.
pub fn reduce_element(kernel: Kernel, old: &[u8], new: &mut [u8]) {
    assert!(old.len() == kernel.stride() && new.len() == old.len());
    let new = new.as_mut_ptr();
    // SAFETY: each is one element.
    unsafe { kernel.apply(new, old.as_ptr(), new, 1) };
}

/// A zeroed window in units of bytes, whose offsets mean the same whatever its kind.
pub struct Zeroed {
    window: Window,
    /// The displacement of each rank's first byte.
    starts: Vec<u64>,
    pub base: *mut u8,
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
    pub fn new(world: &Communicator, kind: Kind, bytes: usize) -> Zeroed {
        let mut memory = vec![0u64; bytes.div_ceil(8)];
        let mut base = memory.as_mut_ptr().cast();
        let storage = match kind {
            Kind::Allocated => Storage::Allocated { bytes },
            Kind::Shared => Storage::Shared { bytes, contiguous: true },
            Kind::Borrowed => Storage::Borrowed { base, bytes },
            Kind::Dynamic => Storage::Dynamic,
        };
        let window = new_window(world, storage, 1).unwrap();
        let mut starts = vec![0; world.size()];
        if kind == Kind::Dynamic {
            attach(&window, base, bytes).unwrap();
            starts[world.rank()] = base as u64;
        } else {
            base = window.part(world.rank()).unwrap().base.unwrap();
        }
        run(world, &Call::Allreduce(in_place(&mut starts, &U64, Op::Sum))).unwrap();
        Zeroed { window, starts, base, _memory: memory }
    }

    pub fn at(&self, rank: usize, offset: usize) -> usize {
        self.starts[rank] as usize + offset
    }

    pub fn words(&self, rank: usize, first: usize, count: usize) -> Target<'static> {
        Target { rank, displacement: self.at(rank, 8 * first), count, datatype: &U64 }
    }

    pub fn own_word(&self, index: usize) -> u64 {
        self.sync().unwrap();
        // SAFETY: the tests name words of the window.
        unsafe { self.base.cast::<u64>().add(index).read_volatile() }
    }

    pub fn write(&self, rank: usize, first: usize, words: &mut [u64]) -> Result<()> {
        put(self, data(words), self.words(rank, first, words.len()))?;
        self.release(rank)
    }

    pub fn read(&self, rank: usize, first: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0; count];
        get(self, data(&mut words), self.words(rank, first, count))?;
        self.await_request(rank).map(|()| words)
    }

    pub fn await_request(&self, rank: usize) -> Result<()> {
        Ok(self.communicator().endpoint().wait(self.completion(rank)?).map(drop)?)
    }

    /// Adds to a word, which is read as the datatype, and returns what it was.
    pub fn fetch_add(
        &self,
        rank: usize,
        index: usize,
        bits: u64,
        datatype: &Datatype,
    ) -> Result<u64> {
        let (mut given, mut old) = ([bits], [0]);
        let [origin, result] = [&mut given, &mut old].map(|word| Data { datatype, ..data(word) });
        let target = Target { datatype, ..self.words(rank, index, 1) };
        accumulate(self, Some(origin), Some(result), target, Update::Reduce(Op::Sum))?;
        self.release(rank).map(|()| old[0])
    }
}
