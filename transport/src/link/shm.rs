//! The link between ranks of one machine. The rings need nothing but their mappings; this is about
//! waking the peer and copying to and from its buffers.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ringbell_typecache::RawBuffer;

use super::Neighbour;
use super::peer_blocks::PeerBlocks;
use super::remote::RemoteBuffer;
use super::stores::Stores;
use crate::base::pause_point;
use crate::link::ring::LINK_WORDS;
use crate::memory::{Block, BufferRef, Mapping, MemoryHandle, SharedBlock, WakeUp, runs};

// A rank's ring is wiped when it leaves, so each word lies with the rank that may come to it late.
/// In a sender's own ring: the last share of a copy that either rank has claimed.
const CLAIMED: usize = LINK_WORDS;
/// In a rank's own ring: whether it is in its peer's memory, and whether it still may be.
const VISIT: usize = LINK_WORDS + 64;
const INSIDE: u64 = 1;
const BARRED: u64 = 2;

const PIECES_PER_CALL: usize = 256;

/// Which way bytes are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// A get.
    FromPeer,
    /// A put.
    ToPeer,
}

pub(crate) struct ShmLink {
    inbound: Block,
    outbound: Mapping,
    bell: Mapping,
    peer: Neighbour,
    /// The kernel has refused `process_vm_readv` or `process_vm_writev`.
    denied: bool,
    blocks: Box<PeerBlocks>,
    offered: u64,
    pub(super) stores: Stores,
}

impl ShmLink {
    pub(super) fn new(inbound: Block, outbound: Mapping, bell: Mapping, peer: Neighbour) -> Self {
        Self {
            inbound,
            outbound,
            bell,
            peer,
            denied: false,
            blocks: Box::default(),
            offered: 0,
            stores: Stores::default(),
        }
    }

    #[inline]
    pub(crate) fn wake(&self) {
        WakeUp(&self.bell).ring();
    }

    pub(crate) fn map(&self, block: MemoryHandle) -> io::Result<Mapping> {
        Mapping::foreign(self.peer.segment.as_fd(), block)
    }

    pub(crate) fn unmap_freed(&mut self) {
        self.blocks.unmap_freed();
    }

    /// Numbers a share of a copy that either rank may do. Call `take_back` before the next.
    pub(crate) fn offer_share(&mut self) -> u64 {
        self.offered += 1;
        self.offered
    }

    /// Whether the share is ours to copy, because the sender has not started on it.
    pub(crate) fn take_back(&self, share: u64) -> bool {
        self.outbound.word(CLAIMED).fetch_max(share, Relaxed) < share
    }

    /// Whether a share that the receiver offered is ours to copy.
    pub(crate) fn claim(&self, share: u64) -> bool {
        self.inbound.mapping.word(CLAIMED).fetch_max(share, Relaxed) < share
    }

    pub(crate) fn is_denied(&self) -> bool {
        self.denied
    }

    pub(crate) fn reaches(&self, place: &RemoteBuffer) -> bool {
        !self.denied || place.block.is_some()
    }

    /// Copies a part of a message between the two buffers. After a failure, use the ring.
    pub(crate) fn copy(
        &mut self,
        direction: Direction,
        ours: BufferRef,
        theirs: &RemoteBuffer,
        range: Range<usize>,
    ) -> bool {
        assert!(range.end <= ours.len().min(theirs.buffer.len()));
        self.visit(|link| match theirs.block {
            Some(block) => link.copy_mapped(direction, ours, &theirs.buffer, block, range),
            None => link.copy_by_kernel(direction, ours, &theirs.buffer, range),
        })
    }

    /// Copies between our buffer and a run of the peer's memory.
    pub(crate) fn copy_run(
        &mut self,
        direction: Direction,
        ours: BufferRef,
        address: usize,
    ) -> bool {
        let buffer = RawBuffer::contiguous(address as *mut u8, ours.len());
        self.copy(direction, ours, &RemoteBuffer::unmapped(buffer), 0..ours.len())
    }

    fn visit(&mut self, copy: impl FnOnce(&mut Self) -> bool) -> bool {
        let welcome = self.inbound.mapping.word(VISIT).fetch_or(INSIDE, AcqRel) & BARRED == 0;
        pause_point();
        // The number of a process that is gone may be another's by now.
        let copied = welcome && !self.peer.gone.load(Acquire) && copy(self);
        pause_point();
        self.inbound.mapping.word(VISIT).fetch_and(!INSIDE, Release);
        copied
    }

    fn copy_mapped(
        &mut self,
        direction: Direction,
        ours: BufferRef,
        theirs: &RawBuffer,
        block: SharedBlock,
        range: Range<usize>,
    ) -> bool {
        let Ok(mapping) = self.blocks.get(self.peer.segment.as_fd(), block.handle) else {
            return false;
        };
        for run in runs(&ours, theirs, range) {
            let offset = run.theirs.wrapping_sub(block.address);
            assert!(offset < mapping.len() && run.len <= mapping.len() - offset);
            let (ours, theirs) = (run.ours as *mut u8, mapping.as_ptr().wrapping_add(offset));
            let (from, to) =
                if direction == Direction::ToPeer { (ours, theirs) } else { (theirs, ours) };
            // SAFETY: our side is lent for this transfer, and theirs lies in the mapping.
            unsafe { std::ptr::copy_nonoverlapping(from, to, run.len) };
        }
        true
    }

    fn copy_by_kernel(
        &mut self,
        direction: Direction,
        ours: BufferRef,
        theirs: &RawBuffer,
        mut range: Range<usize>,
    ) -> bool {
        let call = match direction {
            Direction::FromPeer => libc::process_vm_readv,
            Direction::ToPeer => libc::process_vm_writev,
        };
        let mut lists = [[MaybeUninit::<libc::iovec>::uninit(); PIECES_PER_CALL]; 2];
        while !range.is_empty() && !self.denied {
            let [local, remote] = &mut lists;
            let (locals, remotes) = (list(&ours, &range, local), list(theirs, &range, remote));
            let (local, remote) = (local.as_ptr().cast(), remote.as_ptr().cast());
            // SAFETY: that many entries are filled in, and the local ones are lent for this
            // transfer. The call stops at the end of the shorter list.
            let copied = unsafe { call(self.peer.process, local, locals, remote, remotes, 0) };
            if copied <= 0 {
                let error = io::Error::last_os_error();
                self.denied = error.raw_os_error() != Some(libc::EFAULT);
                tracing::info!(%error, "long messages go through the ring");
                break;
            }
            range.start += copied as usize;
        }
        range.is_empty()
    }
}

fn list(
    buffer: &RawBuffer,
    range: &Range<usize>,
    entries: &mut [MaybeUninit<libc::iovec>],
) -> libc::c_ulong {
    let mut filled = 0;
    for (entry, piece) in entries.iter_mut().zip(buffer.pieces(range.clone())) {
        entry.write(libc::iovec { iov_base: piece.address as *mut _, iov_len: piece.len });
        filled += 1;
    }
    filled
}

impl Drop for ShmLink {
    /// Bars the peer from our memory, and waits for a copy that it has begun.
    fn drop(&mut self) {
        let visit = self.outbound.word(VISIT);
        visit.fetch_or(BARRED, AcqRel);
        pause_point();
        while visit.load(Acquire) & INSIDE != 0 && !self.peer.gone.load(Acquire) {
            std::thread::yield_now();
        }
    }
}
