//! Reads and writes: their checks, their place in the file, and their blocking and started forms.
#![allow(unsafe_code)]

use std::path::Path;

use ringbell_transport::Request;
use ringbell_typecache::{External32, RawBuffer};

use crate::channel::{Channel, raw};
use crate::driver::{Driver, Outcome};
use crate::{Error, ErrorKind, File, Result, View, collective, independent, lock};

/// Whether an access reads the file or writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// After this many of the view's units.
    At(u64),
    /// At this rank's own file pointer.
    Individual,
    /// At the shared file pointer. In a collective access the ranks follow one another in order.
    Shared,
}

/// The kind of a read or a write.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Which way the data goes.
    pub direction: Direction,
    /// Where it starts.
    pub position: Position,
    /// Whether all ranks of the file take part.
    pub collective: bool,
}

/// The memory of an access.
pub struct Data {
    /// Where its bytes lie.
    pub buffer: RawBuffer,
    /// The numbers of one item and how many items there are, if the file is in `external32`.
    pub external: Option<(External32, usize)>,
    /// Whether a read that meets the end of the file is an error.
    pub exact: bool,
}

/// Bytes of the file, with offsets as addresses, and as many of memory.
pub(crate) struct Transfer {
    pub direction: Direction,
    pub file: RawBuffer,
    /// Valid while the transfer exists, as the caller of the access has promised.
    pub memory: RawBuffer,
    pub atomic: bool,
    /// The fewest bytes with which it succeeds.
    required: usize,
}

impl Transfer {
    /// Refuses a read that has ended too early.
    pub fn check(&self, moved: usize, path: &Path) -> Result<usize> {
        if moved >= self.required {
            return Ok(moved);
        }
        let cause = format!("it ends after {moved} of the {} bytes to be read", self.required);
        Err(Error::new(ErrorKind::EndOfFile, path, format!("{cause}; check its size and the view")))
    }
}

/// A started access of up to this length is done at once, since a thread would gain nothing.
const SHORT: usize = 64 << 10;

impl Data {
    fn bytes_in_file(&self) -> usize {
        let converted = |(item, count): &(External32, usize)| item.size().saturating_mul(*count);
        self.external.as_ref().map_or(self.buffer.len(), converted)
    }
}

impl File {
    /// Reads or writes, and returns how many bytes of the buffer have moved. A rank whose arguments
    /// are bad passes its error as `data`, so that a collective access fails on all.
    ///
    /// # Safety
    /// The buffer can be read, or for a read written, and is not otherwise used during the call. With
    /// `external`, it holds those items.
    pub unsafe fn run(&self, access: Access, data: Result<Data>) -> Result<usize> {
        let placed = self.place(access, data);
        let requested = placed.as_ref().map_or(0, |(data, _)| data.buffer.len());
        let in_file = placed.as_ref().map_or(0, |(_, file)| file.len());
        // SAFETY: the caller's promise.
        let moved = unsafe { self.driver(access, placed) }.run(self.communicator.endpoint())?;
        if moved.buffer < requested && access.position == Position::Individual {
            let mut state = lock(&self.state);
            let unread = (in_file - moved.file).div_ceil(state.view.unit.max(1));
            state.position = state.position.saturating_sub(unread as u64);
        }
        Ok(moved.buffer)
    }

    /// Starts what [`File::run`] does. Only a collective access at the shared pointer waits for other
    /// ranks here. The request never fails: once it is done, the outcome has the result.
    ///
    /// # Safety
    /// As for [`File::run`], until the request is done.
    #[doc(hidden)]
    pub unsafe fn start(&self, access: Access, data: Result<Data>) -> Result<(Request, Outcome)> {
        let endpoint = self.communicator.endpoint();
        let placed = self.place(access, data);
        let refusal = placed.as_ref().err().cloned();
        let is_short = placed.as_ref().map_or(true, |(_, file)| file.len() <= SHORT);
        // SAFETY: the caller's promise. After a refusal there is no buffer.
        let driver = unsafe { self.driver(access, placed) };
        let outcome = Outcome::new(self.unreported.clone(), refusal.is_some());
        let request = if is_short && !access.collective && !self.is_atomic() {
            outcome.set(driver.run(endpoint));
            Request::DONE
        } else {
            driver.spawn(endpoint, outcome.clone(), self.started.clone())
        };
        let Some(refusal) = refusal else { return Ok((request, outcome)) };
        // The other ranks of a collective access learn of the refusal from the task.
        endpoint.detach(request, None);
        Err(refusal)
    }

    /// The view's units that an access moves.
    fn units(&self, access: Access, data: &Data) -> Result<u64> {
        match access.direction {
            Direction::Write => self.check_writable()?,
            Direction::Read if self.mode.read => {}
            Direction::Read => {
                self.refuse(ErrorKind::Access, "it is write-only; open it to read")?
            }
        }
        if access.position != Position::Shared {
            self.check_not_sequential()?;
        }
        let (bytes, View { unit, filetype, .. }) = (data.bytes_in_file(), self.view());
        if bytes > 0 && filetype.size() == 0 && access.direction == Direction::Write {
            return self.refuse(ErrorKind::Type, "this rank's view is empty; write 0 items");
        }
        if !bytes.is_multiple_of(unit) {
            let cause = format!("{bytes} bytes are no multiple of the elementary type's {unit}");
            return self.refuse(ErrorKind::Type, format!("{cause}; access whole items"));
        }
        Ok(bytes.checked_div(unit).unwrap_or(0) as u64)
    }

    /// Finds an access's bytes in the file, and moves the file pointer past them.
    fn place(&self, access: Access, data: Result<Data>) -> Result<(Data, RawBuffer)> {
        let units = data.as_ref().map_err(Clone::clone).and_then(|data| self.units(access, data));
        let given = match access.position {
            Position::At(position) => Some(position),
            Position::Individual => None,
            Position::Shared if access.collective => Some(self.advance_in_order(units.clone())?),
            Position::Shared => Some(lock(&self.shared).fetch_add(units.clone()?)?),
        };
        let (units, data, mut state) = (units?, data?, lock(&self.state));
        let position = given.unwrap_or(state.position);
        // A view with no data is at its end from the start.
        let bytes = if state.view.filetype.size() == 0 { 0 } else { data.bytes_in_file() };
        let file = state.view.locate(position, bytes).filter(|_| i64::try_from(position).is_ok());
        let Some(file) = file else { return self.out_of_range() };
        if access.direction == Direction::Write && state.view.overlaps(position, &file) {
            let cause = "the copies of this rank's file type overlap; give it a larger extent";
            return self.refuse(ErrorKind::Type, cause);
        }
        if given.is_none() && bytes > 0 {
            state.position += units;
        }
        Ok((data, file))
    }

    /// # Safety
    /// As for [`File::run`], for as long as the result lives.
    unsafe fn driver(&self, access: Access, placed: Result<(Data, RawBuffer)>) -> Driver {
        let Access { direction, collective, .. } = access;
        let mut state = lock(&self.state);
        let channel = Channel::new(&self.communicator, state.sequence);
        state.sequence = state.sequence.wrapping_add(collective.into());
        let (storage, tuning, atomic) = (self.storage.clone(), state.tuning.clone(), state.atomic);
        drop(state);

        let (mut converted, mut conversion) = (Vec::new(), None);
        let transfer = placed.map(|(data, file)| {
            let required = if data.exact { data.bytes_in_file() } else { 0 };
            let Data { buffer, external, .. } = data;
            let Some((item, _)) = external.filter(|_| !file.is_empty()) else {
                let memory = buffer.slice(0..file.len());
                return Transfer { direction, file, memory, atomic, required };
            };
            converted = vec![0; file.len()];
            if direction == Direction::Write {
                // SAFETY: the caller's promise; and the file has as many bytes as the items convert to.
                unsafe { item.pack(&buffer, converted.as_mut_ptr()) };
            }
            conversion = Some((item, buffer));
            Transfer { direction, file, memory: raw(&mut converted), atomic, required }
        });
        Driver::new(channel.clone(), async move {
            let file = match collective {
                true => collective::run(&channel, &storage, &tuning, direction, transfer).await?,
                false => {
                    let transfer = transfer?;
                    let moved = independent::run(&channel, &storage, &transfer).await?;
                    transfer.check(moved, &storage.path)?
                }
            };
            let buffer = match (conversion, direction) {
                (None, _) => file,
                (Some((_, buffer)), Direction::Write) => buffer.len(),
                // SAFETY: the caller's promise.
                (Some((item, buffer)), _) => unsafe { item.unpack(&converted[..file], &buffer) },
            };
            Ok(Moved { file, buffer })
        })
    }
}

/// The bytes that an access has moved. The two counts differ only in `external32`.
#[derive(Clone, Copy)]
pub(crate) struct Moved {
    pub file: usize,
    pub buffer: usize,
}
