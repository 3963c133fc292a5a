//! Memory that peers reach: ours to share, theirs that we map, and users' that is lent to us.

mod allocator;
mod bell;
mod freed;
mod holds;
mod huge;
mod lent;
mod racy;
mod runs;
mod segment;
mod shared;
mod valgrind;

pub use allocator::Memory;
pub(crate) use bell::Bell;
pub(crate) use freed::FreeLog;
pub use holds::Hold;
pub(crate) use holds::{Holds, SharedBlock};
pub(crate) use huge::HugePages;
pub use lent::Consumer;
pub(crate) use lent::{AbortOnUnwind, Borrowed, Lent};
pub use racy::{racy_copy, racy_copy_between};
pub(crate) use runs::{Run, runs};
pub use segment::MemoryHandle;
pub(crate) use segment::{Block, Mapping, Segment};
pub use shared::SharedMemory;
pub use valgrind::mark_defined;
