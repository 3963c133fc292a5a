//! Memory that peers reach: ours to share, theirs that we map, and users' that is lent to us.

mod allocator;
mod buffer;
mod freed;
mod huge;
mod pinned;
mod racy;
mod registration;
mod runs;
mod segment;
mod shared;
mod valgrind;
mod wakeup;

pub use allocator::Memory;
pub use buffer::Consumer;
pub(crate) use buffer::{AbortOnUnwind, BufferRef, InFlightBuffer};
pub(crate) use freed::FreeLog;
pub(crate) use huge::HugePages;
pub use pinned::PinGuard;
pub(crate) use pinned::{PinnedSpans, SharedBlock};
pub use racy::{racy_copy, racy_copy_between};
pub(crate) use registration::{Pinned, Region, RegistrationCache, locked_memory_limit};
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use registration::{Registrar, Registration};
pub(crate) use runs::{Run, runs};
pub use segment::MemoryHandle;
pub(crate) use segment::{Block, Mapping, Segment};
pub use shared::SharedMemory;
pub use valgrind::mark_defined;
pub(crate) use wakeup::WakeUp;
