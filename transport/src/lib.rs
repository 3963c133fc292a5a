//! Messages between ranks through rings, over RDMA or shared memory.
