//! A transfer that one rank makes by itself.
//!
//! A write makes one system call for each piece of the file, and never touches a hole, which another
//! rank may be writing. A read of pieces that lie close reads the holes too.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::time::Duration;

use crate::access::Transfer;
use crate::channel::Channel;
use crate::storage::{Lock, Storage};
use crate::{Direction, Result};

/// The most bytes that move between two pauses, and the size of the buffer.
const CHUNK: usize = 4 << 20;
/// About as many system calls are made between two pauses, since a task holds up the rank's other calls.
const CALLS: usize = 256;
/// Reading a hole of up to this length costs less than another system call on a parallel file system.
pub(crate) const SHORT_HOLE: usize = 32 << 10;

/// Returns the bytes that have moved, which are fewer than asked only at the end of the file.
pub(crate) async fn run(
    channel: &Channel,
    storage: &Storage,
    transfer: &Transfer,
) -> Result<usize> {
    let Transfer { direction, file, memory, atomic, .. } = transfer;
    if file.is_empty() {
        return Ok(0);
    }
    let span = file.span(0..file.len());
    let sieves = *direction == Direction::Read
        && file.piece_count() > 1
        && (span.len() / file.piece_count() <= SHORT_HOLE)
        && file.ascends();
    let mut stage = match sieves || memory.as_contiguous().is_none() {
        true => Some(storage.take_buffer(span.len().max(file.len()).min(CHUNK))),
        false => None,
    };
    let _lock = if *atomic { Some(lock(channel, storage, span, *direction).await?) } else { None };
    let step = (file.len() / file.piece_count()).saturating_mul(CALLS).min(CHUNK);
    let mut done = 0;
    while done < file.len() {
        channel.pause(Duration::ZERO).await;
        let end = match sieves {
            true => file.bytes_below(file.span(done..done + 1).start + CHUNK),
            false => file.len().min(done + step),
        };
        done += match &mut stage {
            Some(stage) if sieves => sieve(storage, transfer, done..end, stage)?,
            stage => move_pieces(storage, transfer, done..end, stage.as_deref_mut())?,
        };
        if done < end {
            break;
        }
    }
    stage.into_iter().for_each(|stage| storage.return_buffer(stage));
    Ok(done)
}

/// Waits for a lock without blocking, so that the rank's messages go on.
async fn lock<'a>(
    channel: &Channel,
    storage: &'a Storage,
    span: Range<usize>,
    direction: Direction,
) -> Result<Lock<'a>> {
    let mut delay = Duration::from_micros(20);
    loop {
        if let Some(lock) = storage.try_lock(span.clone(), direction)? {
            return Ok(lock);
        }
        channel.pause(delay).await;
        delay = (2 * delay).min(Duration::from_millis(2));
    }
}

/// Reads a part of the stream with its holes.
fn sieve(storage: &Storage, it: &Transfer, part: Range<usize>, stage: &mut [u8]) -> Result<usize> {
    let span = it.file.span(part.clone());
    let read = storage.read(span.start, &mut stage[..span.len()])?;
    let part = part.start..it.file.bytes_below(span.start + read);
    let source = it.file.slice(part.clone()).moved(span.start, stage.as_mut_ptr());
    // SAFETY: the source lies within what was read, and a transfer's memory is valid.
    unsafe { it.memory.slice(part.clone()).copy_from(&source, part.len()) };
    Ok(part.len())
}

/// Moves a part of the stream, through `stage` unless the memory is one run.
fn move_pieces(
    storage: &Storage,
    transfer: &Transfer,
    part: Range<usize>,
    stage: Option<&mut [u8]>,
) -> Result<usize> {
    let Transfer { direction, file, memory, .. } = transfer;
    let is_staged = stage.is_some();
    let bytes = match stage {
        Some(stage) => stage[..part.len()].as_mut_ptr(),
        None => memory.as_contiguous().expect("it needs no stage").wrapping_add(part.start),
    };
    if is_staged && *direction == Direction::Write {
        // SAFETY: a transfer's memory is valid, and the stage has the room.
        unsafe { memory.pack(part.start, bytes, part.len()) };
    }
    let mut done = 0;
    for piece in file.pieces(part.clone()) {
        let next = bytes.wrapping_add(done);
        if *direction == Direction::Write {
            // SAFETY: the pieces add up to the part, which `bytes` holds.
            storage.write(piece.address, unsafe { slice::from_raw_parts(next, piece.len) })?;
            done += piece.len;
            continue;
        }
        // SAFETY: as above; and the memory of a read can be written.
        let read =
            storage.read(piece.address, unsafe { slice::from_raw_parts_mut(next, piece.len) })?;
        done += read;
        if read < piece.len {
            break;
        }
    }
    if is_staged && *direction == Direction::Read {
        // SAFETY: as for the packing.
        unsafe { memory.unpack(part.start, bytes, done) };
    }
    Ok(done)
}
