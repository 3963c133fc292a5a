//! Making a wire: each rank sets up its half and offers it to the other.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::nic::Queue;
use super::rdma::RemoteRing;
use super::tcp::Sockets;
use super::{Connection, Link, RdmaLink, ShmLink, TcpLink, Thresholds};
use crate::base::{LinkKind, RING_SIZES, Settings};
use crate::job::startup::Placement;
use crate::link::ring::{Mapped, Rings, SLOT, Shape};
use crate::memory::{
    Block, Mapping, MemoryHandle, Pinned, PinnedSpans, RegistrationCache, Segment,
    locked_memory_limit,
};
use crate::verbs::{Access, Address, Device};

const QUEUE_DEPTHS: RangeInclusive<usize> = 16..=256;
/// The locked memory that an adapter may take for each entry of a send queue. Soft-RoCE takes none.
const QUEUE_ENTRY: usize = 1 << 10;
const LARGEST_RING: usize = 256 << 10;
/// What a rank's rings on one link may add up to, should it talk to every other.
const ALL_RINGS: usize = 16 << 20;

const SHM: Thresholds = Thresholds {
    eager: 64 << 10,
    fragments: [4 << 10, 16 << 10],
    direct: 32 << 10,
    piece: 64 << 10,
};
const RDMA: Thresholds =
    Thresholds { eager: 32 << 10, fragments: [32 << 10; 2], direct: 16 << 10, piece: 2 << 10 };
const TCP: Thresholds =
    Thresholds { eager: 64 << 10, fragments: [32 << 10; 2], direct: 64 << 10, piece: 1 << 10 };

/// What the peer needs to know of a half.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct ConnectInfo {
    shape: Shape,
    reach: RingAddress,
}

#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
enum RingAddress {
    Shm { ring: MemoryHandle, bell: MemoryHandle },
    Verbs { ring: RemoteRing, queue: Address },
    Tcp,
}

impl ConnectInfo {
    /// Refuses one that no rank would make.
    pub(crate) fn check(&self) -> Result<(), String> {
        let slots = self.shape.slots;
        let sound = slots.is_power_of_two()
            && (16..=RING_SIZES.end() / SLOT).contains(&slots)
            && match self.reach {
                RingAddress::Shm { ring: [_, len], .. } => len >= self.shape.bytes() as u64,
                RingAddress::Verbs { .. } | RingAddress::Tcp => true,
            };
        if sound { Ok(()) } else { Err("it offered an impossible ring".into()) }
    }
}

/// One rank's side of a wire: the ring into which it receives.
pub(crate) struct LocalSide {
    shape: Shape,
    parts: Parts,
}

enum Parts {
    Shm(Block),
    Verbs(Pinned, crate::verbs::QueuePair, Arc<RegistrationCache>),
    Tcp(Mapping, Arc<Sockets>),
}

/// What a link needs beside the peer's offer.
pub(crate) enum Attachment {
    Neighbour(Neighbour),
    None,
    /// With the peer's rank.
    Socket(usize, OwnedFd),
}

/// What the control connection tells of a peer on this machine.
pub(crate) struct Neighbour {
    pub(crate) process: i32,
    pub(crate) segment: OwnedFd,
    /// Set once it has hung up, and so touches no memory of ours.
    pub(crate) gone: Arc<AtomicBool>,
}

/// A rank's means of making wires.
pub(crate) struct Links {
    pub(crate) segment: Arc<Segment>,
    pub(crate) bell: Block,
    pub(crate) holds: Arc<PinnedSpans>,
    pub(crate) settings: Settings,
    pub(crate) rank: usize,
    pub(crate) placement: Placement,
    verbs: Option<(Arc<Device>, Arc<RegistrationCache>)>,
    sockets: Option<Arc<Sockets>>,
    /// The size of a ring, by [`LinkKind`].
    ring_bytes: [usize; 3],
    queue_depth: usize,
}

impl Links {
    /// For an engine that is given its wires.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(crate) fn new(settings: Settings, ranks: usize) -> Result<Self, String> {
        Self::for_rank(0, Placement::on_this_host(ranks, &settings), settings, None)
    }

    /// There is a device if the job uses verbs.
    pub(crate) fn for_rank(
        rank: usize,
        placement: Placement,
        settings: Settings,
        device: Option<Arc<Device>>,
    ) -> Result<Self, String> {
        let segment = Segment::new().map_err(no_shared_memory)?;
        let bell = segment.allocate(size_of::<u32>()).map_err(no_shared_memory)?;
        let holds = Arc::<PinnedSpans>::default();
        let (mut verbs, mut limit) = (None, usize::MAX);
        if let Some(device) = device {
            tracing::info!(%device, "chosen");
            limit = locked_memory_limit()?;
            verbs = Some((device.clone(), RegistrationCache::new(device, holds.clone(), limit)));
        }
        let sockets = || Sockets::new(Mapping::shared(segment.file(), bell.handle)?);
        let sockets = placement.uses(LinkKind::Tcp).then(sockets).transpose().map_err(no_tcp)?;
        let budgets = [
            (LinkKind::Shm, ALL_RINGS),
            // Under half the limit, over a ring and its staging copy, each with slack.
            (LinkKind::Verbs, ALL_RINGS.min(limit / 5)),
            (LinkKind::Tcp, ALL_RINGS),
        ];
        let ring_bytes = budgets.map(|(link, budget)| {
            let share = budget / placement.peers_by(rank, link).max(1);
            let share = share.clamp(*RING_SIZES.start(), LARGEST_RING);
            settings.ring_size.unwrap_or(1 << share.ilog2())
        });
        let queue_depth = queue_depth(limit, placement.peers_by(rank, LinkKind::Verbs));
        Ok(Self {
            segment,
            bell,
            holds,
            settings,
            rank,
            placement,
            verbs,
            sockets,
            ring_bytes,
            queue_depth,
        })
    }

    pub(crate) fn sockets(&self) -> Option<&Sockets> {
        self.sockets.as_deref()
    }

    pub(crate) fn pins(&self) -> Option<&RegistrationCache> {
        self.verbs.as_ref().map(|(_, pins)| &**pins)
    }

    pub(crate) fn device(&self) -> Option<&Arc<Device>> {
        self.verbs.as_ref().map(|(device, _)| device)
    }

    pub(crate) fn half(&self, peer: usize) -> Result<(LocalSide, ConnectInfo), String> {
        let key = getrandom::u64().map_err(|error| format!("no random numbers: {error}"))?;
        let link = self.placement.link(self.rank, peer);
        let mut shape = Shape { slots: self.ring_bytes[link as usize] / SLOT, key, origin: 0 };
        let (parts, reach) = match link {
            LinkKind::Tcp => {
                let sockets = self.sockets.clone().expect("the job uses tcp");
                (
                    Parts::Tcp(Mapping::private(shape.bytes()).map_err(no_tcp)?, sockets),
                    RingAddress::Tcp,
                )
            }
            LinkKind::Shm => {
                let ring = self.segment.allocate(shape.bytes()).map_err(no_shared_memory)?;
                let reach = RingAddress::Shm { ring: ring.handle, bell: self.bell.handle };
                (Parts::Shm(ring), reach)
            }
            LinkKind::Verbs => {
                let (device, pins) = self.verbs.as_ref().expect("the job uses verbs");
                let queue = device.queue_pair(peer, self.queue_depth)?;
                // All of a ring may go in one write.
                shape.slots = shape.slots.min(1 << (queue.limits().max_message / SLOT).ilog2());
                let ring = pins.allocate(shape.bytes(), Access::Target)?;
                let reach = RingAddress::Verbs { ring: ring.remote(), queue: queue.address() };
                (Parts::Verbs(ring, queue, pins.clone()), reach)
            }
        };
        Ok((LocalSide { shape, parts }, ConnectInfo { shape, reach }))
    }

    pub(crate) fn connect(
        &self,
        half: LocalSide,
        offer: &ConnectInfo,
        attachment: Attachment,
    ) -> Result<Connection, String> {
        offer.check()?;
        let shapes = [half.shape, offer.shape];
        match (half.parts, &offer.reach, attachment) {
            (Parts::Shm(inbound), RingAddress::Shm { ring, bell }, Attachment::Neighbour(peer)) => {
                let map =
                    |block| Mapping::foreign(peer.segment.as_fd(), block).map_err(no_shared_memory);
                let (outbound, bell) = (map(*ring)?, map(*bell)?);
                // SAFETY: the link, which lives in the same wire, keeps both mappings.
                let rings = unsafe { rings([&inbound.mapping, &outbound], shapes, false) };
                let link = Link::Shm(ShmLink::new(inbound, outbound, bell, peer));
                Ok(Connection {
                    rings,
                    link,
                    thresholds: SHM.adjusted(&self.settings, &offer.shape),
                })
            }
            (
                Parts::Verbs(inbound, mut queue, pins),
                RingAddress::Verbs { ring, queue: address },
                _,
            ) => {
                queue.connect(address)?;
                rdma_wire(
                    Queue::Verbs(queue),
                    pins,
                    inbound,
                    *ring,
                    shapes,
                    RDMA.adjusted(&self.settings, &offer.shape),
                )
            }
            (Parts::Tcp(inbound, sockets), RingAddress::Tcp, Attachment::Socket(peer, socket)) => {
                let staging = Mapping::private(offer.shape.bytes()).map_err(no_tcp)?;
                // SAFETY: the link, which lives in the same wire, keeps both mappings.
                let rings = unsafe { rings([&inbound, &staging], shapes, false) };
                let link = TcpLink::new(peer, socket, sockets, inbound, staging).map_err(no_tcp)?;
                let thresholds = TCP.adjusted(&self.settings, &offer.shape);
                Ok(Connection { rings, link: Link::Tcp(Box::new(link)), thresholds })
            }
            _ => Err("it uses another link: give all ranks the same RINGBELL_LINK".into()),
        }
    }
}

/// The queues share the twentieth of the limit on locked memory that rings and buffers leave.
fn queue_depth(limit: usize, peers: usize) -> usize {
    let entries = limit / 20 / QUEUE_ENTRY / peers.max(1);
    1 << entries.clamp(*QUEUE_DEPTHS.start(), *QUEUE_DEPTHS.end()).ilog2()
}

pub(super) fn rdma_wire(
    queue: Queue,
    pins: Arc<RegistrationCache>,
    inbound: Pinned,
    remote: RemoteRing,
    shapes: [Shape; 2],
    thresholds: Thresholds,
) -> Result<Connection, String> {
    let staging = pins.allocate(shapes[1].bytes(), Access::Source)?;
    // SAFETY: the link, which lives in the same wire, keeps both mappings.
    let rings = unsafe { rings([&inbound.mapping, &staging.mapping], shapes, true) };
    let link = RdmaLink::new(queue, pins, inbound, staging, remote, shapes[1].slots);
    Ok(Connection { rings, link: Link::Rdma(Box::new(link)), thresholds })
}

/// # Safety
/// The mappings, inbound and outbound, outlive every use of the rings, and serve nothing else.
unsafe fn rings(mappings: [&Mapping; 2], [ours, theirs]: [Shape; 2], checksums: bool) -> Rings {
    // SAFETY: passed on to the caller.
    let [inbound, outbound] =
        mappings.map(|pages| unsafe { Mapped::new(pages.as_ptr(), pages.len()) });
    Rings::new(inbound, ours, outbound, theirs, checksums)
}

impl Pinned {
    pub(super) fn remote(&self) -> RemoteRing {
        RemoteRing { address: self.mapping.span().start as u64, key: self.keys.remote_key }
    }
}

impl Thresholds {
    /// With the user's choices, and within what the peer's ring holds.
    pub(super) fn adjusted(self, settings: &Settings, ring: &Shape) -> Self {
        Self {
            eager: settings.eager_limit.unwrap_or(self.eager).min(ring.slots * SLOT / 4),
            fragments: self.fragments.map(|bytes| bytes.min(ring.max_body())),
            direct: self.direct,
            piece: settings.gather_min.unwrap_or(self.piece),
        }
    }
}

fn no_tcp(error: std::io::Error) -> String {
    format!("cannot set up the tcp link: {error}; see `ulimit -n` and `ulimit -v`")
}

fn no_shared_memory(error: std::io::Error) -> String {
    format!("cannot map shared memory: {error}; see `ulimit -n` and `ulimit -v`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_shrink_only_where_locked_memory_is_short() {
        assert_eq!(queue_depth(usize::MAX, 100_000), 256);
        assert_eq!(
            [0, 1, 3, 25, 1000].map(|peers| queue_depth(8 << 20, peers)),
            [256, 256, 128, 16, 16]
        );
    }
}
