//! Memory that peers reach: ours to share, theirs that we map, and users' that is lent to us.

mod bell;
mod holds;
mod huge;
mod lent;
mod segment;

pub(crate) use bell::Bell;
pub use holds::{Hold, Memory};
pub(crate) use holds::{Holds, SharedBlock};
pub(crate) use huge::HugePages;
pub use lent::Consumer;
pub(crate) use lent::{AbortOnUnwind, Borrowed, Lent};
pub(crate) use segment::{Block, Segment};
pub use segment::{Mapping, MemoryHandle};
