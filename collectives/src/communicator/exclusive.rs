//! Lets one thread at a time into a communicator's collectives, and gives any other an error.
//!
//! A mutex would do, but its locked instructions wait for the stores that a collective has just
//! made to shared cache lines. `Endpoint::with` needs none while one thread uses the endpoint.

#![allow(unsafe_code)]

use crate::{Error, Result};
use ringbell_transport::Endpoint;
use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, Ordering},
};

pub(super) struct Exclusive<T> {
    busy: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one guard reaches the value.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Exclusive { busy: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// `endpoint` is the communicator's, and so the same in every call.
    #[inline(always)]
    pub fn try_lock(&self, endpoint: &Endpoint) -> Result<Guard<'_, T>> {
        endpoint.with(|_| {
            if self.busy.load(Ordering::Acquire) {
                return Err(Error::Busy);
            }
            self.busy.store(true, Ordering::Relaxed);
            Ok(Guard(self))
        })
    }
}

pub(super) struct Guard<'a, T>(&'a Exclusive<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the one guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the one guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Release);
    }
}
