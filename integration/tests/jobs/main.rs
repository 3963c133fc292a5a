//! Tests of whole jobs. They share one executable, since linking is slow.

mod environment;
mod failures;
mod launcher;
mod layouts;
mod mpi;
mod rust;
