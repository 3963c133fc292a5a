//! Proves that two ports reach each other, by an RDMA write of a full packet.
//!
//! Both ends write as soon as they have connected. The first to do so finds nobody listening, but the
//! write of the second goes through at once. So the ends need no barrier.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use super::{
    Access, Address, Device, Limits, MemoryRegion, Opcode, QueuePair, Result, Sge, WorkRequest,
};

/// The largest MTU, so that a switch that drops full packets is found too.
const BYTES: usize = 4096;
const LIMITS: Limits = Limits { depth: 2, max_sge: 1, max_inline: 0, ..Limits::MOST };
/// A lost write is repeated every second, and the other end may be this late.
const RETRY_FOR: Duration = Duration::from_secs(6);

/// The registered bytes from which, and into which, all probes of one port write.
pub(crate) struct ProbedPort {
    // Dropped in this order.
    region: MemoryRegion,
    /// Not a `Box`, whose every move would claim that the device has no pointer into it.
    bytes: Vec<AtomicU8>,
    device: Arc<Device>,
}

/// What the other end needs to know of a [`PathProbe`].
#[derive(Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct ProbeAddress {
    pair: Address,
    target: u64,
    key: u32,
}

/// One end of a path.
pub(crate) struct PathProbe {
    // Dropped in this order.
    pair: QueuePair,
    port: Arc<ProbedPort>,
}

impl ProbedPort {
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        let bytes: Vec<_> = (0..BYTES).map(|_| AtomicU8::new(0)).collect();
        let start = bytes.as_ptr().expose_provenance();
        // SAFETY: the bytes outlive the region, and this process never uses their values.
        let region = unsafe { device.register(start..start + BYTES, Access::Ring) }?;
        Ok(Arc::new(Self { region, bytes, device }))
    }

    /// `probes` is how many this port will have.
    pub(crate) fn probe(self: &Arc<Self>, probes: usize) -> Result<PathProbe> {
        let pair = self.device.queue_pair(LIMITS, probes * (LIMITS.depth + super::RECEIVES))?;
        Ok(PathProbe { pair, port: self.clone() })
    }

    fn start(&self) -> u64 {
        self.bytes.as_ptr().addr() as u64
    }
}

impl PathProbe {
    pub(crate) fn address(&self) -> ProbeAddress {
        let (target, key) = (self.port.start(), self.port.region.remote_key);
        ProbeAddress { pair: self.pair.address(), target, key }
    }

    /// Connects, and posts the write. On RoCE this blocks for seconds if the peer's address does not
    /// resolve.
    pub(crate) fn start(mut self, peer: &ProbeAddress) -> Result<Self> {
        self.pair.connect(&peer.pair, RETRY_FOR)?;
        self.pair.post_receive();
        let (address, key) = (self.port.start(), self.port.region.local_key);
        let write = WorkRequest {
            opcode: Opcode::WriteWithImmediate,
            sges: 0..1,
            address: peer.target,
            key: peer.key,
            inline: false,
            signalled: true,
        };
        // SAFETY: the pair is connected and empty, and it is dropped before the region.
        unsafe { self.pair.post(&[write], &[Sge { address, length: BYTES as u32, key }]) };
        Ok(self)
    }

    /// None until something has happened. True if our write was acknowledged, which proves both
    /// directions. False if only the other end's write has come, which proves one direction.
    pub(crate) fn poll(&self) -> Option<Result<bool>> {
        self.pair.device().poll();
        let status = self.pair.status();
        match (status.completions(), status.immediates()) {
            (0, 0) => status.failure().cloned().map(Err),
            (completions, _) => Some(Ok(completions > 0)),
        }
    }
}
