//! The keys of attributes, and their callbacks.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::transmute;
use std::sync::{Arc, Mutex};

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::{Result, call_back, fail};

macro_rules! callbacks {
    ($($name:ident),*) => {$(
        /// The address of the program's function for objects of kind `T`, or one of the constants.
        #[repr(transparent)]
        pub(crate) struct $name<T>(usize, PhantomData<T>);

        impl<T> $name<T> {
            pub(crate) const fn from_bits(bits: usize) -> Self {
                Self(bits, PhantomData)
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}
        impl<T> Argument for $name<T> {}
    )*};
}

callbacks!(CopyFunction, DeleteFunction);

constants! { c_int: MPI_KEYVAL_INVALID = 0 }
constants! { CopyFunction<Comm> as CopyFunction::from_bits:
    MPI_COMM_NULL_COPY_FN = 0,
    MPI_COMM_DUP_FN = 1,
    MPI_NULL_COPY_FN = 0,
    MPI_DUP_FN = 1,
}
constants! { DeleteFunction<Comm> as DeleteFunction::from_bits:
    MPI_COMM_NULL_DELETE_FN = 0,
    MPI_NULL_DELETE_FN = 0,
}
constants! { CopyFunction<Type> as CopyFunction::from_bits:
    MPI_TYPE_NULL_COPY_FN = 0,
    MPI_TYPE_DUP_FN = 1,
}
constants! { DeleteFunction<Type> as DeleteFunction::from_bits: MPI_TYPE_NULL_DELETE_FN = 0 }

/// Handles and the program's pointers pass as numbers.
type Copier = extern "C-unwind" fn(usize, c_int, usize, usize, &mut usize, &mut c_int) -> c_int;
type Deleter = extern "C-unwind" fn(usize, c_int, usize, usize) -> c_int;

/// A key lasts until the program has freed it and no attribute has it.
pub(super) struct Key {
    pub(super) number: c_int,
    copier: usize,
    deleter: usize,
    state: usize,
}

struct Entry {
    /// The type of the handles that the key serves.
    kind: &'static str,
    /// None once the program has freed it.
    key: Option<Arc<Key>>,
}

struct Keys {
    live: BTreeMap<c_int, Entry>,
    /// Numbers are never used again, so a stale one is refused.
    last: c_int,
}

static KEYS: Mutex<Keys> = Mutex::new(Keys { live: BTreeMap::new(), last: FIRST_ADDRESS as c_int });

fn unknown<T>(number: c_int, kind: &'static str) -> Result<T> {
    fail!(
        MPI_ERR_KEYVAL,
        "{number} is not a key that the program has made for an {kind}; pass a key that has not \
         been freed"
    )
}

impl Drop for Key {
    fn drop(&mut self) {
        KEYS.lock().unwrap().live.remove(&self.number);
    }
}

impl Key {
    pub(super) fn find(number: c_int, kind: &'static str) -> Result<Arc<Self>> {
        match KEYS.lock().unwrap().live.get(&number) {
            Some(Entry { kind: served, key: Some(key) }) if *served == kind => Ok(key.clone()),
            _ => unknown(number, kind),
        }
    }

    /// The value for a duplicate of the object, if it is to have one.
    pub(super) fn copy(&self, handle: usize, value: usize) -> Result<Option<usize>> {
        if self.copier < FIRST_ADDRESS {
            return Ok((self.copier == MPI_DUP_FN.0).then_some(value));
        }
        // SAFETY: the program gave this address as such a function.
        let copier = unsafe { transmute::<usize, Copier>(self.copier) };
        let (mut copy, mut flag) = (0, 0);
        call_back("function that copies an attribute", || {
            copier(handle, self.number, self.state, value, &mut copy, &mut flag)
        })?;
        Ok((flag != 0).then_some(copy))
    }

    pub(super) fn delete(&self, handle: usize, value: usize) -> Result {
        if self.deleter < FIRST_ADDRESS {
            return Ok(());
        }
        // SAFETY: the program gave this address as such a function.
        let deleter = unsafe { transmute::<usize, Deleter>(self.deleter) };
        call_back("function that deletes an attribute", || {
            deleter(handle, self.number, value, self.state)
        })
    }
}

pub(crate) fn create_key<T: Kind>(
    copier: CopyFunction<T>,
    deleter: DeleteFunction<T>,
    state: BufferMut,
) -> Result<c_int> {
    let mut keys = KEYS.lock().unwrap();
    let Some(number) = keys.last.checked_add(1) else {
        return fail!(MPI_ERR_KEYVAL, "all keys have been used; keep and reuse the ones you make");
    };
    let state = state.expose_provenance();
    keys.last = number;
    let key = Arc::new(Key { number, copier: copier.0, deleter: deleter.0, state });
    keys.live.insert(number, Entry { kind: T::NAME, key: Some(key) });
    Ok(number)
}

/// Freeing a key again does nothing while an attribute has it, since some programs free the key
/// in its delete callback, which runs once for each object.
pub(crate) fn free_key(number: Out<c_int>, kind: &'static str) -> Result {
    let key = match KEYS.lock().unwrap().live.get_mut(&number.get()) {
        Some(entry) if entry.kind == kind => entry.key.take(),
        _ => return unknown(number.get(), kind),
    };
    // Dropping it takes the lock.
    drop(key);
    number.give(MPI_KEYVAL_INVALID)
}
