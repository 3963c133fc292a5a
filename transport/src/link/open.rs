//! Opening a connection: each endpoint sets up its local side, and sends the other its connect info.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};

use super::coalescing::Coalescing;
use super::connection::Link;
use super::rdma::{self, Rails};
use super::ring::{Mapped, Rings, SLOT, Shape};
use super::shm::{PeerAccess, ShmLink};
use super::tcp::{Sockets, TcpLink};
use super::{Connection, LinkCosts, LinkKind, LinkPlan, Rail, Thresholds};
use crate::base::{RING_SIZES, Settings, lock};
use crate::memory::{
    Block, Mapping, MemoryHandle, PinnedSpans, RegistrationCache, Segment, WakeUp,
    locked_memory_limit,
};
use crate::verbs::Device;

const LARGEST_RING: usize = 256 << 10;
/// The total size of an endpoint's rings on `shm` or `tcp`, if it connects to every expected peer.
const ALL_RINGS: usize = 16 << 20;

const OTHER_LINK: &str = "it uses another link: give all ranks the same RINGBELL_LINK";

pub(super) const SHM: Thresholds = Thresholds {
    eager: 64 << 10,
    fragments: [4 << 10, 16 << 10],
    zero_copy: 32 << 10,
    piece: 64 << 10,
};
pub(super) const RDMA: Thresholds =
    Thresholds { eager: 32 << 10, fragments: [32 << 10; 2], zero_copy: 16 << 10, piece: 2 << 10 };
pub(super) const TCP: Thresholds =
    Thresholds { eager: 64 << 10, fragments: [32 << 10; 2], zero_copy: 64 << 10, piece: 1 << 10 };

/// What the peer needs to know of a [`LocalSide`].
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct ConnectInfo {
    pub(super) shape: Shape,
    address: RingAddress,
    /// The sender's [`Links::identity`].
    identity: u32,
}

#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
enum RingAddress {
    Shm { ring: MemoryHandle, wake_up: MemoryHandle },
    Verbs(rdma::RemoteSide),
    Tcp,
}

impl ConnectInfo {
    /// Validates the info: fails if no correct peer would send it.
    pub(crate) fn check(&self) -> Result<(), String> {
        let slots = self.shape.slots;
        let is_valid = slots.is_power_of_two()
            && (16..=RING_SIZES.end() / SLOT).contains(&slots)
            && match &self.address {
                RingAddress::Shm { ring: [_, len], .. } => *len >= self.shape.bytes() as u64,
                RingAddress::Verbs(side) => side.is_possible(),
                RingAddress::Tcp => true,
            };
        if is_valid { Ok(()) } else { Err("it described an invalid ring buffer".into()) }
    }
}

/// Our side of a connection that is being opened: the ring into which we receive.
pub(crate) struct LocalSide {
    peer: usize,
    pub(super) shape: Shape,
    parts: Parts,
}

enum Parts {
    Shm(Block),
    Verbs(rdma::LocalSide),
    Tcp(Mapping, Arc<Sockets>),
}

/// What a link needs, beside the peer's connect info.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    /// A descriptor of the peer's shared segment.
    pub(crate) segment: bool,
    /// An authenticated socket of its own.
    pub(crate) socket: bool,
}

impl Needs {
    pub(super) fn of(link: LinkKind) -> Self {
        Self { segment: link == LinkKind::Shm, socket: link == LinkKind::Tcp }
    }
}

/// What the control connection has supplied for a link: see [`Needs`].
#[derive(Default)]
pub(crate) struct Attachment {
    pub(crate) process: Option<PeerProcess>,
    pub(crate) socket: Option<OwnedFd>,
}

/// A peer on this machine.
pub(crate) struct PeerProcess {
    pub(crate) process: i32,
    pub(crate) segment: OwnedFd,
    /// Set once its control connection has closed, after which it touches no memory of ours.
    pub(crate) gone: Arc<AtomicBool>,
}

/// What all connections of an endpoint share.
pub(crate) struct Links {
    pub(crate) segment: Arc<Segment>,
    pub(crate) pinned: Arc<PinnedSpans>,
    pub(crate) settings: Settings,
    /// Random. By it a peer tells our regions' keys from those of other endpoints.
    pub(crate) identity: u32,
    futex: Block,
    pub(super) plan: LinkPlan,
    /// These two are set at once if the plan needs them, and else by [`Self::open_remaining`].
    pub(super) rails: OnceLock<Rails>,
    pub(super) sockets: OnceLock<Arc<Sockets>>,
    /// That has looked for a device.
    pub(super) surveyed: Once,
    /// By peer. None once it has been revoked, also for a connection that is yet to open.
    accesses: Mutex<HashMap<usize, Option<Weak<PeerAccess>>>>,
}

impl Links {
    pub(crate) fn new(settings: Settings, plan: LinkPlan) -> Result<Self, String> {
        let segment = Segment::new().map_err(no_shared_memory)?;
        let futex = segment.allocate(size_of::<u32>()).map_err(no_shared_memory)?;
        let identity = getrandom::u32().map_err(no_random_numbers)?;
        let ((pinned, rails, sockets, accesses), surveyed) = (Default::default(), Once::new());
        let links = Self {
            segment,
            pinned,
            settings,
            identity,
            futex,
            plan,
            rails,
            sockets,
            surveyed,
            accesses,
        };
        let peers = |kind: LinkKind| links.plan.peers[kind as usize];
        if !links.plan.rails.is_empty() {
            links.set_rails(links.plan.rails.clone(), peers(LinkKind::Verbs))?;
        }
        if peers(LinkKind::Tcp) > 0 {
            links.open_sockets()?;
        }
        Ok(links)
    }

    pub(super) fn set_rails(&self, rails: Vec<Rail>, peers: usize) -> Result<(), String> {
        let limit = locked_memory_limit()?;
        let new = || Rails::new(rails, &self.settings, self.pinned.clone(), limit, peers);
        self.rails.get_or_init(new).devices().for_each(|device| tracing::info!(%device, "chosen"));
        Ok(())
    }

    pub(super) fn open_sockets(&self) -> Result<(), String> {
        if self.sockets.get().is_none() {
            let futex = Mapping::shared(self.segment.file(), self.futex.handle);
            let _ = self.sockets.set(futex.and_then(Sockets::new).map_err(no_tcp)?);
        }
        Ok(())
    }

    /// The futex on which this endpoint's threads sleep.
    #[inline]
    pub(crate) fn wake_up(&self) -> WakeUp<'_> {
        WakeUp(&self.futex.mapping)
    }

    /// Whether a link works in kernel threads, which compete with the application for cores.
    pub(crate) fn needs_cores(&self) -> bool {
        self.devices().any(Device::is_software)
    }

    /// Takes the devices' completions, for [`Connection::check`] to find.
    #[inline]
    pub(crate) fn poll_completions(&self) {
        if let Some(rails) = self.rails.get() {
            rails.nics().for_each(|nic| nic.poll());
        }
    }

    /// Has the devices' next completions wake a sleeper. If this returns true, the connections need
    /// [`Connection::arm`] too. Poll once more before sleeping.
    pub(crate) fn arm(&self) -> bool {
        self.rails.get().inspect(|rails| rails.nics().for_each(|nic| nic.arm())).is_some()
    }

    /// Whether connections may have to move their traffic, which [`Connection::check`] does.
    pub(crate) fn can_fail_over(&self) -> bool {
        self.rails.get().is_some_and(|rails| rails.nics().count() > 1)
    }

    /// Whether peers may do atomics on our memory regions.
    pub(crate) fn has_atomics(&self) -> bool {
        self.rails.get().is_some_and(Rails::has_atomics)
    }

    /// Calls `fill` for each [stream](Connection::is_stream) that may have bytes, and returns
    /// whether any had. If none had, the next bytes wake a sleeper. `only` is the peer of the only
    /// stream, if there is just one: reading it costs no more than asking.
    #[inline(never)]
    pub(crate) fn poll_streams(
        &self,
        only: Option<usize>,
        mut fill: impl FnMut(usize) -> bool,
    ) -> bool {
        let Some(sockets) = self.sockets.get() else { return false };
        let mut any = false;
        match only {
            Some(peer) => any = fill(peer),
            None => sockets.each_readable(|peer| any |= fill(peer)),
        }
        if !any {
            sockets.wake_on_arrival();
        }
        any
    }

    pub(crate) fn registration_cache(&self) -> Option<&RegistrationCache> {
        self.rails.get().map(|rails| &*rails.cache)
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.rails.get().into_iter().flat_map(Rails::devices)
    }

    /// The costs of the links inside a machine and between machines.
    #[inline]
    pub(crate) fn costs(&self) -> [&'static LinkCosts; 2] {
        self.plan.kinds.map(LinkCosts::of)
    }

    pub(crate) fn kind(&self, machine: u64) -> LinkKind {
        self.plan.kinds[usize::from(machine != self.plan.machine)]
    }

    /// What a connection to a peer on that machine needs.
    pub(crate) fn needs(&self, machine: u64) -> Needs {
        Needs::of(self.kind(machine))
    }

    /// On return the peer cannot touch our memory through a connection that is still being opened.
    pub(crate) fn revoke_access(&self, peer: usize) {
        let access = lock(&self.accesses).insert(peer, None);
        access.flatten().and_then(|access| access.upgrade()).inspect(|access| access.revoke());
    }

    /// Sets up our side of a connection to a peer on that machine. `theirs` is the peer's connect
    /// info, if the peer is the one that connects.
    pub(crate) fn local_side(
        &self,
        peer: usize,
        machine: u64,
        theirs: Option<&ConnectInfo>,
    ) -> Result<(LocalSide, ConnectInfo), String> {
        self.set_up(self.kind(machine), peer, theirs)
    }

    pub(super) fn set_up(
        &self,
        link: LinkKind,
        peer: usize,
        theirs: Option<&ConnectInfo>,
    ) -> Result<(LocalSide, ConnectInfo), String> {
        let key = getrandom::u64().map_err(no_random_numbers)?;
        theirs.map(ConnectInfo::check).transpose()?;
        let share = ALL_RINGS / self.plan.peers[link as usize].max(1);
        let usual = 1 << share.clamp(*RING_SIZES.start(), LARGEST_RING).ilog2();
        let slots = self.settings.ring_size.unwrap_or(usual) / SLOT;
        let mut shape = Shape { slots, key, origin: 0 };
        let (parts, address) = match link {
            LinkKind::Tcp => {
                let sockets = self.sockets.get().cloned().ok_or(OTHER_LINK)?;
                let ring = Mapping::private(shape.bytes()).map_err(no_tcp)?;
                (Parts::Tcp(ring, sockets), RingAddress::Tcp)
            }
            LinkKind::Shm => {
                let ring = self.segment.allocate(shape.bytes()).map_err(no_shared_memory)?;
                let address = RingAddress::Shm { ring: ring.handle, wake_up: self.futex.handle };
                (Parts::Shm(ring), address)
            }
            LinkKind::Verbs => {
                let offer = theirs.map(|theirs| match &theirs.address {
                    RingAddress::Verbs(side) => Ok((side, theirs.shape.slots)),
                    _ => Err(OTHER_LINK),
                });
                let rails = self.rails.get().ok_or(OTHER_LINK)?;
                let (local, remote, slots) = rails.local_side(offer.transpose()?)?;
                shape.slots = slots;
                (Parts::Verbs(local), RingAddress::Verbs(remote))
            }
        };
        Ok((
            LocalSide { peer, shape, parts },
            ConnectInfo { shape, address, identity: self.identity },
        ))
    }

    /// Completes a connection, once the peer's connect info has come.
    pub(crate) fn connect(
        &self,
        local: LocalSide,
        theirs: &ConnectInfo,
        attachment: Attachment,
    ) -> Result<Connection, String> {
        theirs.check()?;
        let (shapes, peer_identity) = ([local.shape, theirs.shape], theirs.identity);
        let adjusted = |defaults: Thresholds| defaults.adjusted(&self.settings, &theirs.shape);
        match (local.parts, &theirs.address, attachment) {
            (
                Parts::Shm(inbound),
                RingAddress::Shm { ring, wake_up },
                Attachment { process: Some(process), .. },
            ) => {
                let map = |block| {
                    Mapping::foreign(process.segment.as_fd(), block).map_err(no_shared_memory)
                };
                let (outbound, wake_up) = (map(*ring)?, map(*wake_up)?);
                // SAFETY: the link, which lives in the same connection, keeps both mappings.
                let rings = unsafe { rings([&inbound.mapping, &outbound], shapes, false) };
                let link = ShmLink::new(inbound, outbound, wake_up, process);
                let mut accesses = lock(&self.accesses);
                accesses.retain(|_, access| access.as_ref().is_none_or(|it| it.strong_count() > 0));
                if accesses
                    .entry(local.peer)
                    .or_insert(Some(Arc::downgrade(&link.access)))
                    .is_none()
                {
                    link.access.revoke();
                }
                let link = Link::Shm(link);
                Ok(Connection {
                    rings,
                    link,
                    thresholds: adjusted(SHM),
                    coalescing: None,
                    peer_identity,
                })
            }
            (Parts::Verbs(side), RingAddress::Verbs(remote), _) => {
                let slots = local.shape.slots.min(theirs.shape.slots);
                let shapes = shapes.map(|shape| Shape { slots, ..shape });
                let rails = self.rails.get().ok_or(OTHER_LINK)?;
                let link = Box::new(rails.connect(side, remote, shapes[1])?);
                // SAFETY: the link, which lives in the same connection, keeps both mappings.
                let rings = unsafe { rings(link.rings().map(|it| &it.mapping), shapes, true) };
                // What a small ring cannot take eagerly is read, and not sent in tiny fragments.
                let zero_copy = RDMA.zero_copy.min(shapes[1].max_eager());
                let thresholds =
                    Thresholds { zero_copy, ..RDMA }.adjusted(&self.settings, &shapes[1]);
                let coalescing = self.needs_cores().then(Coalescing::default);
                Ok(Connection {
                    rings,
                    link: Link::Rdma(link),
                    thresholds,
                    coalescing,
                    peer_identity,
                })
            }
            (
                Parts::Tcp(inbound, sockets),
                RingAddress::Tcp,
                Attachment { socket: Some(socket), .. },
            ) => {
                let staging = Mapping::private(theirs.shape.bytes()).map_err(no_tcp)?;
                // SAFETY: the link, which lives in the same connection, keeps both mappings.
                let rings = unsafe { rings([&inbound, &staging], shapes, false) };
                let link =
                    TcpLink::new(local.peer, socket, sockets, inbound, staging).map_err(no_tcp)?;
                let (link, coalescing) = (Link::Tcp(Box::new(link)), Some(Coalescing::default()));
                Ok(Connection { rings, link, thresholds: adjusted(TCP), coalescing, peer_identity })
            }
            _ => Err(OTHER_LINK.into()),
        }
    }
}

/// # Safety
/// The mappings, inbound and outbound, outlive every use of the rings, and serve nothing else.
unsafe fn rings(mappings: [&Mapping; 2], [ours, theirs]: [Shape; 2], checksums: bool) -> Rings {
    // SAFETY: passed on to the caller.
    let [inbound, outbound] =
        mappings.map(|pages| unsafe { Mapped::new(pages.as_ptr(), pages.len()) });
    Rings::new(inbound, ours, outbound, theirs, checksums)
}

impl Thresholds {
    /// Applies the user's settings, and the limits that the peer's ring sets.
    pub(crate) fn adjusted(self, settings: &Settings, ring: &Shape) -> Self {
        Self {
            eager: settings.eager_limit.unwrap_or(self.eager).min(ring.max_eager()),
            fragments: self.fragments.map(|bytes| bytes.min(ring.max_body())),
            zero_copy: self.zero_copy,
            piece: settings.gather_min.unwrap_or(self.piece),
        }
    }
}

fn no_random_numbers(error: getrandom::Error) -> String {
    format!("no random numbers: {error}")
}

fn no_tcp(error: std::io::Error) -> String {
    format!("cannot set up the tcp link: {error}; see `ulimit -n` and `ulimit -v`")
}

fn no_shared_memory(error: std::io::Error) -> String {
    format!("cannot map shared memory: {error}; see `ulimit -n` and `ulimit -v`")
}
