//! Files, in jobs with a thread for each rank.
#![allow(unsafe_code)]

mod costs;
mod faults;
#[allow(dead_code, unused_imports, reason = "the tests of collectives use the rest")]
#[path = "../../../collectives/tests/jobs/harness.rs"]
mod harness;
mod model;

use std::path::Path;

use harness::{Communicator, Datatype, Element, job, job_with};
use ringbell_io::Direction::{self, Read, Write};
use ringbell_io::{Access, Data, Error, ErrorKind, File, Hints, Mode, Position, Result, View};
use ringbell_typecache::RawBuffer;

static BYTE: Datatype = Datatype::of(Element::Byte);

fn create(world: &Communicator, path: &Path, hints: Hints) -> File {
    let mode = Mode { read: true, write: true, create: true, ..Mode::default() };
    File::open(world, path, mode, hints).unwrap()
}

fn tuned(aggregators: usize, buffer_bytes: usize) -> Hints {
    Hints { aggregators: Some(aggregators), buffer_bytes: Some(buffer_bytes), buffering: None }
}

/// Shows each rank `piece` bytes of every `stride`, behind those of the ranks before it.
fn interleave(file: &File, piece: usize, stride: usize) {
    let piece_type = Datatype::contiguous(piece, &BYTE).unwrap();
    let filetype = Datatype::resized(0, stride as isize, &piece_type).unwrap();
    let displacement = (file.communicator().rank() * piece) as u64;
    file.set_view(Ok(View { displacement, unit: 1, filetype })).unwrap();
}

fn data(buffer: RawBuffer) -> Result<Data> {
    Ok(Data { buffer, external: None, exact: false })
}

/// A collective access at the start of the view.
fn all(file: &File, direction: Direction, bytes: &mut [u8]) -> Result<usize> {
    let access = Access { direction, position: Position::At(0), collective: true };
    // SAFETY: the bytes are borrowed for the call.
    unsafe { file.run(access, data(RawBuffer::contiguous(bytes.as_mut_ptr(), bytes.len()))) }
}
