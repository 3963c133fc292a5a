//! Describes where the data of a message lies in memory, and packs and unpacks that data.
//!
//! ```
//! use ringbell_typecache::{Datatype, Plain};
//!
//! // The first column of a matrix with three rows of four.
//! let column = Datatype::vector(3, 1, 4, &u8::datatype())?;
//! let mut matrix: Vec<u8> = (0..12).collect();
//! let packed = column.pack(&matrix, 1)?;
//! assert_eq!(packed, [0, 4, 8]);
//!
//! column.unpack(&packed, &mut matrix[3..], 1)?;
//! assert_eq!(matrix, [0, 1, 2, 0, 4, 5, 6, 4, 8, 9, 10, 8]);
//! # Ok::<(), ringbell_typecache::Error>(())
//! ```
//!
//! Every [`struct@Datatype`] is reduced to a canonical plan and kept in the [`cache`].
//! This crate does no I/O; `ringbell` sends and receives with it.
//!
//! The default feature `reductions` adds the reduction operations, 16-bit floats and complex numbers.

mod buffer;
pub mod cache;
mod copy;
mod datatype;
mod element;
mod error;
mod external32;
mod plain;
mod primitive;
#[cfg(feature = "reductions")]
mod reduce;
mod shape;

pub use datatype::{Datatype, Order};
pub use element::Element;
pub use error::Error;
pub use plain::Plain;
pub use primitive::{Located, Primitive};
pub use ringbell_derive::Datatype;
#[cfg(feature = "reductions")]
pub use {
    half::{bf16, f16},
    num_complex::Complex,
    reduce::{Kernel, Op, Reduction, Scalar, UndefinedOp, op},
};

#[doc(hidden)]
pub use {
    buffer::RawBuffer,
    datatype::{BlockCyclic, Constructor, ElementType},
    external32::External32,
    shape::{Piece, Pieces},
};
