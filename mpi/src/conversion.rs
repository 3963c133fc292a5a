//! Handles as `int`s, which is how Fortran keeps them.
//!
//! A handle that fits is its own number. Any other is numbered by its slot, after the constants.

use crate::abi::*;

pub(crate) fn to_int<T>(handle: Handle<T>) -> c_int {
    c_int::try_from(handle.bits()).unwrap_or_else(|_| narrow(FIRST_ADDRESS + handle.index()))
}

/// A number that names nothing gives a handle that names nothing.
pub(crate) fn from_int<T>(number: c_int, handle_at: fn(usize) -> Option<Handle<T>>) -> Handle<T> {
    let bits = number.cast_unsigned() as usize;
    bits.checked_sub(FIRST_ADDRESS).and_then(handle_at).unwrap_or(Handle::from_bits(bits))
}

/// Exports `toint` and `fromint` for a kind. `$handle_at` finds a handle by its slot, and an
/// [`Object`] needs none.
macro_rules! conversion_functions {
    ($kind:ty, $prefix:literal) => {
        conversion_functions!($kind, $prefix, |index| <$kind>::TABLE.handle_at(index));
    };
    ($kind:ty, $prefix:literal, $handle_at:expr) => {
        symbols!(concat!($prefix, "_toint"), (handle: Handle<$kind>) -> c_int {
            $crate::conversion::to_int(handle)
        });
        symbols!(concat!($prefix, "_fromint"), (number: c_int) -> Handle<$kind> {
            $crate::conversion::from_int(number, $handle_at)
        });
    };
}
