//! Objects that outlive their handles while calls and requests still use them.
//!
//! Uses are counted under a biased lock, not in an `Arc`: an atomic increment would drain the
//! store buffer, and so wait for the previous message to leave the core.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;

use ringbell_transport::BiasedLock;

use super::{Handle, Kind, Out, Slots};
use crate::error::{Result, fail};

pub(crate) trait Object: Kind + Send + Sync {
    const TABLE: &Table<Self>;

    /// The object behind one of the ABI's constants.
    fn predefined(handle: Handle<Self>) -> Result<&'static Self>;
}

pub(crate) struct Table<T>(BiasedLock<Slots<T, Entry<T>>>);

struct Entry<T> {
    /// A leaked box, so that it stays in place when the table grows.
    object: NonNull<T>,
    /// Copies of the handle that the program has yet to free.
    handles: usize,
    /// `handles`, and the [`Kept`] ones. The handle is valid while there is any.
    holders: usize,
    /// `holders`, and the `Ref`s.
    uses: usize,
}

// SAFETY: an entry owns its object, as a box would.
unsafe impl<T: Send> Send for Entry<T> {}

impl<T: Object> Table<T> {
    pub(crate) const fn new() -> Self {
        Self(BiasedLock::new(Slots::new()))
    }

    pub(crate) fn handle_at(&self, index: usize) -> Option<Handle<T>> {
        self.0.lock().handle_at(index)
    }

    /// Takes one more use of a live handle's object.
    fn acquire(&self, handle: Handle<T>) -> Result<Ref<T>> {
        let mut slots = self.0.lock();
        let entry = slots.get(handle)?;
        if entry.holders == 0 {
            return Err(handle.invalid());
        }
        entry.uses += 1;
        Ok(Ref { object: entry.object, handle })
    }

    /// Makes one more holder of a handle that is in use. `handles` is 1 if that is the program.
    fn hold(&self, handle: Handle<T>, handles: usize) {
        let mut slots = self.0.lock();
        let entry = slots.get(handle).expect("a use keeps its entry");
        entry.handles += handles;
        entry.holders += 1;
        entry.uses += 1;
    }

    /// Undoes [`Table::hold`].
    fn unhold(&self, handle: Handle<T>, handles: usize) -> Result {
        let mut slots = self.0.lock();
        let entry = slots.get(handle)?;
        entry.handles = entry.handles.checked_sub(handles).ok_or_else(|| handle.invalid())?;
        entry.holders -= 1;
        drop(slots);
        self.release(handle);
        Ok(())
    }

    #[inline(never)]
    fn release(&self, handle: Handle<T>) {
        let mut slots = self.0.lock();
        let entry = slots.get(handle).expect("a use keeps its entry");
        entry.uses -= 1;
        if entry.uses == 0 {
            let entry = slots.remove(handle).expect("it was just found");
            // The object may release others of this table.
            drop(slots);
            // SAFETY: it was leaked by `Handle::new`, and its last use has ended.
            drop(unsafe { Box::from_raw(entry.object.as_ptr()) });
        }
    }
}

impl<T: Object> Handle<T> {
    pub(crate) fn new(object: T) -> Self {
        T::TABLE.0.lock().insert(Entry {
            object: Box::leak(Box::new(object)).into(),
            handles: 1,
            holders: 1,
            uses: 1,
        })
    }

    #[inline(always)]
    pub(crate) fn get(self) -> Result<Ref<T>> {
        if !self.is_predefined() {
            return T::TABLE.acquire(self);
        }
        Ok(Ref { object: T::predefined(self)?.into(), handle: self })
    }

    /// As [`Handle::get`], but for a [`Suspended`] handle too.
    pub(crate) fn get_even_unfinished(self) -> Result<Ref<T>> {
        self.get().or_else(|error| match T::TABLE.0.lock().get(self) {
            Ok(entry) if entry.handles > 0 => {
                entry.uses += 1;
                Ok(Ref { object: entry.object, handle: self })
            }
            _ => Err(error),
        })
    }
}

impl<T: Object> Out<Handle<T>> {
    /// Gives up the program's handle, and leaves the null handle in its place.
    pub(crate) fn free(self) -> Result {
        let handle = self.get();
        if handle.is_predefined() {
            T::predefined(handle)?;
            let name = T::NAME;
            return fail!(T::CLASS, "this {name} is predefined; free only your own");
        }
        T::TABLE.unhold(handle, 1)?;
        self.set(T::NULL);
        Ok(())
    }
}

/// A use of an object.
pub(crate) struct Ref<T: Object> {
    object: NonNull<T>,
    handle: Handle<T>,
}

// SAFETY: objects are `Send` and `Sync`, and their counts are changed under the table's lock.
unsafe impl<T: Object> Send for Ref<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object> Sync for Ref<T> {}

impl<T: Object> Ref<T> {
    pub(crate) fn handle(&self) -> Handle<T> {
        self.handle
    }

    /// A handle for the program, which must free it once more.
    pub(crate) fn share(&self) -> Handle<T> {
        if !self.handle.is_predefined() {
            T::TABLE.hold(self.handle, 1);
        }
        self.handle
    }

    /// Would freeing the handle leave the program with no copy of it?
    pub(crate) fn has_one_handle(&self) -> bool {
        T::TABLE.0.lock().get(self.handle).is_ok_and(|entry| entry.handles == 1)
    }
}

impl<T: Object> Clone for Ref<T> {
    fn clone(&self) -> Self {
        if !self.handle.is_predefined() {
            T::TABLE.0.lock().get(self.handle).expect("a use keeps its entry").uses += 1;
        }
        Self { object: self.object, handle: self.handle }
    }
}

/// A new handle that is refused until its object is finished.
pub(crate) struct Suspended<T: Object>(Handle<T>);

impl<T: Object> Suspended<T> {
    pub(crate) fn new(handle: Handle<T>) -> Self {
        T::TABLE.0.lock().get(handle).expect("it is new").holders = 0;
        Self(handle)
    }

    /// What `finish` gives is dropped with no lock held.
    pub(crate) fn resume<U>(self, finish: impl FnOnce(&mut T) -> U) -> U {
        loop {
            let mut slots = T::TABLE.0.lock();
            let entry = slots.get(self.0).expect("it cannot be freed");
            if entry.uses == 1 {
                entry.holders = 1;
                // SAFETY: there is no `Ref`, and none can be made while the table is locked.
                return finish(unsafe { entry.object.as_mut() });
            }
            drop(slots);
            std::thread::yield_now();
        }
    }
}

/// A handle of our own, which stays valid after the program has freed its.
pub(crate) struct Kept<T: Object>(Handle<T>);

impl<T: Object> Kept<T> {
    pub(crate) fn new(object: &Ref<T>) -> Option<Self> {
        (!object.handle.is_predefined()).then(|| {
            T::TABLE.hold(object.handle, 0);
            Self(object.handle)
        })
    }
}

impl<T: Object> Drop for Kept<T> {
    fn drop(&mut self) {
        drop(T::TABLE.unhold(self.0, 0));
    }
}

impl<T: Object> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object is static, or kept by this use.
        unsafe { self.object.as_ref() }
    }
}

impl<T: Object> Drop for Ref<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.handle.is_predefined() {
            T::TABLE.release(self.handle);
        }
    }
}
