//! Making a wire: each rank sets up its half and offers it to the other.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::nic::{Nic, Queue};
use super::pins::{Pinned, Pins, locked_memory_limit};
use super::rdma::RemoteRing;
use super::{Link, RdmaLink, ShmLink, Thresholds, Wire};
use crate::memory::{Block, Holds, Mapping, MemoryHandle, Segment};
use crate::ring::{Mapped, Rings, SLOT, Shape};
use crate::settings::{LinkKind, RING_SIZES, Settings};
use crate::verbs::{Access, Address, Device};

const QUEUE_DEPTH: usize = 256;
const LARGEST_RING: usize = 256 << 10;
/// What a rank's shared-memory rings may add up to, should it talk to every other.
const ALL_RINGS: usize = 16 << 20;

const SHM: Thresholds = Thresholds {
    eager: 64 << 10,
    fragments: [4 << 10, 16 << 10],
    direct: 32 << 10,
    piece: 64 << 10,
};
const RDMA: Thresholds =
    Thresholds { eager: 32 << 10, fragments: [32 << 10; 2], direct: 16 << 10, piece: 2 << 10 };

/// What the peer needs to know of a half.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Offer {
    shape: Shape,
    reach: Reach,
}

#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
enum Reach {
    Shm { ring: MemoryHandle, bell: MemoryHandle },
    Verbs { ring: RemoteRing, queue: Address },
}

/// One rank's side of a wire: the ring into which it receives.
pub(crate) struct Half {
    shape: Shape,
    parts: Parts,
}

enum Parts {
    Shm(Block),
    Verbs(Pinned, crate::verbs::QueuePair, Arc<Pins>),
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
    pub(crate) holds: Arc<Holds>,
    pub(crate) settings: Settings,
    verbs: Option<(Arc<Device>, Arc<Pins>)>,
    ring_bytes: usize,
}

impl Links {
    pub(crate) fn new(settings: Settings, ranks: usize) -> Result<Self, String> {
        let segment = Segment::new().map_err(no_shared_memory)?;
        let bell = segment.allocate(size_of::<u32>()).map_err(no_shared_memory)?;
        let holds = Arc::<Holds>::default();
        let (mut verbs, mut all_rings) = (None, ALL_RINGS);
        if settings.link == LinkKind::Verbs {
            let device = Device::open(&settings.device)
                .map_err(|cause| format!("RINGBELL_LINK is verbs, but {cause}"))?;
            tracing::info!(%device, "chosen");
            let limit = locked_memory_limit()?;
            // Half the limit, over a ring and its staging copy, each with slack.
            all_rings = all_rings.min(limit / 5);
            verbs = Some((device.clone(), Pins::new(Nic::Verbs(device), holds.clone(), limit)));
        }
        let share = (all_rings / (ranks - 1).max(1)).clamp(*RING_SIZES.start(), LARGEST_RING);
        let ring_bytes = settings.ring_size.unwrap_or(1 << share.ilog2());
        Ok(Self { segment, bell, holds, settings, verbs, ring_bytes })
    }

    pub(crate) fn pins(&self) -> Option<&Pins> {
        self.verbs.as_ref().map(|(_, pins)| &**pins)
    }

    pub(crate) fn device(&self) -> Option<&Arc<Device>> {
        self.verbs.as_ref().map(|(device, _)| device)
    }

    pub(crate) fn half(&self, peer: usize) -> Result<(Half, Offer), String> {
        let key = getrandom::u64().map_err(|error| format!("no random numbers: {error}"))?;
        let mut shape = Shape { slots: self.ring_bytes / SLOT, key, origin: 0 };
        let (parts, reach) = match &self.verbs {
            None => {
                let ring = self.segment.allocate(shape.bytes()).map_err(no_shared_memory)?;
                let reach = Reach::Shm { ring: ring.handle, bell: self.bell.handle };
                (Parts::Shm(ring), reach)
            }
            Some((device, pins)) => {
                let queue = device.queue_pair(peer, QUEUE_DEPTH)?;
                // All of a ring may go in one write.
                shape.slots = shape.slots.min(1 << (queue.limits().max_message / SLOT).ilog2());
                let ring = pins.allocate(shape.bytes(), Access::Target)?;
                let reach = Reach::Verbs { ring: ring.remote(), queue: queue.address() };
                (Parts::Verbs(ring, queue, pins.clone()), reach)
            }
        };
        Ok((Half { shape, parts }, Offer { shape, reach }))
    }

    pub(crate) fn connect(
        &self,
        half: Half,
        offer: &Offer,
        peer: Neighbour,
    ) -> Result<Wire, String> {
        let shapes = [half.shape, offer.shape];
        match (half.parts, &offer.reach) {
            (Parts::Shm(inbound), Reach::Shm { ring, bell }) => {
                let map =
                    |block| Mapping::shared(peer.segment.as_fd(), block).map_err(no_shared_memory);
                let (outbound, bell) = (map(*ring)?, map(*bell)?);
                // SAFETY: the link, which lives in the same wire, keeps both mappings.
                let rings = unsafe { rings([&inbound.mapping, &outbound], shapes, false) };
                let link = Link::Shm(ShmLink::new(inbound, outbound, bell, peer));
                Ok(Wire { rings, link, thresholds: SHM.adjusted(&self.settings, &offer.shape) })
            }
            (Parts::Verbs(inbound, mut queue, pins), Reach::Verbs { ring, queue: address }) => {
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
            _ => Err("it uses another link: give all ranks the same RINGBELL_LINK".into()),
        }
    }
}

pub(super) fn rdma_wire(
    queue: Queue,
    pins: Arc<Pins>,
    inbound: Pinned,
    remote: RemoteRing,
    shapes: [Shape; 2],
    thresholds: Thresholds,
) -> Result<Wire, String> {
    let staging = pins.allocate(shapes[1].bytes(), Access::Source)?;
    // SAFETY: the link, which lives in the same wire, keeps both mappings.
    let rings = unsafe { rings([&inbound.mapping, &staging.mapping], shapes, true) };
    let link = RdmaLink::new(queue, pins, inbound, staging, remote, shapes[1].slots);
    Ok(Wire { rings, link: Link::Rdma(Box::new(link)), thresholds })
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

fn no_shared_memory(error: std::io::Error) -> String {
    format!("cannot map shared memory: {error}; see `ulimit -n` and `ulimit -v`")
}
