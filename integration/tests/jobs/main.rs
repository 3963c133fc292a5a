//! Tests of whole jobs. They share one executable, since linking is slow.

mod awaiting;
mod bench;
mod connected_jobs;
mod connections;
mod diagnostics;
mod discovery;
mod environment;
mod failures;
mod installed;
mod kills;
mod launcher;
mod layouts;
mod memory;
mod mistakes;
mod mpi;
mod network;
mod pauses;
mod ports;
mod regions;
mod rust;
mod sessions;
mod sim;
mod verbs;
