//! Message passing for cluster jobs over InfiniBand, RoCE and shared memory.
//!
//! ```
//! use ringbell::op::Sum;
//!
//! fn main() -> ringbell::Result<()> {
//!     let world = ringbell::init()?;
//!     let (rank, size) = (world.rank(), world.size());
//!
//!     let mut left = [0];
//!     world.send_recv(&[rank], (rank + 1) % size, &mut left, (rank + size - 1) % size, 0)?;
//!
//!     let mut total = [1];
//!     world.allreduce(&mut total, Sum)?;
//!     assert_eq!(total, [size]);
//!     Ok(())
//! }
//! ```
//!
//! `ringbell run -n 4 PROGRAM` starts four ranks. With no launcher, a program is a job of one.
//! [`Communicator`] has every call. The manual is in the repository's `docs` folder, and its
//! `guide.md` is the place to start.

mod address;
mod buffer;
mod communicator;
mod encoding;
mod error;
mod file;
mod halo;
mod init;
pub mod op;
mod operation;
mod persistent;
mod port;
mod raw_request;
mod request;
mod scope;
mod status;
pub mod testing;
mod wait;
mod window;

/// Runs the manual's examples. Its pages stay out of rustdoc, where their links would be dead.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/collectives.md")]
    mod collectives {}
    #[doc = include_str!("../docs/layouts.md")]
    mod layouts {}
    #[doc = include_str!("../docs/windows.md")]
    mod windows {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
}

#[cfg(doctest)]
#[doc = include_str!("../tests/refused.md")]
mod refused {}

pub use address::{Any, Destination, Origin, Tags};
pub use buffer::{Blocks, Borrowed, Buffer, InPlace, Owned, Source, Target, View};
pub use communicator::{Communicator, InterCommunicator, Message};
pub use error::{Error, ErrorKind, Failed, Result};
pub use file::File;
pub use halo::Halo;
pub use init::{Init, init, init_with};
pub use operation::Operation;
pub use persistent::Persistent;
pub use port::Port;
pub use request::Request;
pub use scope::{Pending, Scope};
pub use status::Status;
pub use wait::{Requests, wait_any, wait_any_timeout};
pub use window::{Lock, Part, Position, Region, Window};

pub use ringbell_collectives::{
    Algorithm, CacheCount, CacheCounts, Graph, Grid, Group, GroupCacheStats, GroupError, Likeness,
    RankRange, Similarity, TopologyError,
};
pub use ringbell_rma::Signal;
pub use ringbell_transport::{Builder, Counters};
/// For the code that `#[derive(Datatype)]` writes.
#[doc(hidden)]
pub use ringbell_typecache::ElementType;
pub use ringbell_typecache::{
    Complex, Datatype, Element, Error as LayoutError, Located, Order, Plain, Scalar, bf16,
    cache as layout_cache, f16,
};
