//! A thin layer over libibverbs: a device, registered memory, and queue pairs that write and
//! read.
//!
//! There is no protocol here. Every error is a sentence that names the cause and the remedy.

mod choice;
mod device;
mod library;
mod limits;
mod port;
mod queue_pair;
mod route;
mod survey;
#[cfg(not(feature = "linked-verbs"))]
mod sys;

#[cfg(feature = "linked-verbs")]
use rdma_sys as sys;

pub use crate::base::Choice;
pub use device::{Access, Device, Fault, MemoryRegion};
pub use limits::Limits;
pub use port::{Fabric, Gid, Port};
pub use queue_pair::{QueuePair, Sge, WorkRequest};
pub use route::Address;
pub use survey::ports;

/// A value, or a sentence for the user.
pub type Result<T> = std::result::Result<T, String>;
