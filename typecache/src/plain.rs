//! The Rust types that can be sent and received as they lie in memory.
#![allow(unsafe_code)]

use crate::{Datatype, ElementType, Primitive};

/// A type that any bytes are a valid value of, so that it can be received.
///
/// Numbers and arrays have it. A struct of such fields gets it from `#[derive(Datatype)]`.
/// `bool`, `char`, enums and references cannot have it.
///
/// # Safety
///
/// Every bit pattern is a valid value, and the type has no interior mutability. `datatype`
/// always gives the same layout: lower bound 0, extent `size_of::<Self>()`, and each byte that is
/// not padding once. `DENSE` is true only if that layout is all the bytes in the order of memory.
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
