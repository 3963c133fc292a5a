//! Messages between ranks through rings, over RDMA or shared memory.

#[doc(hidden)]
pub mod verbs;
