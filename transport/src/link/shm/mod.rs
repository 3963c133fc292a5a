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
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::time::{Duration, Instant};

use ringbell_typecache::RawBuffer;

use super::ring::LINK_WORDS;
use super::{Direction, PeerProcess, Transfer};
use crate::base::pause_point;
use crate::memory::{Block, BufferRef, Mapping, MemoryHandle, SharedBlock, WakeUp, runs};
use peer_blocks::PeerBlocks;
pub(super) use stores::SHORTEST_STREAMED;
use stores::Stores;

// A ring is zeroed when its owner closes, so each word lies in the ring of the side that may use it last.
/// In the sender's inbound ring: how many bytes of contended grants the two sides have claimed.
const CLAIMED: usize = LINK_WORDS;
/// In each side's inbound ring: flags for its access to the peer's memory.
const ACCESS: usize = LINK_WORDS + 64;
const COPYING: u64 = 1;
const REVOKED: u64 = 2;

/// A sender that has left the ring empty for this long is taken to be computing. It is about what a
/// needless read of a short message would lose.
const AWAY_AFTER: Duration = Duration::from_micros(30);

const PIECES_PER_CALL: usize = 256;

pub(super) struct ShmLink {
    inbound: Block,
    pub(super) access: Arc<PeerAccess>,
    wake_up: Mapping,
    peer: PeerProcess,
    /// The kernel has refused `process_vm_readv` or `process_vm_writev`.
    pub(super) denied: bool,
    blocks: Box<PeerBlocks>,
    /// How many bytes we have put in contended grants.
    granted: u64,
    /// The position at which we last found the ring empty, and since when.
    waiting: Option<(u64, Instant)>,
    pub(super) stores: Stores,
}

impl ShmLink {
    pub(super) fn new(
        inbound: Block,
        outbound: Mapping,
        wake_up: Mapping,
        peer: PeerProcess,
    ) -> Self {
        let (denied, blocks, granted, waiting, stores) = Default::default();
        let access = Arc::new(PeerAccess { outbound, gone: peer.gone.clone() });
        Self { inbound, access, wake_up, peer, denied, blocks, granted, waiting, stores }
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

    /// Reserves positions for the bytes of a contended grant, and returns the first. They count from 1.
    pub(super) fn reserve_positions(&mut self, bytes: usize) -> u64 {
        let first = self.granted + 1;
        // That the sender was away during its last message says nothing of this one.
        self.waiting.take_if(|(awaited, _)| *awaited == first);
        self.granted += bytes as u64;
        first
    }

    /// For the sender: claims so many bytes, unless the receiver has claimed the first.
    pub(super) fn claim(&self, position: u64, bytes: usize) -> bool {
        claim(&self.inbound.mapping, position, bytes)
    }

    /// For the receiver, which has all bytes before `position`: whether it has long waited for the next.
    pub(super) fn sender_is_away(&mut self, position: u64) -> bool {
        let now = Instant::now();
        let waiting = self.waiting.filter(|&(awaited, _)| awaited == position);
        now - self.waiting.insert(waiting.unwrap_or((position, now))).1 > AWAY_AFTER
    }

    /// For the receiver: reads bytes of a contended grant, and returns whether it could then claim them.
    ///
    /// If the sender has claimed them meanwhile, it may also have reused its buffer. Then the frames
    /// that it has sent overwrite what was read.
    pub(super) fn read_and_claim(&mut self, read: Transfer, position: u64) -> bool {
        let bytes = read.range.len();
        // All within one access, since the sender's close zeroes the count.
        let claimed = self.with_access(Direction::FromPeer, |link| {
            link.access.outbound.word(CLAIMED).load(Relaxed) == position - 1
                && link.copy_with_access(read)
                && claim(&link.access.outbound, position, bytes)
        });
        // A sender that was away needs no more patience.
        self.waiting =
            self.waiting.filter(|_| claimed).map(|(_, since)| (position + bytes as u64, since));
        claimed
    }

    pub(super) fn reaches(&self, buffer: &super::RemoteBuffer) -> bool {
        !self.denied || buffer.block.is_some()
    }

    /// Returns whether it succeeded. If not, the bytes have to go through the ring.
    pub(super) fn copy(&mut self, transfer: Transfer) -> bool {
        self.with_access(transfer.direction, |link| link.copy_with_access(transfer))
    }

    fn copy_with_access(&mut self, transfer: Transfer) -> bool {
        let Transfer { direction, local, remote, range, .. } = transfer;
        assert!(range.end <= local.len().min(remote.buffer.len()));
        match remote.block {
            Some(block) => self.copy_mapped(direction, local, &remote.buffer, block, range),
            None => self.copy_by_kernel(direction, local, &remote.buffer, range),
        }
    }

    /// Runs `copy`, unless the peer has revoked our access. The peer's close waits for a write. A
    /// read harms nobody, so it only does not count if the peer has closed meanwhile.
    fn with_access(&mut self, direction: Direction, copy: impl FnOnce(&mut Self) -> bool) -> bool {
        let flag = if direction == Direction::ToPeer { COPYING } else { 0 };
        let allowed = self.inbound.mapping.word(ACCESS).fetch_or(flag, AcqRel) & REVOKED == 0;
        pause_point();
        // The id of a process that has exited may have been reused.
        let copied = allowed && !self.peer.gone.load(Acquire) && copy(self);
        pause_point();
        fence(SeqCst);
        let is_revoked =
            self.inbound.mapping.word(ACCESS).fetch_and(!COPYING, Release) & REVOKED != 0;
        copied && (direction == Direction::ToPeer || !is_revoked)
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
                tracing::info!(%error, "the kernel refused a copy between two ranks");
                break;
            }
            range.start += copied as usize;
        }
        range.is_empty()
    }
}

/// Bytes are claimed in order, by whichever side comes first.
fn claim(ring: &Mapping, position: u64, bytes: usize) -> bool {
    let before = position.wrapping_sub(1);
    pause_point();
    ring.word(CLAIMED)
        .compare_exchange(before, before.wrapping_add(bytes as u64), AcqRel, Relaxed)
        .is_ok()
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
        // A reader that sees a later change of our memory must also see the revocation.
        fence(SeqCst);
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
