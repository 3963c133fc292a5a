//! The boundary with C: how functions, constants, pointers and handles are declared.

#[macro_use]
mod export;

mod argument;
mod constants;
mod exception;
mod handle;
#[cfg(test)]
pub(crate) mod header;
mod shared;

pub(crate) use argument::{
    AddressOut, Argument, Array, ArrayMut, Buffer, BufferMut, In, Integer, OptionalOut, Out, Text,
    Variadic, narrow, undefined,
};
pub(crate) use constants::*;
pub(crate) use exception::{Exception, abort_on_panic, catch};
pub(crate) use export::Outcome;
pub(crate) use handle::{Handle, Kind, Slots};
pub(crate) use shared::{Kept, Object, Ref, Suspended, Table};
pub(crate) use std::ffi::{c_char, c_int, c_void};

/// `MPI_Aint`.
pub(crate) type Aint = isize;
/// `MPI_Count`.
pub(crate) type LargeCount = i64;
