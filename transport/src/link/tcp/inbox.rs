//! Takes records from the stream, in whatever pieces they come, and copies each to its target.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use ringbell_typecache::{Piece, RawBuffer};

use super::{GRANT, Gather, Label, RECORDS_PER_POLL};
use crate::memory::{BufferRef, Mapping};

/// Bytes read beyond the current record, and then copied, so that many short frames cost one call.
const READ_AHEAD: usize = 4096;
const WORD: usize = size_of::<u64>();

pub(crate) struct Inbox {
    ring: Mapping,
    /// All of `ring`.
    whole_ring: RawBuffer,
    /// The buffers that the peer may fill, each with the part that no record has claimed yet.
    grants: HashMap<u32, (RawBuffer, Range<usize>)>,
    label: [u8; size_of::<Label>()],
    label_len: usize,
    /// The destination of the current record, and the range there that is still missing.
    target: u32,
    missing: Range<usize>,
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer wrote {what}"))
}

impl Inbox {
    pub(crate) fn new(ring: Mapping) -> Self {
        Self {
            whole_ring: RawBuffer::contiguous(ring.as_ptr(), ring.len()),
            ring,
            grants: HashMap::default(),
            label: Default::default(),
            label_len: 0,
            target: 0,
            missing: 0..0,
        }
    }

    /// The buffer's request must not end before the grant is closed, or this is dropped.
    pub(super) fn open_grant(&mut self, grant: u32, buffer: BufferRef, range: Range<usize>) {
        assert!(range.end <= buffer.len());
        self.grants.insert(grant, (RawBuffer::clone(&buffer), range));
    }

    pub(super) fn close_grant(&mut self, grant: u32) {
        self.grants.remove(&grant);
    }

    /// Reads what the socket has, and returns whether that was anything.
    pub(super) fn read(&mut self, socket: BorrowedFd) -> io::Result<bool> {
        self.flip_unfinished_doorbell();
        let outcome = self.read_records(socket);
        self.flip_unfinished_doorbell();
        outcome
    }

    /// Between reads, the first word of an unfinished record is inverted, so that it is no valid doorbell.
    fn flip_unfinished_doorbell(&self) {
        if !self.missing.is_empty() && self.target & GRANT == 0 {
            let word = self.ring.word(self.target as usize);
            word.store(!word.load(Relaxed), Relaxed);
        }
    }

    fn read_records(&mut self, socket: BorrowedFd) -> io::Result<bool> {
        let mut ahead = [MaybeUninit::<u8>::uninit(); READ_AHEAD];
        for round in 0..RECORDS_PER_POLL {
            let mut list = Gather::new();
            if !self.missing.is_empty() {
                list.extend(self.target()?.pieces(self.missing.clone()));
            }
            let direct = list.bytes;
            list.push(Piece { address: ahead.as_mut_ptr() as usize, len: READ_AHEAD });
            // SAFETY: the pieces lie in the ring, in a grant, and in `ahead`.
            let count = unsafe {
                match direct {
                    0 => libc::recv(socket.as_raw_fd(), ahead.as_mut_ptr().cast(), READ_AHEAD, 0),
                    _ => libc::readv(socket.as_raw_fd(), list.as_mut_ptr(), list.count as i32),
                }
            };
            let count = match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
                Ok(0) => return Err(io::Error::other("the peer closed it")),
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(round > 0),
                Err(error) => return Err(error),
            };
            self.missing.start += count.min(direct);
            // SAFETY: the kernel has written these.
            self.take(unsafe { ahead[..count.saturating_sub(direct)].assume_init_ref() })?;
            if count < list.bytes {
                break;
            }
        }
        Ok(true)
    }

    /// Takes the next bytes of the stream.
    pub(crate) fn take(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let len;
            if self.missing.is_empty() {
                let space = &mut self.label[self.label_len..];
                len = space.len().min(bytes.len());
                space[..len].copy_from_slice(&bytes[..len]);
                self.label_len = (self.label_len + len) % size_of::<Label>();
                if self.label_len == 0 {
                    self.begin(bytemuck::pod_read_unaligned(&self.label))?;
                }
            } else {
                len = self.missing.len().min(bytes.len());
                // SAFETY: the ring is ours, and a grant's buffer is valid while it is open.
                unsafe { BufferRef::new(self.target()?) }.unpack(self.missing.start, &bytes[..len]);
                self.missing.start += len;
            }
            bytes = &bytes[len..];
        }
        Ok(())
    }

    fn begin(&mut self, Label { target, len }: Label) -> io::Result<()> {
        let (mut start, len) = (target as usize, len as usize);
        if target & GRANT != 0 {
            let grant = self.grants.get_mut(&(target ^ GRANT));
            let Some((_, unclaimed)) = grant.filter(|(_, unclaimed)| len <= unclaimed.len()) else {
                return Err(invalid("more than was asked of it"));
            };
            start = unclaimed.start;
            unclaimed.start += len;
        } else if !start.is_multiple_of(WORD) || start + len.max(WORD) > self.ring.len() {
            return Err(invalid("outside the ring"));
        }
        (self.target, self.missing) = (target, start..start + len);
        Ok(())
    }

    fn target(&self) -> io::Result<&RawBuffer> {
        if self.target & GRANT == 0 {
            return Ok(&self.whole_ring);
        }
        let grant = self.grants.get(&(self.target ^ GRANT));
        let open = grant.filter(|(_, unclaimed)| unclaimed.start == self.missing.end);
        open.map(|(buffer, _)| buffer).ok_or_else(|| invalid("to a buffer that was handed back"))
    }
}
