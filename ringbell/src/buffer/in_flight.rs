//! Buffers that the library has raw pointers into.
//!
//! Moving a `Box` or a `&mut` tells the compiler that no other pointer to its items is in use. Moving
//! a `MaybeUninit` does not. So buffers go into one before their address is taken, and stay in it for
//! as long as that address is used.
#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, MaybeUninit};

use crate::{Failed, Result};

/// Buffers that an operation may be using. Dropping this leaks them.
pub(crate) struct InFlight<B>(MaybeUninit<B>);

impl<B> InFlight<B> {
    #[inline]
    pub(crate) fn new(buffers: B) -> InFlight<B> {
        InFlight(MaybeUninit::new(buffers))
    }

    /// Wraps `buffers` and passes them to `begin`. They are returned with its error, so if it fails,
    /// it must leave no operation using them.
    #[inline]
    pub(crate) fn begin<R>(
        buffers: B,
        begin: impl FnOnce(&mut B) -> Result<R>,
    ) -> Result<(R, InFlight<B>), Failed<B>> {
        let mut buffers = InFlight::new(buffers);
        // SAFETY: nothing has started yet.
        match begin(unsafe { buffers.get() }) {
            Ok(begun) => Ok((begun, buffers)),
            // SAFETY: `begin` has left no operation using them.
            Err(error) => Err(Failed { error, buffers: unsafe { buffers.take() } }),
        }
    }

    /// # Safety
    /// No operation is using the buffers.
    #[inline]
    pub(crate) unsafe fn get(&mut self) -> &mut B {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_mut() }
    }

    /// # Safety
    /// No operation is using the buffers.
    #[inline]
    pub(crate) unsafe fn take(self) -> B {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init() }
    }

    /// # Safety
    /// The result is not dropped while an operation uses memory that the buffers own.
    #[inline]
    pub(crate) unsafe fn into_owner(self) -> Owner<B> {
        Owner(self.0)
    }
}

/// As [`InFlight`], but dropping this drops the buffers.
pub(crate) struct Owner<B>(MaybeUninit<B>);

impl<B> Owner<B> {
    /// # Safety
    /// No operation is using the buffers.
    pub(crate) unsafe fn take(self) -> B {
        // SAFETY: they are initialised, and `drop` does not run.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<B> Drop for Owner<B> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: they are initialised, and the caller of `into_owner` has promised the rest.
        unsafe { self.0.assume_init_drop() }
    }
}
