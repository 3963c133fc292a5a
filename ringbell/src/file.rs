//! A file that the ranks of a communicator read and write together.
#![allow(unsafe_code)]

use std::fmt;
use std::path::Path;

use ringbell_io::Direction::{self, Read, Write};
use ringbell_io::Position::{self, At, Shared};
use ringbell_io::{self as io, Access, Data, Hints, Mode};
use ringbell_typecache::RawBuffer;

use crate::{Communicator, Datatype, Plain, Result, Source, Target};

/// A file that all ranks of a communicator have open. Each rank sees the file through its own
/// [view](Self::set_view), and offsets count the bytes of that view.
///
/// A collective call that fails on one rank fails on all. The manual's page on files has the rules.
#[must_use = "end a file with `close`, which reports the errors of delayed writes"]
pub struct File(io::File);

/// These are collective: every rank names the same file.
impl Communicator {
    /// Opens a file to read it.
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<File> {
        File::open(self, path.as_ref(), Mode { read: true, ..Mode::default() })
    }

    /// Opens a file to read and write it. It keeps its data, and is created if it is missing.
    pub fn update_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let mode = Mode { read: true, write: true, create: true, ..Mode::default() };
        File::open(self, path.as_ref(), mode)
    }

    /// As [`update_file`](Self::update_file), but empties a file that exists.
    pub fn create_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let file = self.update_file(path)?;
        file.set_size(0).map(|()| file)
    }
}

const INDEPENDENT: bool = false;
const COLLECTIVE: bool = true;

/// Exports a read and a write for each line.
macro_rules! accesses {
    ($(
        $(#[$read_doc:meta])* $read:ident, $(#[$write_doc:meta])* $write:ident
        ($($offset:ident)?): $position:expr, $collective:expr;
    )*) => {$(
        $(#[$read_doc])*
        pub fn $read<T: Plain>(
            &self,
            $($offset: u64,)?
            buffer: &mut (impl Target<T> + ?Sized),
        ) -> Result<()> {
            // SAFETY: the buffer is borrowed for the call, and any bytes make a `T`.
            unsafe { self.access(Read, $position, $collective, buffer.raw_mut()) }
        }

        $(#[$write_doc])*
        pub fn $write<T: Plain>(
            &self,
            $($offset: u64,)?
            data: &(impl Source<T> + ?Sized),
        ) -> Result<()> {
            // SAFETY: the data is borrowed for the call.
            unsafe { self.access(Write, $position, $collective, data.raw()) }
        }
    )*};
}

impl File {
    fn open(communicator: &Communicator, path: &Path, mode: Mode) -> Result<File> {
        Ok(File(io::File::open(communicator.inner(), path, mode, Hints::default())?))
    }

    /// Makes this rank see only the bytes that `layout` selects. Copies of the layout repeat one
    /// extent apart, starting at byte `start` of the file. The layout's displacements must
    /// increase. The shared file pointer returns to 0. Collective.
    pub fn set_view(&mut self, start: u64, layout: &Datatype) -> Result<()> {
        let view = io::View { displacement: start, unit: 1, filetype: layout.clone() };
        Ok(self.0.set_view(Ok(view))?)
    }

    accesses! {
        /// Fills the buffer from `offset` on, or fails with [`EndOfFile`](crate::ErrorKind::EndOfFile).
        read_at,
        /// Writes all of the data from `offset` on, with a system call for each piece of the view.
        write_at (offset): At(offset), INDEPENDENT;

        /// As [`read_at`](Self::read_at), but collective, so small pieces are read as large ones.
        read_at_all,
        /// As [`write_at`](Self::write_at), but collective, so small pieces are written as large ones.
        write_at_all (offset): At(offset), COLLECTIVE;

        /// Reads at the shared file pointer, and advances it. No other rank gets the same bytes.
        read_shared,
        /// Writes at the shared file pointer, and advances it. Ranks' records never overlap.
        write_shared (): Shared, INDEPENDENT;

        /// As [`read_shared`](Self::read_shared) on each rank in turn. Collective.
        read_ordered,
        /// As [`write_shared`](Self::write_shared) on each rank in turn. Collective.
        write_ordered (): Shared, COLLECTIVE;
    }

    /// # Safety
    /// The buffer can be read, and for a read written, during the call.
    unsafe fn access(
        &self,
        direction: Direction,
        position: Position,
        collective: bool,
        buffer: Result<RawBuffer>,
    ) -> Result<()> {
        let data = match &buffer {
            Ok(buffer) => Ok(Data { buffer: buffer.clone(), external: None, exact: true }),
            Err(error) => self.0.refuse(io::ErrorKind::Argument, error),
        };
        // SAFETY: the caller's promise.
        let moved = unsafe { self.0.run(Access { direction, position, collective }, data) };
        buffer?;
        Ok(moved.map(drop)?)
    }

    /// The length of the whole file in bytes, whatever the view.
    pub fn size(&self) -> Result<u64> {
        Ok(self.0.size()?)
    }

    /// Truncates the file to `bytes`, or extends it with zeros. Collective.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        Ok(self.0.set_size(bytes)?)
    }

    /// Switches atomic mode on or off. In that mode, accesses that overlap take effect one after
    /// the other. Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        Ok(self.0.set_atomic(atomic)?)
    }

    /// Sets how many ranks gather the pieces of collective accesses, and how many bytes each of
    /// them buffers. A value of 0 leaves that setting unchanged. Only rank 0's values are used.
    /// Collective.
    pub fn set_aggregators(&self, ranks: usize, buffer_bytes: usize) -> Result<()> {
        let (aggregators, buffer_bytes) = (Some(ranks), Some(buffer_bytes));
        Ok(self.0.set_hints(Hints { aggregators, buffer_bytes, buffering: None })?)
    }

    /// Returns once the writes of all ranks have reached the storage device. Collective.
    pub fn sync(&self) -> Result<()> {
        Ok(self.0.sync()?)
    }

    /// Closes the file, and returns once all ranks have handed their writes to the file system.
    /// Collective.
    pub fn close(self) -> Result<()> {
        Ok(self.0.close()?)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("path", &self.0.path()).finish_non_exhaustive()
    }
}
