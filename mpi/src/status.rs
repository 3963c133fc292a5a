//! `MPI_Status`, and the counts that it reports.

use std::cell::Cell;

use ringbell_transport as transport;

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::{Error, Result, fail};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Status {
    source: c_int,
    tag: c_int,
    error: c_int,
    /// A `usize`, which C does not align.
    bytes: [u8; 8],
    cancelled: c_int,
    spare: [c_int; 2],
}

constants! { *mut Status as std::ptr::without_provenance_mut:
    MPI_STATUS_IGNORE = 0,
    MPI_STATUSES_IGNORE = 0,
}

constants! { c_int:
    MPI_F_STATUS_SIZE = 8,
    MPI_F_SOURCE = 0,
    MPI_F_TAG = 1,
    MPI_F_ERROR = 2,
}

impl Status {
    /// What sends, collectives and null requests report.
    pub(crate) const EMPTY: Self = Self {
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: MPI_SUCCESS,
        bytes: [0; 8],
        cancelled: 0,
        spare: [0; 2],
    };

    /// What a receive from `MPI_PROC_NULL` reports.
    pub(crate) const NO_PROC: Self = Self { source: MPI_PROC_NULL, ..Self::EMPTY };

    #[inline]
    pub(crate) fn of(comm: &Comm, status: &transport::Status) -> Self {
        if status.cancelled {
            return Self { cancelled: 1, ..Self::EMPTY };
        }
        Self {
            source: comm.rank_of(status.source).map_or(MPI_UNDEFINED, narrow),
            tag: status.tag,
            bytes: status.bytes.to_ne_bytes(),
            ..Self::EMPTY
        }
    }

    /// What an access to a file reports.
    pub(crate) fn of_bytes(bytes: usize) -> Self {
        Self { bytes: bytes.to_ne_bytes(), ..Self::EMPTY }
    }

    fn bytes(self) -> usize {
        usize::from_ne_bytes(self.bytes)
    }

    fn elements(self, datatype: Handle<Type>) -> Result<Option<usize>> {
        Ok(datatype.get()?.elements_in(self.bytes()))
    }
}

/// A status for a call to fill, unless the program ignores it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct StatusOut(ArrayMut<Status>);

impl Argument for StatusOut {}

impl StatusOut {
    #[inline(always)]
    pub(crate) fn one(&self) -> Report<'_> {
        self.at(0)
    }

    /// One of an array of statuses.
    #[inline(always)]
    pub(crate) fn at(&self, index: usize) -> Report<'_> {
        Report(self.0.optional(index + 1).last())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Report<'a>(Option<&'a Cell<Status>>);

impl Report<'_> {
    pub(crate) const IGNORED: Self = Self(None);

    /// Leaves the error field alone, as the standard asks.
    #[inline(always)]
    pub(crate) fn set(self, status: impl FnOnce() -> Status) {
        if let Some(cell) = self.0 {
            cell.update(|Status { error, .. }| Status { error, ..status() });
        }
    }

    /// For a null request, or an inactive one. This alone sets the error field too.
    pub(crate) fn set_inactive(self) {
        self.0.inspect(|cell| cell.set(Status::EMPTY));
    }

    #[inline(always)]
    pub(crate) fn set_error(self, error: c_int) {
        if let Some(cell) = self.0 {
            cell.update(|status| Status { error, ..status });
        }
    }

    /// Reports how a receive ended.
    #[inline(always)]
    pub(crate) fn received(
        self,
        comm: &Comm,
        outcome: transport::Result<transport::Status>,
    ) -> Result {
        match outcome {
            Ok(status) => {
                self.set(|| Status::of(comm, &status));
                Ok(())
            }
            Err(error) => Err(self.failed(comm, error)),
        }
    }

    #[cold]
    fn failed(self, comm: &Comm, error: transport::Error) -> Box<Error> {
        self.set(|| match error {
            transport::Error::Truncated { sender, tag, capacity, .. } => {
                Status::of(comm, &transport::Status::new(sender, tag, capacity))
            }
            _ => Status::EMPTY,
        });
        error.into()
    }
}

export_counted!(
    fn MPI_Get_count(status: In<Status>, datatype: Handle<Type>, count: Out<Count>) -> Result {
        let bytes = status.get().bytes();
        let size = datatype.get()?.size();
        count.give(match bytes.checked_rem(size) {
            None if bytes == 0 => 0,
            Some(0) => narrow(bytes / size),
            _ => undefined(),
        })
    }
);

export_thrice!(
    fn MPI_Get_elements(status: In<Status>, datatype: Handle<Type>, count: Out<Count>) -> Result {
        count.give(status.get().elements(datatype)?.map_or(undefined(), narrow))
    }

    fn MPI_Status_set_elements(
        status: Out<Status>,
        datatype: Handle<Type>,
        count: Count,
    ) -> Result {
        let count = count.count()?;
        let Some(bytes) = datatype.get()?.bytes_of_elements(count) else {
            return fail!(
                MPI_ERR_COUNT,
                "no message of this type has {count} elements; pass fewer"
            );
        };
        let bytes = bytes.to_ne_bytes();
        status.give(Status { bytes, ..status.get() })
    }
);

macro_rules! accessors {
    ($($field:ident: $get:ident, $set:ident;)*) => {$(
        export! {
            fn $get(status: In<Status>, value: Out<c_int>) -> Result {
                value.give(status.get().$field)
            }

            fn $set(status: Out<Status>, value: c_int) -> Result {
                status.give(Status { $field: value, ..status.get() })
            }
        }
    )*};
}

accessors! {
    source: MPI_Status_get_source, MPI_Status_set_source;
    tag: MPI_Status_get_tag, MPI_Status_set_tag;
    error: MPI_Status_get_error, MPI_Status_set_error;
    cancelled: MPI_Test_cancelled, MPI_Status_set_cancelled;
}
