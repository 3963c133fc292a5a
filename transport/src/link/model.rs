//! An RDMA fabric in one thread, for tests: seeded, and with every reordering that verbs allows.
//!
//! It delays writes and reads, lands their bytes in any order, lets later ones overtake, reads
//! a source as late as it can, and panics where hardware would refuse.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::open::rdma_connection;
use super::rdma;
use super::{Connection, Direction, Thresholds};
use crate::link::ring::Shape;
use crate::memory::{Registrar, Registration, RegistrationCache};
use crate::verbs::{Access, Limits, Sge, WorkRequest};

/// Bytes that land together.
struct Packet {
    local: usize,
    /// None if the write was inline, and `local` counts into its copy.
    local_key: Option<u32>,
    remote: usize,
    len: usize,
}

struct InFlight {
    direction: Direction,
    request: WorkRequest,
    inline: Vec<u8>,
    packets: Vec<Packet>,
}

#[derive(Default)]
struct Pair {
    in_flight: VecDeque<InFlight>,
    completions: VecDeque<u64>,
    /// Posted, and not yet covered by a completion that was polled.
    entries: VecDeque<u64>,
    broken: bool,
    dropped: bool,
}

struct State {
    rng: fastrand::Rng,
    limits: Limits,
    /// The percentage of registrations that fail.
    refusals: u8,
    regions: BTreeMap<u32, (Range<usize>, Access)>,
    keys: u32,
    /// The keys of windows that are gone. A peer may use one late, and that fails its connection.
    withdrawn: BTreeSet<u32>,
    /// The two ends of a connection are adjacent: 0 and 1, 2 and 3.
    pairs: Vec<Pair>,
}

impl State {
    fn allows(&self, key: u32, start: usize, len: usize, access: Access) -> bool {
        let covers = |span: &Range<usize>| span.start <= start && start + len <= span.end;
        let suffices = |granted: Access| granted as u8 >= access as u8;
        self.regions.get(&key).is_some_and(|(span, granted)| suffices(*granted) && covers(span))
    }

    fn land_one(&mut self, end: usize) {
        let overtaking = self.pairs[end].in_flight.len().min(3);
        let flight = &mut self.pairs[end].in_flight[self.rng.usize(..overtaking)];
        let (direction, remote_key) = (flight.direction, flight.request.key);
        if !flight.packets.is_empty() && self.withdrawn.contains(&remote_key) {
            self.pairs[end].broken = true;
            return;
        }
        let Some(packet) = flight.packets.pop() else {
            return;
        };
        let local = match packet.local_key {
            Some(_) => packet.local as *mut u8,
            None => flight.inline[packet.local..].as_mut_ptr(),
        };
        let ([ours, theirs], remote) = (needs(direction), packet.remote as *mut u8);
        assert!(
            packet.local_key.is_none_or(|key| self.allows(key, packet.local, packet.len, ours)),
            "a buffer was deregistered before its work request completed"
        );
        assert!(
            self.allows(remote_key, packet.remote, packet.len, theirs),
            "an access outside its region"
        );
        let (from, to) =
            if direction == Direction::ToPeer { (local, remote) } else { (remote, local) };
        // SAFETY: both sides are registered, and so valid.
        unsafe { std::ptr::copy_nonoverlapping(from, to, packet.len) };
    }
}

/// How the local and the remote side must be registered.
fn needs(direction: Direction) -> [Access; 2] {
    match direction {
        Direction::ToPeer => [Access::Source, Access::Target],
        Direction::FromPeer => [Access::Target, Access::RemoteRead],
    }
}

#[derive(Clone)]
pub(crate) struct Nic(Arc<Mutex<State>>);

impl Nic {
    pub(crate) fn new(seed: u64, limits: Limits) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let state = State {
            rng,
            limits,
            refusals: 0,
            regions: BTreeMap::new(),
            keys: 0,
            withdrawn: BTreeSet::new(),
            pairs: Vec::new(),
        };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::base::lock(&self.0)
    }

    pub(crate) fn registration_cache(
        &self,
        links: &super::Links,
        locked_memory: usize,
    ) -> Arc<RegistrationCache> {
        RegistrationCache::new(Arc::new(self.clone()), links.pinned.clone(), locked_memory)
    }

    /// The two ends of a new connection.
    pub(crate) fn connect(
        &self,
        caches: [&Arc<RegistrationCache>; 2],
        shapes: [Shape; 2],
        thresholds: Thresholds,
    ) -> [Connection; 2] {
        let mut rings =
            [0, 1].map(|end| caches[end].allocate(shapes[end].bytes(), Access::Target).ok());
        let remotes = [1, 0].map(|other| rings[other].as_ref().unwrap().remote());
        [0, 1].map(|end| {
            let queue = Queue { nic: self.clone(), end: self.state().pairs.len() };
            self.state().pairs.push(Pair::default());
            let (ring, shapes) = (rings[end].take().unwrap(), [shapes[end], shapes[1 - end]]);
            let thresholds = thresholds.adjusted(&Default::default(), &shapes[1]);
            let (queue, cache) = (rdma::Queue::Model(queue), caches[end].clone());
            rdma_connection(queue, cache, ring, remotes[end], shapes, thresholds).unwrap()
        })
    }

    pub(crate) fn refuse_registrations(&self, percent: u8) {
        self.state().refusals = percent;
    }

    pub(crate) fn registrations(&self) -> usize {
        self.state().regions.len()
    }

    /// Breaks every connection, whatever it has in flight.
    pub(crate) fn cut_links(&self) {
        self.state().pairs.iter_mut().for_each(|pair| pair.broken = true);
    }

    /// Lets some time pass.
    pub(crate) fn tick(&self) {
        let state = &mut *self.state();
        for end in 0..state.pairs.len() {
            if state.pairs[end ^ 1].dropped && !state.pairs[end].in_flight.is_empty() {
                state.pairs[end].broken = true;
            }
            for _ in 0..state.rng.usize(..8) {
                let pair = &state.pairs[end];
                if !(pair.broken || pair.dropped || pair.in_flight.is_empty()) {
                    state.land_one(end);
                }
                let pair = &mut state.pairs[end];
                while let Some(landed) =
                    pair.in_flight.pop_front_if(|flight| flight.packets.is_empty())
                {
                    pair.completions.extend(landed.request.signalled.then_some(landed.request.id));
                }
            }
        }
    }
}

impl Registrar for Nic {
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<Registration, String> {
        let state = &mut *self.state();
        if state.rng.u8(..100) < state.refusals {
            return Err("the model refuses".into());
        }
        state.keys += 1;
        let key = state.keys;
        state.regions.insert(key, (span, access));
        let _owner = Box::new(Region(Nic::clone(&self), key));
        Ok(Registration { local_key: key, remote_key: key, _owner })
    }
}

struct Region(Nic, u32);

impl Drop for Region {
    fn drop(&mut self) {
        let mut state = self.0.state();
        if let Some((_, Access::RemoteRead)) = state.regions.remove(&self.1) {
            state.withdrawn.insert(self.1);
        }
    }
}

pub(crate) struct Queue {
    nic: Nic,
    end: usize,
}

impl Queue {
    pub(super) fn limits(&self) -> Limits {
        self.nic.state().limits
    }

    pub(super) fn max_reads(&self) -> usize {
        (self.limits().depth / 16).max(1)
    }

    /// # Safety
    /// The local memory stays valid until the requests complete or the queue is dropped.
    pub(super) unsafe fn post(
        &mut self,
        requests: &[WorkRequest],
        sges: &[Sge],
    ) -> Result<(), String> {
        let max_reads = self.max_reads();
        let state = &mut *self.nic.state();
        for request in requests {
            let direction = if request.is_read { Direction::FromPeer } else { Direction::ToPeer };
            let [ours, _] = needs(direction);
            let (sges, limits) = (&sges[request.sges.clone()], state.limits);
            let total: usize = sges.iter().map(|sge| sge.length as usize).sum();
            assert!(
                sges.len() <= limits.max_sge && total <= limits.max_message,
                "{request:?} of {total}"
            );
            assert!(!request.inline || total <= limits.max_inline, "{request:?} of {total}");
            if direction == Direction::FromPeer {
                let in_flight = state.pairs[self.end].in_flight.iter();
                let reads = in_flight.filter(|flight| flight.direction == direction).count();
                assert!(reads < max_reads && sges.len() == 1 && !request.inline, "{request:?}");
            }
            let mut flight = InFlight {
                direction,
                request: request.clone(),
                inline: Vec::new(),
                packets: Vec::new(),
            };
            let mut to = request.address as usize;
            for sge in sges {
                let (mut from, mut left) = (sge.address as usize, sge.length as usize);
                assert!(left > 0 && state.allows(sge.key, from, left, ours), "{sge:?}");
                if request.inline {
                    // SAFETY: it is registered, and so valid.
                    let bytes = unsafe { std::slice::from_raw_parts(from as *const u8, left) };
                    from = flight.inline.len();
                    flight.inline.extend_from_slice(bytes);
                }
                while left > 0 {
                    let len = left.min(state.rng.usize(1..=total / 2 + 1));
                    flight.packets.push(Packet {
                        local: from,
                        local_key: (!request.inline).then_some(sge.key),
                        remote: to,
                        len,
                    });
                    (from, to, left) = (from + len, to + len, left - len);
                }
            }
            state.rng.shuffle(&mut flight.packets);
            let pair = &mut state.pairs[self.end];
            pair.in_flight.push_back(flight);
            pair.entries.push_back(request.id);
            assert!(pair.entries.len() <= limits.depth, "the send queue overflowed");
        }
        Ok(())
    }

    pub(super) fn poll(&mut self) -> Result<Option<u64>, String> {
        let pair = &mut self.nic.state().pairs[self.end];
        match pair.completions.pop_front() {
            Some(id) => {
                while pair.entries.pop_front() != Some(id) {}
                Ok(Some(id))
            }
            None if pair.broken && !pair.in_flight.is_empty() => {
                Err("the model's cable is cut".into())
            }
            None => Ok(None),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.nic.state().pairs[self.end].dropped = true;
    }
}
