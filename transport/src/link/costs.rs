//! What a message costs on each kind of link, for those who plan many messages at once.
//!
//! The figures are constants, and follow no setting or measurement of one rank: the ranks of a
//! collective each choose its algorithm from them, and must choose alike.

use super::LinkKind;
use super::open::{RDMA, SHM, TCP};

/// A link in the terms of the LogGP model. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkCosts {
    /// A message's time between the two processors.
    pub latency: f64,
    /// A processor's time for each message, at either end.
    pub overhead: f64,
    /// The adapter's time for each message. A machine's ranks share one adapter.
    pub gap: f64,
    /// The adapter's time for each byte, in each direction.
    pub wire_per_byte: f64,
    /// A processor's time for each byte, at either end.
    pub copy_per_byte: f64,
    /// Whether the adapter moves a rendezvous message, so that no processor copies it.
    pub offloads: bool,
    /// Longer messages go by rendezvous.
    pub eager_limit: usize,
    /// The one-way trips that a rendezvous adds.
    pub rendezvous_trips: u32,
}

impl LinkCosts {
    /// Measured: 0.1 to 0.3 µs a message, 10 GB/s one way, and 5 GB/s each way at once.
    pub const SHM: Self = Self {
        latency: 120.0,
        overhead: 65.0,
        gap: 0.0,
        wire_per_byte: 0.0,
        copy_per_byte: 0.1,
        offloads: false,
        eager_limit: SHM.eager,
        rendezvous_trips: 2,
    };

    /// Assumed: a 100 Gb/s adapter with 150 million messages a second, and one switch.
    pub const VERBS: Self = Self {
        latency: 900.0,
        overhead: 150.0,
        gap: 7.0,
        wire_per_byte: 0.085,
        copy_per_byte: 0.1,
        offloads: true,
        eager_limit: RDMA.eager,
        rendezvous_trips: 2,
    };

    /// Measured on loopback: 10 µs a message, most of it in system calls. The rest is assumed, for
    /// a 25 Gb/s adapter.
    pub const TCP: Self = Self {
        latency: 2000.0,
        overhead: 4000.0,
        gap: 200.0,
        wire_per_byte: 0.32,
        copy_per_byte: 0.25,
        offloads: false,
        eager_limit: TCP.eager,
        rendezvous_trips: 2,
    };

    #[inline]
    pub(super) fn of(kind: LinkKind) -> &'static Self {
        match kind {
            LinkKind::Shm => &Self::SHM,
            LinkKind::Verbs => &Self::VERBS,
            LinkKind::Tcp => &Self::TCP,
        }
    }
}
