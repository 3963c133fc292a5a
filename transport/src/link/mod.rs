//! Links move bytes between two endpoints: `shm`, `rdma` and `tcp`, behind one interface.
//!
//! The interface is [`Connection`], for one peer, and [`Links`], for what all peers share. Higher
//! layers ask a connection what it can do, and never which link it has.
//!
//! | To | Call |
//! |---|---|
//! | put a frame | `has_room`, `push`, `flush` (`connection.rs`) |
//! | poll for frames | `fill`, then `rings.has_frame` |
//! | register | `offer`, `expose` (`bulk.rs`) |
//! | write, read, atomic | `start_transfer`, `start_atomic` |
//! | poll completions | [`Links::poll_completions`], `check`, `poll_transfers` |
//! | arm a wake-up | [`Links::wake_up`], [`Links::arm`], `arm` |
//! | know what a message costs | [`Links::costs`] (`costs.rs`) |
//! | close | drop it |

#[cfg(feature = "tokio")]
mod arrivals;
mod bulk;
mod candidates;
mod coalescing;
mod connection;
mod costs;
mod kind;
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(test), allow(dead_code, reason = "the fuzzer uses a part"))]
pub(crate) mod model;
mod open;
pub(crate) mod rails;
mod rdma;
mod remote;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod rig;
pub(crate) mod ring;
mod shm;
mod tcp;

#[cfg(feature = "tokio")]
pub(crate) use arrivals::Arrivals;
pub(crate) use bulk::{BulkMethod, Exposed, Transfer};
pub use bulk::{Direction, Started};
pub(crate) use candidates::{Candidate, Probes};
pub(crate) use connection::{Connection, Thresholds};
pub use costs::LinkCosts;
pub(crate) use kind::{LinkChoice, LinkKind, LinkPlan};
pub(crate) use open::{Attachment, ConnectInfo, Links, LocalSide, Needs, PeerProcess};
pub(crate) use rdma::Rail;
pub(crate) use remote::RemoteBuffer;
pub(crate) use tcp::unacknowledged;
