//! Collectives on real endpoints, with a thread for each rank.

mod allocations;
mod arguments;
mod communicators;
mod faults;
mod groups;
mod harness;
mod idle;
mod inter;
mod model;
mod modes;
mod operations;
mod reductions;
mod shared_segment;
mod topologies;

use harness::*;
