//! Tests of whole jobs. They share one executable, since linking is slow.

mod launcher;
mod mpi;
mod rust;
