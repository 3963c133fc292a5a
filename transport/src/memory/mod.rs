//! Users' buffers, shared segments, and the registration cache.

mod allocator;
mod barrier;
mod buffer;
mod cache;
mod exposed;
mod freed;
mod mapping;
mod monitor;
mod pinned;
mod registration;
mod runs;
mod segment;
mod shared;
mod wakeup;

pub use allocator::Memory;
pub(crate) use barrier::from_device_barrier;
pub(crate) use buffer::{AbortOnUnwind, BufferRef, InFlightBuffer};
pub use buffer::{Consumer, mark_defined, racy_copy, racy_copy_between};
pub(crate) use cache::RegistrationCache;
pub(crate) use exposed::ExposedMemory;
pub(crate) use freed::FreeLog;
pub(crate) use mapping::Mapping;
pub(crate) use monitor::can_watch;
pub use pinned::PinGuard;
pub(crate) use pinned::{PinnedSpans, SharedBlock};
pub use registration::RemoteKey;
pub(crate) use registration::{MOST_RAILS, Pinned, Region, Registrar, locked_memory_limit};
pub(crate) use runs::{Run, runs};
pub use segment::MemoryHandle;
pub(crate) use segment::{Block, Segment};
pub use shared::SharedMemory;
pub(crate) use wakeup::WakeUp;
