//! The parameters of exported functions.
//!
//! The pointers here come only from C callers. The standard binds those to pass memory that is
//! valid for the call, and arrays as long as the other arguments say. That promise is the reason
//! for every `unsafe` block below, so ask an array only for the length that the standard gives it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::Display;
use std::mem::MaybeUninit;

use super::*;
use crate::errhandler::Subject;
use crate::error::{Result, fail};

pub(crate) trait Argument: Copy {
    /// Runs before the function's body.
    #[inline(always)]
    fn check(self, _name: &'static str) -> Result {
        Ok(())
    }

    /// The object whose error handler gets a failure.
    #[inline(always)]
    fn subject(self) -> Option<Subject> {
        None
    }
}

/// `int`, `MPI_Count` or `MPI_Aint`.
pub(crate) trait Integer: Copy + Display {
    /// Is it what the `_c` functions count in?
    const LARGE: bool = size_of::<Self>() == size_of::<LargeCount>();

    fn signed(self) -> isize;

    /// A number of items.
    #[inline(always)]
    fn count(self) -> Result<usize> {
        self.unsigned(MPI_ERR_COUNT, "count")
    }

    fn dimensions(self) -> Result<usize> {
        self.unsigned(MPI_ERR_DIMS, "number of dimensions")
    }

    /// Raises `class` for a negative number.
    #[inline(always)]
    fn unsigned(self, class: c_int, noun: &'static str) -> Result<usize> {
        match usize::try_from(self.signed()) {
            Ok(number) => Ok(number),
            Err(_) => fail!(class, "the {noun} is {self}; pass 0 or more"),
        }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Argument for $type {}

        impl Integer for $type {
            fn signed(self) -> isize {
                self as isize
            }
        }
    )*};
}

integers!(c_int, LargeCount, Aint);

/// A size, rank or index for C: `MPI_UNDEFINED` if it does not fit, as the standard asks.
pub(crate) fn narrow<T: TryFrom<usize> + From<i16>>(number: usize) -> T {
    T::try_from(number).unwrap_or(undefined())
}

/// `MPI_UNDEFINED`, as any [`Integer`].
pub(crate) fn undefined<T: From<i16>>() -> T {
    (MPI_UNDEFINED as i16).into()
}

macro_rules! pointers {
    ($($(#[$doc:meta])* $name:ident($pointer:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq)]
        #[repr(transparent)]
        pub(crate) struct $name<T>($pointer);
    )*};
}

pointers! {
    /// `const T *`, never null in a function's body.
    In(*const T);
    /// `T *`, never null in a function's body.
    Out(*mut T);
    /// `T *`, which is null if the caller does not want the value.
    OptionalOut(*mut T);
    /// `const T[]`.
    Array(*const T);
    /// `T[]`.
    ArrayMut(*mut T);
}

/// `const void *`. Only its address is taken here.
pub(crate) type Buffer = *const c_void;
/// `void *`.
pub(crate) type BufferMut = *mut c_void;

/// `const char *`, which ends in a zero.
pub(crate) type Text = Array<c_char>;

/// A `void *` that is the address of the program's pointer.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct AddressOut(Out<BufferMut>);

impl AddressOut {
    pub(crate) fn set(self, address: BufferMut) {
        self.0.set(address);
    }
}

impl Argument for AddressOut {
    fn check(self, name: &'static str) -> Result {
        self.0.check(name)
    }
}

/// C's `...`, which is never read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Variadic(MaybeUninit<usize>);

impl Argument for Variadic {}
impl Argument for Buffer {}
impl<T> Argument for *mut T {}
impl<T: Copy> Argument for OptionalOut<T> {}
impl<T: Copy> Argument for Array<T> {}
impl<T: Copy> Argument for ArrayMut<T> {}

impl<T: Copy> Argument for In<T> {
    #[inline(always)]
    fn check(self, name: &'static str) -> Result {
        if self.0.is_null() {
            return fail!(MPI_ERR_ARG, "`{name}` is null; pass a variable's address");
        }
        Ok(())
    }
}

impl<T: Copy> Argument for Out<T> {
    #[inline(always)]
    fn check(self, name: &'static str) -> Result {
        In(self.0).check(name)
    }
}

impl<T: Copy> In<T> {
    pub(crate) fn get(self) -> T {
        // SAFETY: the caller's promise, and `check` has refused null.
        unsafe { self.0.read() }
    }
}

impl<T: Copy> Out<T> {
    /// For parameters that are also inputs.
    pub(crate) fn get(self) -> T {
        In(self.0).get()
    }

    pub(crate) fn set(self, value: T) {
        // SAFETY: the caller's promise, and `check` has refused null.
        unsafe { self.0.write(value) }
    }

    /// Stores the one result of a function, which has then succeeded.
    #[inline(always)]
    pub(crate) fn give(self, value: T) -> Result {
        self.set(value);
        Ok(())
    }

    pub(crate) fn cell(&self) -> &Cell<T> {
        // SAFETY: as in `set`; a `Cell<T>` is laid out as a `T`.
        unsafe { &*self.0.cast() }
    }
}

impl<T: Copy> OptionalOut<T> {
    pub(crate) fn wanted(self) -> Option<Out<T>> {
        (!self.0.is_null()).then_some(Out(self.0))
    }

    pub(crate) fn set(self, value: T) {
        self.wanted().inspect(|out| out.set(value));
    }
}

/// # Safety
/// Unless it is null or in the first page, `start` points to `len` items that last for `'a`.
unsafe fn items<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if start.addr() < FIRST_ADDRESS || len > isize::MAX as usize / size_of::<T>() {
        return fail!(MPI_ERR_ARG, "there is no array of {len} items at {start:p}; pass one");
    }
    // SAFETY: this function's contract.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

impl<T> Array<T> {
    pub(crate) fn address(&self) -> usize {
        self.0.addr()
    }

    pub(crate) fn slice(&self, len: usize) -> Result<&[T]> {
        // SAFETY: the caller's promise.
        unsafe { items(self.0, len) }
    }

    /// The first `len` items, each converted.
    pub(crate) fn map<U, C: FromIterator<U>>(
        &self,
        len: usize,
        convert: impl FnMut(T) -> Result<U>,
    ) -> Result<C>
    where
        T: Copy,
    {
        self.slice(len)?.iter().copied().map(convert).collect()
    }
}

impl<T> ArrayMut<T> {
    pub(crate) fn address(&self) -> usize {
        self.0.addr()
    }

    pub(crate) fn slice(&self, len: usize) -> Result<&[Cell<T>]> {
        // SAFETY: the caller's promise; a `Cell<T>` is laid out as a `T`.
        unsafe { items(self.0.cast_const().cast(), len) }
    }

    /// No items if the array is null, as `MPI_STATUS_IGNORE` is.
    #[inline(always)]
    pub(crate) fn optional(&self, len: usize) -> &[Cell<T>] {
        if self.0.is_null() {
            return &[];
        }
        self.slice(len).unwrap_or(&[])
    }

    /// Writes `values` from the start. The array must have room for them.
    pub(crate) fn fill(&self, values: impl ExactSizeIterator<Item = T>) -> Result {
        for (cell, value) in self.slice(values.len())?.iter().zip(values) {
            cell.set(value);
        }
        Ok(())
    }
}

impl<T> ArrayMut<T> {
    /// The items of a `void *`.
    pub(crate) fn at(buffer: BufferMut) -> Self {
        Self(buffer.cast())
    }
}

impl<T> Array<T> {
    /// The items of a `const void *`.
    pub(crate) fn at(buffer: Buffer) -> Self {
        Self(buffer.cast())
    }
}

impl Text {
    /// Without the terminator.
    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        if self.address() < FIRST_ADDRESS {
            return fail!(MPI_ERR_ARG, "a string is null; pass one");
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

impl ArrayMut<c_char> {
    /// Writes as much of `text` as fits in `capacity` with its terminator, and gives that length.
    pub(crate) fn fill_text(&self, text: impl AsRef<[u8]>, capacity: c_int) -> Result<c_int> {
        let text = text.as_ref();
        let text = &text[..text.len().min(capacity as usize - 1)];
        self.fill([text, &[0]].concat().into_iter().map(|byte| byte as c_char))?;
        Ok(narrow(text.len()))
    }

    /// Writes as much of `text` as fits in `room`, and sets that to the room that all of it needs.
    pub(crate) fn offer_text(&self, text: impl AsRef<[u8]>, room: &Cell<c_int>) -> Result {
        if room.get().unsigned(MPI_ERR_ARG, "buffer's length")? > 0 {
            self.fill_text(&text, room.get())?;
        }
        room.set(narrow(text.as_ref().len() + 1));
        Ok(())
    }
}
