//! Handles as `int`s, which is how Fortran keeps them.
//!
//! A handle that fits is its own number. Any other is numbered by its slot, after the constants.

use crate::abi::*;

/// A kind whose handles can be found by their slots.
pub(crate) trait Numbered: Kind {
    fn handle_at(index: usize) -> Option<Handle<Self>>;
}

impl<T: Object> Numbered for T {
    fn handle_at(index: usize) -> Option<Handle<Self>> {
        T::table().handle_at(index)
    }
}

pub(crate) fn to_int<T>(handle: Handle<T>) -> c_int {
    c_int::try_from(handle.bits()).unwrap_or_else(|_| narrow(FIRST_ADDRESS + handle.index()))
}

/// A number that names nothing gives a handle that names nothing.
pub(crate) fn from_int<T: Numbered>(number: c_int) -> Handle<T> {
    let bits = number.cast_unsigned() as usize;
    bits.checked_sub(FIRST_ADDRESS).and_then(T::handle_at).unwrap_or(Handle::from_bits(bits))
}

/// Exports `toint` and `fromint` for a [`Numbered`] kind.
macro_rules! conversion_functions {
    ($kind:ty, $prefix:literal) => {
        symbols!(concat!($prefix, "_toint"), (handle: Handle<$kind>) -> c_int {
            $crate::conversion::to_int(handle)
        });
        symbols!(concat!($prefix, "_fromint"), (number: c_int) -> Handle<$kind> {
            $crate::conversion::from_int(number)
        });
    };
}
