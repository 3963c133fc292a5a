//! Reads and writes of files.
//!
//! The standard binds the program to leave an access's buffer to us until it is complete. That
//! promise is the reason for the `unsafe` blocks here.
#![allow(unsafe_code)]

use std::sync::Arc;

use ringbell_io::Position::{self, Individual, Shared};
use ringbell_io::{Access, Data, Direction, ErrorKind, Outcome};
use ringbell_transport as transport;

use super::{File, Offset, Open, recipient};
use crate::abi::*;
use crate::datatype::{Type, external};
use crate::errhandler::Recipient;
use crate::error::{Result, fail};
use crate::request::{Epilogue, Extra, Request, RequestOut, Role};
use crate::status::{Report, Status, StatusOut};

/// A split collective between its two calls.
pub(super) struct Split(Direction, transport::Request, Outcome);

/// A started access, and the handler of its file.
struct Started(Outcome, Recipient);

impl Epilogue for Started {
    fn run(&self, report: Report, _: bool) -> Result {
        report_bytes(report, self.0.get().map_err(Into::into)).map_err(|it| it.sent_to(self.1))
    }
}

fn report_bytes(report: Report, moved: Result<usize>) -> Result {
    report.set(|| Status::of_bytes(*moved.as_ref().unwrap_or(&0)));
    moved.map(drop)
}

/// The arguments that all reads and writes have.
struct Call {
    fh: Handle<File>,
    access: Access,
    address: Buffer,
    count: isize,
    datatype: Handle<Type>,
}

impl Call {
    fn data(&self, open: &Open) -> Result<Data> {
        let count = self.count.count()?;
        let buffer = self.datatype.buffer(self.address, count)?;
        let external = match open.view.lock().unwrap().is_external() {
            true => Some((external::sequence(&self.datatype.of_items(count)?), count)),
            false => None,
        };
        Ok(Data { buffer, external, exact: false })
    }

    fn run(self, status: StatusOut) -> Result {
        let moved = self.fh.with(|open| {
            // SAFETY: the program's promise.
            open.pass(self.data(open), |data| unsafe { open.file.run(self.access, data) })
        });
        report_bytes(status.one(), moved)
    }

    fn start_on(&self, open: &Open, data: Result<Data>) -> Result<(transport::Request, Outcome)> {
        // SAFETY: the program's promise.
        open.pass(data, |data| unsafe { open.file.start(self.access, data) })
    }

    fn start(self, request: RequestOut) -> Result {
        self.fh.with(|open| {
            let (active, outcome) = self.start_on(open, self.data(open))?;
            let extra = Extra::Epilogue(Arc::new(Started(outcome, recipient(self.fh))));
            // As with a send, cancelling it has no effect.
            request.give(Request::register(
                open.comm.clone(),
                Role::Send,
                Some(active),
                Some(extra),
            ))
        })
    }

    fn begin(self) -> Result {
        self.fh.with(|open| {
            let mut split = open.split.lock().unwrap();
            let data = match *split {
                Some(_) => fail!(MPI_ERR_IO, "a split collective is under way; end it first"),
                None => self.data(open),
            };
            let (request, outcome) = self.start_on(open, data)?;
            *split = Some(Split(self.access.direction, request, outcome));
            Ok(())
        })
    }
}

impl Open {
    /// Waits for the split collective, if one has begun.
    pub(super) fn end_split(&self) -> Option<Result<usize>> {
        let Split(_, request, outcome) = self.split.lock().unwrap().take()?;
        let waited = self.file.communicator().endpoint().wait(request);
        Some(waited.map_err(Into::into).and_then(|_| Ok(outcome.get()?)))
    }
}

fn end(fh: Handle<File>, direction: Direction, status: StatusOut) -> Result {
    fh.with(|open| {
        let has_begun = open.split.lock().unwrap().as_ref().is_some_and(|it| it.0 == direction);
        match has_begun.then(|| open.end_split()).flatten() {
            Some(moved) => report_bytes(status.one(), moved),
            None => {
                let cause = "no such split collective is under way; call its ..._begin first";
                Ok(open.file.refuse(ErrorKind::Io, cause)?)
            }
        }
    })
}

fn at(offset: Offset) -> Position {
    Position::At(offset.0 as u64)
}

const INDEPENDENT: bool = false;
const COLLECTIVE: bool = true;

/// Exports a read and a write for each line. A line has the parameter before the buffer, if any; the
/// position; who takes part; and the method of [`Call`], with the parameter that it takes.
macro_rules! accesses {
    ($($read:ident, $write:ident $first:tt: $position:expr, $collective:expr, $form:ident $last:tt;)*) => {$(
        accesses!(@ $read, Read, BufferMut, $first, $position, $collective, $form $last);
        accesses!(@ $write, Write, Buffer, $first, $position, $collective, $form $last);
    )*};
    (
        @ $name:ident, $direction:ident, $buffer:ty, ($($offset:ident)?), $position:expr, $collective:expr,
        $form:ident($($last:ident: $type:ty)?)
    ) => {
        export_counted!(
            fn $name(
                fh: Handle<File>, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Handle<Type>
                $(, $last: $type)?
            ) -> Result {
                let direction = Direction::$direction;
                let access = Access { direction, position: $position, collective: $collective };
                Call { fh, access, address: buf, count: count.signed(), datatype }.$form($($last)?)
            }
        );
    };
}

accesses! {
    MPI_File_read, MPI_File_write (): Individual, INDEPENDENT, run(status: StatusOut);
    MPI_File_read_all, MPI_File_write_all (): Individual, COLLECTIVE, run(status: StatusOut);
    MPI_File_read_at, MPI_File_write_at (offset): at(offset), INDEPENDENT, run(status: StatusOut);
    MPI_File_read_at_all, MPI_File_write_at_all (offset): at(offset), COLLECTIVE, run(status: StatusOut);
    MPI_File_read_shared, MPI_File_write_shared (): Shared, INDEPENDENT, run(status: StatusOut);
    MPI_File_read_ordered, MPI_File_write_ordered (): Shared, COLLECTIVE, run(status: StatusOut);
    MPI_File_iread, MPI_File_iwrite (): Individual, INDEPENDENT, start(request: RequestOut);
    MPI_File_iread_all, MPI_File_iwrite_all (): Individual, COLLECTIVE, start(request: RequestOut);
    MPI_File_iread_at, MPI_File_iwrite_at (offset): at(offset), INDEPENDENT, start(request: RequestOut);
    MPI_File_iread_at_all, MPI_File_iwrite_at_all (offset): at(offset), COLLECTIVE, start(request: RequestOut);
    MPI_File_iread_shared, MPI_File_iwrite_shared (): Shared, INDEPENDENT, start(request: RequestOut);
    MPI_File_read_all_begin, MPI_File_write_all_begin (): Individual, COLLECTIVE, begin();
    MPI_File_read_at_all_begin, MPI_File_write_at_all_begin (offset): at(offset), COLLECTIVE, begin();
    MPI_File_read_ordered_begin, MPI_File_write_ordered_begin (): Shared, COLLECTIVE, begin();
}

/// Exports the second calls of split collectives, which have no use for their buffers.
macro_rules! ends {
    ($direction:ident, $buffer:ty: $($name:ident),*) => {
        export! {$(
            fn $name(fh: Handle<File>, _buf: $buffer, status: StatusOut) -> Result {
                end(fh, Direction::$direction, status)
            }
        )*}
    };
}

ends!(Read, BufferMut: MPI_File_read_all_end, MPI_File_read_at_all_end, MPI_File_read_ordered_end);
ends!(Write, Buffer: MPI_File_write_all_end, MPI_File_write_at_all_end, MPI_File_write_ordered_end);
