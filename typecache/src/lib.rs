//! Cached datatype layouts, as scatter-gather lists and pack kernels.

mod element;

pub use element::Element;
