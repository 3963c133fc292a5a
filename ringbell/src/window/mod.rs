//! Memory that other ranks read and write without this one taking part.
#![allow(unsafe_code)]

mod access;
mod atomic;
mod epoch;
mod part;
mod region;

use std::fmt;
use std::marker::PhantomData;

use ringbell_rma::{self as rma, Storage};
use ringbell_typecache::RawBuffer;

pub use atomic::{NoOp, Replace, Update};
pub use epoch::Lock;
pub use part::Part;
pub use region::{Position, Region};

use crate::buffer::{BufferRef, InFlight, Owner};
use crate::op::Max;
use crate::{Communicator, Error, ErrorKind, Failed, Owned, Plain, Result, Target, testing};

/// An array of `T` on each rank of a communicator, which the other ranks can read and write while
/// the owner computes. Each rank's array is called its *part*. `M` is the type of the buffer that
/// was passed to [`window_over`](Communicator::window_over), if any.
///
/// ```
/// ringbell::testing::run(3, |world| {
///     let window = world.window::<usize>(3)?;
///     window.fence()?;
///     window.put(&[10 * world.rank()], 0, world.rank())?;
///     window.fence()?;
///     if world.rank() == 0 {
///         assert_eq!(window.local().to_vec(), [0, 10, 20]);
///     }
///     window.free()
/// });
/// ```
///
/// Every access needs an epoch, as from [`fence`](Self::fence). Accesses that race may store or
/// fetch a mixture of the bytes involved, but do no other harm.
///
/// End a window with [`free`](Self::free). A drop, as after an error or a panic, cannot wait for
/// the other ranks, and so disconnects this rank from them.
#[must_use = "end a window with `free`: dropping it cuts this rank off from the others"]
pub struct Window<T, M = ()> {
    unfreed: Unfreed,
    /// Dropped before `memory`, which nobody touches from then on.
    inner: rma::Window,
    memory: Owner<M>,
    communicator: Communicator,
    shared: bool,
    items: PhantomData<T>,
}

/// Dropped with a window that was not freed. It marks this rank as the root cause in a test.
struct Unfreed;

impl Drop for Unfreed {
    fn drop(&mut self) {
        testing::note_abandonment();
    }
}

/// These calls are collective: every rank makes the same call, with the same item type. The lengths
/// may differ between ranks, and may be 0.
impl Communicator {
    /// Makes a window with `len` zeroed items on this rank. This is the fastest kind of window.
    pub fn window<T: Plain>(&self, len: usize) -> Result<Window<T>> {
        let storage = Storage::Allocated { bytes: len.saturating_mul(size_of::<T>()) };
        // SAFETY: no memory is borrowed.
        Ok(unsafe { Window::new(self, (), |()| Ok(storage)) }?)
    }

    /// As [`window`](Self::window), for ranks of [one machine](Self::split_by_machine). The ranks
    /// may also load from and store to each other's [parts](Window::part) directly.
    pub fn shared_window<T: Plain>(&self, len: usize) -> Result<Window<T>> {
        let storage =
            Storage::Shared { bytes: len.saturating_mul(size_of::<T>()), contiguous: false };
        // SAFETY: no memory is borrowed.
        Ok(unsafe { Window::new(self, (), |()| Ok(storage)) }?)
    }

    /// Makes a window over a `Vec` or another owned slice. [`Window::free`] returns that buffer.
    pub fn window_over<T: Plain, M: Target<T> + Owned>(
        &self,
        memory: M,
    ) -> Result<Window<T, M>, Failed<M>> {
        let locate = |memory: &mut M| {
            let (start, len) = BufferRef::slice::<T>(memory.buffer_mut()?.as_ref())?;
            Ok(Storage::Borrowed { base: start.cast(), bytes: len * size_of::<T>() })
        };
        // SAFETY: the items of an `Owned` buffer stay where they are when it moves.
        unsafe { Window::new(self, memory, locate) }
    }
}

impl<T: Plain, M> Window<T, M> {
    /// # Safety
    /// What the storage from `locate` borrows lasts as long as `memory`.
    unsafe fn new(
        communicator: &Communicator,
        memory: M,
        locate: impl FnOnce(&mut M) -> Result<Storage>,
    ) -> Result<Self, Failed<M>> {
        let ((inner, shared), memory) = InFlight::begin(memory, |memory| {
            let storage = locate(memory)?;
            let shared = matches!(storage, Storage::Shared { .. });
            check_item_type::<T>(communicator)?;
            // SAFETY: the caller's promise, and `inner` is dropped before `memory`.
            Ok((
                unsafe { rma::Window::new(communicator.inner(), storage, size_of::<T>()) }?,
                shared,
            ))
        })?;
        Ok(Window {
            unfreed: Unfreed,
            inner,
            // SAFETY: `inner` is dropped first.
            memory: unsafe { memory.into_owner() },
            communicator: communicator.clone(),
            shared,
            items: PhantomData,
        })
    }

    /// The number of items in the part of `rank`.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.inner.part(rank)?.bytes / size_of::<T>())
    }

    /// Frees the window once every rank has called `free`. It returns the buffer that was passed to
    /// [`window_over`](Communicator::window_over), if any.
    pub fn free(self) -> Result<M> {
        self.inner.close()?;
        std::mem::forget(self.unfreed);
        drop(self.inner);
        // SAFETY: no peer can reach the memory once `inner` is dropped.
        Ok(unsafe { self.memory.take() })
    }
}

/// A rank that took another's padding for data would read bytes that were never written.
fn check_item_type<T: Plain>(communicator: &Communicator) -> Result<()> {
    let item = RawBuffer::of_slice::<T>(std::ptr::null_mut(), 1);
    let pieces = item.pieces(0..item.len()).flat_map(|piece| [piece.address, piece.len]);
    let pieces: Vec<_> = pieces.map(|number| number as u64).collect();
    let outline = [T::datatype().signature(1), size_of::<T>() as u64, pieces.len() as u64];
    if !is_common(communicator, &outline)? || !is_common(communicator, &pieces)? {
        let reason = "the ranks ask for windows of different item types: use the same on all";
        return Err(Error::new(ErrorKind::Mismatch, reason));
    }
    Ok(())
}

/// Whether all ranks give these numbers. All get the same answer.
fn is_common(communicator: &Communicator, words: &[u64]) -> Result<bool> {
    let ours: Vec<_> = words.iter().flat_map(|&word| [word, !word]).collect();
    let mut highest = ours.clone();
    communicator.allreduce(&mut highest[..], Max)?;
    Ok(highest == ours)
}

impl<T, M> fmt::Debug for Window<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("communicator", &self.communicator).finish_non_exhaustive()
    }
}
