//! A thin layer over libibverbs: a device, registered memory, and queue pairs that write and
//! read.
//!
//! There is no protocol here. Every error is a sentence that names the cause and the remedy.

mod choice;
mod device;
mod fault;
mod library;
mod memory;
mod port;
mod queue_pair;
mod queues;
mod route;
mod survey;
#[cfg(not(feature = "linked-verbs"))]
mod sys;
#[cfg(test)]
mod tests;

#[cfg(feature = "linked-verbs")]
use rdma_sys as sys;

pub use crate::base::Choice;
pub use device::Device;
pub use fault::Fault;
pub use memory::{Access, MemoryRegion};
pub use port::{Fabric, Gid, Port};
pub use queue_pair::{QueuePair, Sge, Write};
pub use queues::Limits;
pub use route::Address;
pub use survey::ports;

/// A value, or a sentence for the user.
pub type Result<T> = std::result::Result<T, String>;
