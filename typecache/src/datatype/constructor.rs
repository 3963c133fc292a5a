//! A constructor's arguments: the key of the cache, and what MPI calls envelope and contents.

use std::borrow::Cow;
use std::fmt;

use crate::Element;

/// How an array of several dimensions lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The last index varies fastest, as in C and Rust.
    C,
    /// The first index varies fastest.
    Fortran,
}

/// Lists are borrowed for a look-up, and owned once they are in the cache.
type Counts<'a> = Cow<'a, [usize]>;
type Offsets<'a> = Cow<'a, [isize]>;

/// A call of one of `Datatype`'s constructors, without its datatype arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each field is the argument of that name")]
pub enum Constructor<'a> {
    Predefined(Element),
    Dup,
    Contiguous { count: usize },
    Vector { count: usize, block: usize, stride: isize },
    Hvector { count: usize, block: usize, stride: isize },
    IndexedBlock { block: usize, displacements: Offsets<'a> },
    HindexedBlock { block: usize, displacements: Offsets<'a> },
    Indexed { blocks: Counts<'a>, displacements: Offsets<'a> },
    Hindexed { blocks: Counts<'a>, displacements: Offsets<'a> },
    Structure { blocks: Counts<'a>, displacements: Offsets<'a> },
    Subarray { sizes: Counts<'a>, subsizes: Counts<'a>, starts: Counts<'a>, order: Order },
    Resized { lower_bound: isize, extent: isize },
}

/// Rebuilds each variant from its numbers, as they are, and from owned copies of its lists.
macro_rules! with_owned_lists {
    ($value:expr, $($variant:ident { $($number:ident),* ; $($list:ident),* })*) => {
        match $value {
            Constructor::Predefined(element) => Constructor::Predefined(element),
            $(Constructor::$variant { $($number,)* $($list,)* } => Constructor::$variant {
                $($number,)*
                $($list: Cow::Owned($list.into_owned()),)*
            },)*
        }
    };
}

impl Constructor<'_> {
    pub(super) fn into_owned(self) -> Constructor<'static> {
        with_owned_lists! { self,
            Dup { ; }
            Contiguous { count; }
            Vector { count, block, stride; }
            Hvector { count, block, stride; }
            IndexedBlock { block; displacements }
            HindexedBlock { block; displacements }
            Indexed { ; blocks, displacements }
            Hindexed { ; blocks, displacements }
            Structure { ; blocks, displacements }
            Subarray { order; sizes, subsizes, starts }
            Resized { lower_bound, extent; }
        }
    }

    /// The bytes of its lists.
    pub(super) fn weight(&self) -> usize {
        use Constructor::*;
        let numbers = match self {
            IndexedBlock { displacements, .. } | HindexedBlock { displacements, .. } => {
                displacements.len()
            }
            Indexed { blocks, .. } | Hindexed { blocks, .. } | Structure { blocks, .. } => {
                2 * blocks.len()
            }
            Subarray { sizes, .. } => 3 * sizes.len(),
            _ => 0,
        };
        numbers * size_of::<usize>()
    }
}

/// Lists that may be long are only counted.
impl fmt::Display for Constructor<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Constructor::*;
        match self {
            Predefined(element) => write!(out, "{element}"),
            Dup => write!(out, "dup"),
            Contiguous { count } => write!(out, "contiguous({count})"),
            Vector { count, block, stride } => write!(out, "vector({count}, {block}, {stride})"),
            Hvector { count, block, stride } => write!(out, "hvector({count}, {block}, {stride})"),
            IndexedBlock { block, displacements } => {
                write!(out, "indexed_block({} blocks of {block})", displacements.len())
            }
            HindexedBlock { block, displacements } => {
                write!(out, "hindexed_block({} blocks of {block})", displacements.len())
            }
            Indexed { blocks, .. } => write!(out, "indexed({} blocks)", blocks.len()),
            Hindexed { blocks, .. } => write!(out, "hindexed({} blocks)", blocks.len()),
            Structure { blocks, .. } => write!(out, "structure({} blocks)", blocks.len()),
            Subarray { sizes, subsizes, starts, order } => {
                write!(out, "subarray({sizes:?}, {subsizes:?}, {starts:?}, {order:?})")
            }
            Resized { lower_bound, extent } => write!(out, "resized({lower_bound}, {extent})"),
        }
    }
}
