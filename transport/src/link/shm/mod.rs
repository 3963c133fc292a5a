//! The link between processes of one machine. The rings need nothing but their mappings, so this
//! file is about waking the peer, and copying to and from its buffers.
#![allow(unsafe_code)]

mod peer_blocks;
mod stores;

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ringbell_typecache::RawBuffer;

use super::ring::LINK_WORDS;
use super::{Direction, PeerProcess, Transfer};
use crate::base::pause_point;
use crate::memory::{Block, BufferRef, Mapping, MemoryHandle, SharedBlock, WakeUp, runs};
use peer_blocks::PeerBlocks;
pub(super) use stores::SHORTEST_STREAMED;
use stores::Stores;

// A ring is zeroed when its owner closes, so each word lies in the ring of the side that may use it last.
/// In the sender's inbound ring: the key of the last grant that either side has claimed.
const CLAIMED: usize = LINK_WORDS;
/// In each side's inbound ring: flags for its access to the peer's memory.
const ACCESS: usize = LINK_WORDS + 64;
const COPYING: u64 = 1;
const REVOKED: u64 = 2;

const PIECES_PER_CALL: usize = 256;

pub(super) struct ShmLink {
    inbound: Block,
    pub(super) access: Arc<PeerAccess>,
    wake_up: Mapping,
    peer: PeerProcess,
    /// The kernel has refused `process_vm_readv` or `process_vm_writev`.
    pub(super) denied: bool,
    blocks: Box<PeerBlocks>,
    last_key: u64,
    pub(super) stores: Stores,
}

impl ShmLink {
    pub(super) fn new(
        inbound: Block,
        outbound: Mapping,
        wake_up: Mapping,
        peer: PeerProcess,
    ) -> Self {
        let (denied, blocks, last_key, stores) = Default::default();
        let access = Arc::new(PeerAccess { outbound, gone: peer.gone.clone() });
        Self { inbound, access, wake_up, peer, denied, blocks, last_key, stores }
    }

    #[inline]
    pub(super) fn wake(&self) {
        WakeUp(&self.wake_up).wake();
    }

    pub(super) fn map(&self, block: MemoryHandle) -> io::Result<Mapping> {
        Mapping::foreign(self.peer.segment.as_fd(), block)
    }

    pub(super) fn unmap_freed(&mut self) {
        self.blocks.unmap_freed();
    }

    /// The key of a new grant, which either side may copy. Call `withdraw_grant` before the next.
    pub(super) fn next_grant_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    /// For the receiver: whether the grant is ours to copy, because the sender has not claimed it.
    pub(super) fn withdraw_grant(&self, key: u64) -> bool {
        self.access.outbound.word(CLAIMED).fetch_max(key, Relaxed) < key
    }

    /// For the sender: whether the grant is ours to copy, as the receiver has not withdrawn it.
    pub(super) fn claim_grant(&self, key: u64) -> bool {
        self.inbound.mapping.word(CLAIMED).fetch_max(key, Relaxed) < key
    }

    pub(super) fn reaches(&self, buffer: &super::RemoteBuffer) -> bool {
        !self.denied || buffer.block.is_some()
    }

    /// Returns whether it succeeded. If not, the bytes have to go through the ring.
    pub(super) fn copy(
        &mut self,
        Transfer { direction, local, remote, range, .. }: Transfer,
    ) -> bool {
        assert!(range.end <= local.len().min(remote.buffer.len()));
        self.with_access(|link| match remote.block {
            Some(block) => link.copy_mapped(direction, local, &remote.buffer, block, range),
            None => link.copy_by_kernel(direction, local, &remote.buffer, range),
        })
    }

    /// Runs `copy`, unless the peer has revoked our access. The peer's close waits for it.
    fn with_access(&mut self, copy: impl FnOnce(&mut Self) -> bool) -> bool {
        let allowed = self.inbound.mapping.word(ACCESS).fetch_or(COPYING, AcqRel) & REVOKED == 0;
        pause_point();
        // The id of a process that has exited may have been reused.
        let copied = allowed && !self.peer.gone.load(Acquire) && copy(self);
        pause_point();
        self.inbound.mapping.word(ACCESS).fetch_and(!COPYING, Release);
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
            // SAFETY: our buffer is valid for this transfer, and theirs lies in the mapping.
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
            // SAFETY: that many entries are filled in, and the local ones are valid for this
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
    fn drop(&mut self) {
        self.access.revoke();
    }
}

/// A peer's access to our memory, which can be revoked before the protocol has the connection.
pub(super) struct PeerAccess {
    /// The peer's ring.
    outbound: Mapping,
    gone: Arc<AtomicBool>,
}

impl PeerAccess {
    /// The first call waits for a copy that the peer has begun.
    pub(super) fn revoke(&self) {
        let access = self.outbound.word(ACCESS);
        let is_first = access.fetch_or(REVOKED, AcqRel) & REVOKED == 0;
        pause_point();
        while is_first && access.load(Acquire) & COPYING != 0 && !self.gone.load(Acquire) {
            std::thread::yield_now();
        }
    }
}
