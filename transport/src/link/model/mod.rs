//! An RDMA fabric in one thread, for tests: seeded, and with every reordering that verbs allows.
//!
//! It delays writes and reads, lands their bytes in any order, lets later ones overtake, reads a
//! source as late as it can, completes a write before the target's processor sees it, and panics
//! where hardware would refuse. This file moves the bytes, and `port.rs` is what a link calls.
#![allow(unsafe_code)]

mod port;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::Rail;
use crate::verbs::{Access, Atomic, Limits, Opcode, QueueStatus, WorkRequest};

/// Bytes that land together.
struct Packet {
    local: usize,
    /// None if the write was inline, and `local` counts into its copy.
    local_key: Option<u32>,
    remote: usize,
    len: usize,
}

struct InFlight {
    request: WorkRequest,
    inline: Vec<u8>,
    packets: Vec<Packet>,
}

#[derive(Default)]
struct Pair {
    port: usize,
    /// The pair at the other end.
    peer: usize,
    limits: Option<Limits>,
    status: Arc<QueueStatus>,
    in_flight: VecDeque<InFlight>,
    /// For each work request that no polled completion has covered yet: whether it is signalled.
    entries: VecDeque<bool>,
    receives: usize,
    broken: bool,
    dropped: bool,
}

enum Completion {
    Send,
    Receive,
    Failure,
}

#[derive(Default)]
struct Port {
    network: u8,
    /// Its endpoint has other ports too.
    is_one_of_several: bool,
    /// Not yet polled, each with its pair.
    completions: Vec<(usize, Completion)>,
    completion_entries: usize,
    is_armed: bool,
    /// How often a completion has found it armed.
    notifications: usize,
    /// Writes that the port has acknowledged, and that its processor does not see yet.
    invisible: Vec<(usize, Vec<u8>)>,
    bytes: usize,
}

impl Port {
    fn complete(&mut self, pair: usize, completion: Completion) {
        self.completions.push((pair, completion));
        self.notifications += usize::from(std::mem::take(&mut self.is_armed));
    }

    fn make_visible(&mut self) {
        for (address, bytes) in self.invisible.drain(..) {
            // SAFETY: it is registered, and so valid: deregistering calls this first.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as _, bytes.len()) };
        }
    }
}

struct Region {
    port: usize,
    span: Range<usize>,
    access: Access,
}

struct State {
    rng: fastrand::Rng,
    limits: Limits,
    is_always_relaxed: bool,
    /// The percentage of registrations that fail.
    refusals: u8,
    regions: BTreeMap<u32, Region>,
    keys: u32,
    /// The keys of windows that are gone. A peer may use one late, and that fails its connection.
    withdrawn: BTreeSet<u32>,
    ports: Vec<Port>,
    pairs: Vec<Pair>,
}

/// The registrations that allow an operation, on the local and on the remote side.
fn needs(opcode: Opcode) -> [&'static [Access]; 2] {
    use Access::{Grant, Local, Receive, Ring, Send, Window};
    match opcode {
        Opcode::Read => [&[Local, Receive], &[Ring, Window, Send, Receive]],
        Opcode::Atomic(_) => [&[Local], &[Window]],
        _ => [&[Local, Send, Receive], &[Ring, Window, Grant]],
    }
}

impl State {
    /// How those bytes are registered on the port, if by one of `allowed`.
    fn access(
        &self,
        port: usize,
        key: u32,
        at: Range<usize>,
        allowed: &[Access],
    ) -> Option<Access> {
        let region = self.regions.get(&key).filter(|region| region.port == port)?;
        let covers = region.span.start <= at.start && at.end <= region.span.end;
        (covers && allowed.contains(&region.access)).then_some(region.access)
    }

    fn land_one(&mut self, end: usize) {
        let (port, their_port) = (self.pairs[end].port, self.pairs[self.pairs[end].peer].port);
        let overtaking = self.pairs[end].in_flight.len().min(3);
        let index = self.rng.usize(..overtaking);
        let (earlier, flight) = self.pairs[end].in_flight.make_contiguous().split_at_mut(index);
        let flight = &mut flight[0];
        let WorkRequest { opcode, key, .. } = flight.request;
        // Verbs lets a write pass a read, but not a read pass a write.
        let is_landing_write = |it: &InFlight| !it.request.opcode.reads() && !it.packets.is_empty();
        if flight.packets.is_empty() || opcode.reads() && earlier.iter().any(is_landing_write) {
            return;
        }
        if self.withdrawn.contains(&key) {
            self.pairs[end].broken = true;
            return;
        }
        let Packet { local, local_key, remote, len } = flight.packets.pop().expect("it has one");
        let ours = local_key.map_or_else(|| flight.inline[local..].as_mut_ptr(), |_| local as _);
        let [our_needs, their_needs] = needs(opcode);
        assert!(
            local_key
                .is_none_or(|key| self.access(port, key, local..local + len, our_needs).is_some()),
            "a buffer was deregistered before its work request completed"
        );
        let access = self.access(their_port, key, remote..remote + len, their_needs);
        let access = access.expect("an access outside its region");
        self.ports[port].bytes += len;
        let (target, theirs) = (&mut self.ports[their_port], remote as *mut u8);
        // The tests look at a window as soon as its put is complete. A notice would come first.
        let needs_fence = self.is_always_relaxed || target.is_one_of_several;
        let lingers = access == Access::Grant || access == Access::Window && needs_fence;
        if opcode.reads() || !lingers && !self.is_always_relaxed {
            target.make_visible();
        }
        // SAFETY: both sides are registered, and so valid.
        unsafe {
            match opcode {
                Opcode::Read => std::ptr::copy_nonoverlapping(theirs, ours, len),
                Opcode::Atomic(atomic) => {
                    let old = theirs.cast::<u64>().read();
                    ours.cast::<u64>().write_unaligned(old);
                    theirs.cast::<u64>().write(match atomic {
                        Atomic::FetchAdd(addend) => old.wrapping_add(addend),
                        Atomic::CompareSwap { expected, new } if old == expected => new,
                        Atomic::CompareSwap { .. } => old,
                    });
                }
                _ if lingers => {
                    target.invisible.push((remote, std::slice::from_raw_parts(ours, len).to_vec()))
                }
                _ => std::ptr::copy_nonoverlapping(ours, theirs, len),
            }
        }
    }

    /// Completes the work requests at the head of a queue whose bytes have all landed.
    fn complete_landed(&mut self, end: usize) {
        let (port, peer) = (self.pairs[end].port, self.pairs[end].peer);
        while let Some(landed) = self.pairs[end].in_flight.pop_front_if(|it| it.packets.is_empty())
        {
            if landed.request.opcode == Opcode::WriteWithImmediate {
                let theirs = &mut self.pairs[peer];
                theirs.receives = theirs.receives.checked_sub(1).expect("no receive was posted");
                self.ports[theirs.port].complete(peer, Completion::Receive);
            }
            if landed.request.signalled {
                self.ports[port].complete(end, Completion::Send);
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Fabric(Arc<Mutex<State>>);

impl Fabric {
    pub(crate) fn new(seed: u64, limits: Limits, is_always_relaxed: bool) -> Self {
        let (regions, withdrawn, ports, pairs) = Default::default();
        let (rng, refusals, keys) = (fastrand::Rng::with_seed(seed), 0, 0);
        let state = State {
            rng,
            limits,
            is_always_relaxed,
            refusals,
            regions,
            keys,
            withdrawn,
            ports,
            pairs,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::base::lock(&self.0)
    }

    /// The ports of one more endpoint, on these networks. Ports are numbered in the order of making.
    pub(crate) fn rails(&self, networks: &[u8]) -> Vec<Rail> {
        let add = |&network: &u8| {
            let (ports, is_one_of_several) = (&mut self.state().ports, networks.len() > 1);
            ports.push(Port { network, is_one_of_several, ..Port::default() });
            let nic = port::ModelPort { fabric: self.clone(), number: ports.len() - 1 };
            Rail { nic: Arc::new(nic), network }
        };
        networks.iter().map(add).collect()
    }

    pub(crate) fn refuse_registrations(&self, percent: u8) {
        self.state().refusals = percent;
    }

    /// How many registrations of users' buffers there are.
    pub(crate) fn registrations(&self) -> usize {
        let is_users = |it: &&Region| !matches!(it.access, Access::Local | Access::Ring);
        self.state().regions.values().filter(is_users).count()
    }

    /// What a port's rings and queues pin, by the sizes of mlx5.
    #[cfg(test)]
    pub(crate) fn pinned_bytes(&self, port: usize) -> usize {
        let state = self.state();
        let rings = state.regions.values().filter(|region| region.port == port);
        let rings = rings.map(|it| it.span.len().next_multiple_of(rustix::param::page_size()));
        let pairs = state.pairs.iter().filter(|pair| pair.port == port && !pair.dropped);
        let queues = pairs.clone().filter_map(|pair| pair.limits).map(super::rdma::queue_bytes);
        let used: usize = pairs.filter_map(|it| Some(it.limits?.depth + it.receives)).sum();
        let capacity = state.ports[port].completion_entries;
        let completions = used.div_ceil(capacity) * (capacity + 1).next_power_of_two() * 64;
        rings.chain(queues).sum::<usize>() + completions
    }

    /// The bytes that a port's own work requests have moved.
    pub(crate) fn bytes_moved(&self, port: usize) -> usize {
        self.state().ports[port].bytes
    }

    /// How often a completion would have woken the port's endpoint.
    pub(crate) fn notifications(&self, port: usize) -> usize {
        self.state().ports[port].notifications
    }

    /// Breaks every queue pair on that network, or on all, whatever it has in flight.
    pub(crate) fn cut(&self, network: Option<u8>) {
        let State { pairs, ports, .. } = &mut *self.state();
        for pair in pairs {
            pair.broken |= network.is_none_or(|network| ports[pair.port].network == network);
        }
    }

    /// Lets some time pass.
    pub(crate) fn tick(&self) {
        let state = &mut *self.state();
        for end in 0..state.pairs.len() {
            let pair = &state.pairs[end];
            if pair.in_flight.is_empty() || pair.dropped {
                continue;
            }
            if pair.broken || state.pairs[pair.peer].dropped {
                // The retries take their time.
                if state.rng.u8(..8) == 0 {
                    state.ports[pair.port].complete(end, Completion::Failure);
                }
                continue;
            }
            for _ in 0..state.rng.usize(..8) {
                // Bytes may have landed whose acknowledgement is lost when the cable is cut.
                if state.rng.bool() {
                    state.complete_landed(end);
                }
                if !(state.pairs[end].broken || state.pairs[end].in_flight.is_empty()) {
                    state.land_one(end);
                }
            }
        }
    }
}
