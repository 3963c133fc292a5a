//! Handles, and the slots that they name.
//!
//! A handle is never a pointer. It holds its kind, a serial number and an index, so one that is
//! stale, of another kind or made up is refused without being followed.

use std::fmt;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};

use super::{Argument, FIRST_ADDRESS, c_int};
use crate::errhandler::{FindRecipient, Subject};
use crate::error::{Error, Result};

/// What a handle stands for.
pub(crate) trait Kind: Sized + 'static {
    /// The handle's type in C.
    const NAME: &str;
    /// The error class of a bad handle.
    const CLASS: c_int;
    const NULL: Handle<Self>;
    /// For a kind that has error handlers.
    const RECIPIENT: Option<FindRecipient> = None;

    /// For a kind whose handles a function may be given, and not look at.
    #[inline(always)]
    fn check(_handle: Handle<Self>) -> Result {
        Ok(())
    }
}

#[repr(transparent)]
pub(crate) struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

impl<T: Kind> Argument for Handle<T> {
    #[inline(always)]
    fn check(self, _name: &'static str) -> Result {
        T::check(self)
    }

    #[inline(always)]
    fn subject(self) -> Option<Subject> {
        T::RECIPIENT.map(|find| (find, self.0))
    }
}

impl<T> Handle<T> {
    pub(crate) const fn from_bits(bits: usize) -> Self {
        Self(bits, PhantomData)
    }

    pub(crate) const fn bits(self) -> usize {
        self.0
    }

    /// Is it in the range that the ABI keeps for its constants?
    pub(crate) const fn is_predefined(self) -> bool {
        self.0 < FIRST_ADDRESS
    }

    pub(crate) const fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

impl<T: Kind> Handle<T> {
    /// The error for a handle that names nothing.
    #[cold]
    pub(crate) fn invalid(self) -> Box<Error> {
        let cause =
            if self == T::NULL { "is the null handle" } else { "was freed, or is not made yet" };
        let message = format!("the {} {self:?} {cause}; pass a valid handle", T::NAME);
        Error::new(T::CLASS, message)
    }
}

/// Values of type `V`, named by handles of kind `T`. Unlike a general slab, it is inlined, so
/// values are built in place, which is worth a few nanoseconds of each message.
pub(crate) struct Slots<T, V = T> {
    slots: Vec<Slot<T, V>>,
    /// The first of the chain of empty slots, which ends one past the last slot.
    vacant: usize,
    serial: usize,
}

struct Slot<T, V> {
    /// While it is empty, the index of the next empty slot.
    handle: Handle<T>,
    value: Option<V>,
}

impl<T: Kind, V> Slots<T, V> {
    pub(crate) const fn new() -> Self {
        Self { slots: Vec::new(), vacant: 0, serial: 0 }
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot { handle: Handle::from_bits(self.slots.len() + 1), value: None });
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, value: V) -> Handle<T> {
        // To be dropped in a panic, it would have to be built on the stack first.
        let value = ManuallyDrop::new(value);
        if self.vacant == self.slots.len() {
            self.grow();
        }
        self.serial = (self.serial + 1) & 0xF_FFFF;
        let handle = Handle::from_bits(T::NULL.0 << 52 | self.serial << 32 | self.vacant);
        let slot = &mut self.slots[self.vacant];
        self.vacant = mem::replace(&mut slot.handle, handle).0;
        // The slot was empty, so there is nothing to drop.
        mem::forget(slot.value.replace(ManuallyDrop::into_inner(value)));
        handle
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, handle: Handle<T>) -> Result<&mut V> {
        let slot = self.slots.get_mut(handle.index()).filter(|slot| slot.handle == handle);
        slot.and_then(|slot| slot.value.as_mut()).ok_or_else(|| handle.invalid())
    }

    #[inline(always)]
    pub(crate) fn find(&self, handle: Handle<T>) -> Option<&V> {
        self.slots.get(handle.index()).filter(|slot| slot.handle == handle)?.value.as_ref()
    }

    /// The handle of the value in a slot.
    pub(crate) fn handle_at(&self, index: usize) -> Option<Handle<T>> {
        self.slots.get(index).filter(|slot| slot.value.is_some()).map(|slot| slot.handle)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, handle: Handle<T>) -> Result<V> {
        (self.remove_if(handle, |_| true)).ok_or_else(|| handle.invalid())
    }

    /// None also if the handle names nothing.
    #[inline(always)]
    pub(crate) fn remove_if(
        &mut self,
        handle: Handle<T>,
        over: impl FnOnce(&mut V) -> bool,
    ) -> Option<V> {
        let slot = self.slots.get_mut(handle.index())?;
        if slot.handle != handle || !over(slot.value.as_mut()?) {
            return None;
        }
        slot.handle.0 = mem::replace(&mut self.vacant, handle.index());
        slot.value.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::MPI_ERR_COMM;
    use crate::comm::Comm;
    use crate::request::Request;

    #[test]
    fn a_freed_handle_does_not_name_its_slots_next_value() {
        let mut slots = Slots::<Comm, &str>::new();
        let stale = slots.insert("first");
        slots.remove(stale).unwrap();
        let fresh = slots.insert("second");
        assert_eq!(stale.index(), fresh.index());
        assert_eq!(slots.get(stale).unwrap_err().class, MPI_ERR_COMM);
        assert_eq!(*slots.get(fresh).unwrap(), "second");
    }

    #[test]
    fn a_handle_of_another_kind_is_refused() {
        let mut comms = Slots::<Comm, ()>::new();
        comms.insert(());
        let request = Slots::<Request, ()>::new().insert(());
        assert!(comms.get(Handle::from_bits(request.bits())).is_err());
    }
}
