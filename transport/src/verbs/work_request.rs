//! What a queue pair posts, as plain data.

use std::mem::offset_of;
use std::ops::Range;

use super::{Limits, sys};

/// A scatter-gather entry, with the layout of `ibv_sge`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    /// Where it starts.
    pub address: u64,
    /// In bytes. Never 0, which some adapters read as 2 GiB.
    pub length: u32,
    /// The `lkey` of its region. An inline write needs none.
    pub key: u32,
}

const _: () = assert!(
    size_of::<Sge>() == size_of::<sys::ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(sys::ibv_sge, addr)
        && offset_of!(Sge, length) == offset_of!(sys::ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(sys::ibv_sge, lkey)
);

/// An atomic operation on an aligned 64-bit word. It yields the word's old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// A wrapping addition.
    FetchAdd(u64),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
}

/// What a work request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// An RDMA write.
    Write,
    /// A write that also uses up one of the peer's receives, and so generates a completion there.
    WriteWithImmediate,
    /// An RDMA read.
    Read,
    /// It has one SGE of 8 bytes, for the old value.
    Atomic(Atomic),
}

impl Opcode {
    /// Whether it brings bytes back, and so counts towards [`Limits::max_reads`].
    #[inline]
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Atomic(_))
    }
}

/// What an `ibv_send_wr` describes.
#[derive(Clone, Debug)]
pub struct WorkRequest {
    /// What it does.
    pub opcode: Opcode,
    /// Its part of the SGEs that are posted with it.
    pub sges: Range<usize>,
    /// The remote address.
    pub address: u64,
    /// The `rkey` of the remote region.
    pub key: u32,
    /// Copy a write's bytes while posting, so that they need no registration and are free at once.
    pub inline: bool,
    /// Generate a completion, which also covers every earlier work request.
    pub signalled: bool,
}

impl WorkRequest {
    /// Whether it keeps to the limits. Soft-RoCE accepts some that an adapter would refuse, so debug
    /// builds check.
    pub(crate) fn fits(&self, sges: &[Sge], limits: Limits) -> bool {
        let list = &sges[self.sges.clone()];
        let bytes: usize = list.iter().map(|sge| sge.length as usize).sum();
        let suits_opcode = match self.opcode {
            Opcode::Read => list.len() <= limits.max_read_sge,
            Opcode::Atomic(_) => list.len() == 1 && bytes == 8 && self.address.is_multiple_of(8),
            _ => list.len() <= limits.max_sge,
        };
        suits_opcode
            && list.iter().all(|sge| sge.length > 0)
            && bytes <= limits.max_message
            && (!self.inline || bytes <= limits.max_inline && !self.opcode.reads())
    }
}
