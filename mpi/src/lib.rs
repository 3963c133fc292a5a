//! The MPI 5.0 standard ABI on ringbell: `libmpi_abi.so.1`, declared by `include/mpi.h`.
//!
//! This layer checks arguments, translates handles and reports errors. The work is done by the
//! crates below it. A function is declared once, inside `export!`.

// The macros of `inventory` name an operating system that the compiler does not know.
#![cfg_attr(test, allow(unexpected_cfgs))]

#[macro_use]
mod abi;
#[macro_use]
mod attribute;
#[macro_use]
mod conversion;
#[macro_use]
mod errhandler;

mod code;
mod collective;
mod comm;
mod datatype;
mod duplicate;
mod environment;
mod error;
mod file;
mod group;
mod info;
mod intercomm;
mod job;
mod memory;
mod op;
mod p2p;
mod port;
mod recovery;
mod request;
mod session;
mod status;
mod streams;
mod tool;
mod topology;
mod unsupported;
mod window;
mod world;
