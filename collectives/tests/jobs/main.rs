//! Collectives on real endpoints, with a thread for each rank.

#![allow(unsafe_code)]

mod allocations;
mod arguments;
mod communicators;
mod faults;
mod harness;
mod idle;
mod model;
mod modes;
mod operations;
mod reductions;

use harness::*;
