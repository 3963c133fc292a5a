//! The blocks of a peer's allocator that we keep mapped, to copy with no system call.

use std::io;
use std::os::fd::BorrowedFd;

use crate::memory::{FreeLog, Mapping, MemoryHandle};

const MOST_MAPPINGS: usize = 64;

#[derive(Default)]
pub(super) struct PeerBlocks {
    /// The most recently used last.
    mapped: Vec<(MemoryHandle, Mapping)>,
    /// The peer's log, and its count when it was last read.
    log: Option<(FreeLog, u64)>,
}

impl PeerBlocks {
    pub(super) fn get(&mut self, segment: BorrowedFd, block: MemoryHandle) -> io::Result<&Mapping> {
        if self.log.is_none() {
            self.log = Some((FreeLog::of(segment)?, 0));
        }
        self.unmap_freed();
        let entry = match self.mapped.iter().rposition(|(kept, _)| *kept == block) {
            Some(at) => self.mapped.remove(at),
            None => (block, Mapping::foreign(segment, block)?),
        };
        if self.mapped.len() == MOST_MAPPINGS {
            self.mapped.remove(0);
        }
        Ok(&self.mapped.push_mut(entry).1)
    }

    pub(super) fn unmap_freed(&mut self) {
        let Some((log, seen)) = &mut self.log else {
            return;
        };
        let before = std::mem::replace(seen, log.count());
        if before != *seen {
            self.mapped.retain(|&([offset, _], _)| !log.may_contain(offset, before));
        }
    }
}
