//! A block that one rank hosts, and that other ranks of its machine map for as long as they like.
//!
//! The ranks release it in any order, and some by dying. So the block starts with a header of one
//! 64-bit word for each other rank, and the host frees the block once each of those ranks has
//! released it or exited.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::segment::{self, Segment};
use super::{Block, Mapping, MemoryHandle};

/// A user's word before it has mapped the block. Afterwards the word is its [`process_id`].
const EXPECTED: u64 = 1;
const LEFT: u64 = 0;

enum Role {
    Host(Block),
    User { mapping: Mapping, index: usize, process: u32 },
}

/// Zeroed, page-aligned memory that stays intact for each rank until that rank drops it.
pub struct SharedMemory {
    role: Role,
    /// The length of the header: the number of users, and a word for each.
    header: usize,
}

impl SharedMemory {
    /// Allocates a block that `users` other ranks will map.
    pub(crate) fn host(segment: &Arc<Segment>, bytes: usize, users: usize) -> io::Result<Self> {
        let header = header_bytes(users);
        let block =
            segment.allocate_with(header.saturating_add(bytes), segment::Release::WhenUnused)?;
        block.mapping.word(0).store(users as u64, Relaxed);
        user_words(&block.mapping).for_each(|word| word.store(EXPECTED, Relaxed));
        Ok(Self { role: Role::Host(block), header })
    }

    pub(crate) fn join(mapping: Mapping) -> io::Result<Self> {
        let id = process_id();
        let claim =
            |word: &AtomicU64| word.compare_exchange(EXPECTED, id, Relaxed, Relaxed).is_ok();
        let index = user_words(&mapping).position(claim).ok_or(io::ErrorKind::InvalidInput)?;
        let header = header_bytes(user_words(&mapping).len());
        Ok(Self { role: Role::User { mapping, index, process: std::process::id() }, header })
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        let (Role::Host(Block { mapping, .. }) | Role::User { mapping, .. }) = &self.role;
        mapping.as_ptr().wrapping_add(self.header)
    }

    /// On the host: what the other ranks pass to [`Endpoint::map`](crate::Endpoint::map).
    pub fn handle(&self) -> Option<MemoryHandle> {
        if let Role::Host(block) = &self.role { Some(block.handle) } else { None }
    }

    /// Frees the pages now, without waiting for the other ranks. The caller knows that none needs
    /// them.
    pub fn discard(self) {
        if let Role::Host(block) = &self.role {
            block.wipe_from(self.header);
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // A rank that has not mapped the block by now has failed to, and never will.
        if let Role::Host(block) = &self.role {
            user_words(&block.mapping)
                .for_each(|word| _ = word.compare_exchange(EXPECTED, LEFT, Relaxed, Relaxed));
        }
        // A forked child is not the user that the word stands for.
        if let Role::User { mapping, index, process } = &self.role
            && *process == std::process::id()
            && let Some(word) = user_words(mapping).nth(*index)
        {
            word.store(LEFT, Release);
        }
    }
}

fn header_bytes(users: usize) -> usize {
    ((1 + users) * size_of::<u64>()).next_multiple_of(rustix::param::page_size())
}

fn user_words(block: &Mapping) -> impl ExactSizeIterator<Item = &AtomicU64> {
    let users = (block.word(0).load(Relaxed) as usize).min(block.len() / size_of::<u64>() - 1);
    (0..users).map(|index| block.word((1 + index) * size_of::<u64>()))
}

/// Whether a rank other than the host may still touch the block.
pub(super) fn is_in_use(block: &Mapping) -> bool {
    user_words(block).map(|word| word.load(Acquire)).any(|user| user != LEFT && !has_ended(user))
}

/// Identifies this process: the inode of its PID namespace (0 if unknown) in the high half, and its
/// PID in the low half.
fn process_id() -> u64 {
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino);
    // The highest bit is in no process number, and keeps the result from being `EXPECTED`.
    namespace << 32 | 1 << 31 | u64::from(std::process::id())
}

/// Whether a user's process has exited. False in any doubt: a PID means nothing in another
/// namespace.
fn has_ended(user: u64) -> bool {
    let namespace = user >> 32;
    namespace != 0
        && namespace == process_id() >> 32
        && Pid::from_raw(user as i32 & i32::MAX)
            .is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
}
