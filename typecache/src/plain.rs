//! The Rust types that can be sent and received as they lie in memory.
#![allow(unsafe_code)]

use crate::{Datatype, ElementType, Primitive};

/// A type that can be sent and received as plain bytes, because every bit pattern is a valid value.
///
/// Numbers and arrays implement it. For a struct of such fields, use `#[derive(Datatype)]`. `bool`,
/// `char`, enums and references cannot implement it.
///
/// # Safety
///
/// Every bit pattern must be a valid value, and the type must have no interior mutability.
/// `datatype` must always return the same layout. That layout has the lower bound 0 and the extent
/// `size_of::<Self>()`, and covers each byte that is not padding exactly once. `DENSE` may be true
/// only if the layout covers all the bytes, in their order in memory.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent or received as plain bytes",
    note = "use numbers, arrays of them, or a struct with `#[derive(Clone, Copy, Datatype)]`"
)]
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// Whether the type has no padding.
    const DENSE: bool;

    /// The layout of one value, without its padding.
    fn datatype() -> Datatype;

    /// The element type of its datatype. Every message asks for that, so it must be cheap.
    #[doc(hidden)]
    #[inline]
    fn element_type() -> ElementType {
        Self::datatype().element_type()
    }
}

// SAFETY: the trait is sealed. Any bits are a value of its types, which lie as their elements do.
#[diagnostic::do_not_recommend]
unsafe impl<T: Primitive> Plain for T {
    const DENSE: bool = {
        assert!(T::ELEMENT.extent() == size_of::<T>());
        T::ELEMENT.size() == size_of::<T>()
    };

    #[inline]
    fn datatype() -> Datatype {
        Datatype::of(T::ELEMENT)
    }
}

// SAFETY: an array is its items, `size_of::<T>()` apart, with nothing between them.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    const DENSE: bool = T::DENSE || N == 0;

    fn datatype() -> Datatype {
        Datatype::contiguous(N, &T::datatype()).expect("an array that can be described")
    }

    #[inline]
    fn element_type() -> ElementType {
        T::element_type()
    }
}
