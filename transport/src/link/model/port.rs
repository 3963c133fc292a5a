//! The model's ports and queue pairs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Completion, Fabric, InFlight, Packet, Pair, Region, needs};
use crate::link::rdma::{Nic, Queue};
use crate::memory::Registrar;
use crate::verbs::{
    Access, Address, Device, Limits, Opcode, QueueStatus, RECEIVES, Sge, WorkRequest,
};

pub(super) struct ModelPort {
    pub(super) fabric: Fabric,
    pub(super) number: usize,
}

impl Registrar for ModelPort {
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<(u32, u32, Box<dyn Send + Sync>), String> {
        let state = &mut *self.fabric.state();
        if state.rng.u8(..100) < state.refusals {
            return Err("the model refuses".into());
        }
        state.keys += 1;
        let key = state.keys;
        state.regions.insert(key, Region { port: self.number, span, access });
        Ok((key, key, Box::new(ModelRegion(self.fabric.clone(), key))))
    }

    fn has_failed(&self) -> bool {
        false
    }
}

struct ModelRegion(Fabric, u32);

impl Drop for ModelRegion {
    fn drop(&mut self) {
        let mut state = self.0.state();
        let region = state.regions.remove(&self.1).expect("it was registered");
        if matches!(region.access, Access::Window | Access::Grant) {
            state.ports[region.port].make_visible();
        }
        if region.access == Access::Window {
            state.withdrawn.insert(self.1);
        }
    }
}

impl Nic for ModelPort {
    fn queue_pair(
        self: Arc<Self>,
        wanted: Limits,
        completions: usize,
    ) -> Result<Box<dyn Queue>, String> {
        let state = &mut *self.fabric.state();
        let (limits, port) = (state.limits.min(wanted), self.number);
        state.ports[port].completion_entries = completions;
        let pair = state.pairs.push_mut(Pair { port, limits: Some(limits), ..Pair::default() });
        let (status, end) = (pair.status.clone(), state.pairs.len() - 1);
        Ok(Box::new(ModelQueue { fabric: self.fabric.clone(), end, limits, status }))
    }

    fn poll(&self) {
        let state = &mut *self.fabric.state();
        for (end, completion) in state.ports[self.number].completions.drain(..) {
            let Pair { status, entries, .. } = &mut state.pairs[end];
            match completion {
                Completion::Send => {
                    while entries.pop_front() == Some(false) {}
                    status.count(false);
                }
                Completion::Receive => status.count(true),
                Completion::Failure => status.fail(|| "the model's cable is cut".into()),
            }
        }
    }

    fn arm(&self) {
        self.fabric.state().ports[self.number].is_armed = true;
    }

    fn has_atomics(&self) -> bool {
        true
    }

    fn is_always_relaxed(&self) -> bool {
        self.fabric.state().is_always_relaxed
    }

    fn is_down(&self) -> bool {
        false
    }

    fn device(&self) -> Option<&Device> {
        None
    }
}

struct ModelQueue {
    fabric: Fabric,
    end: usize,
    limits: Limits,
    status: Arc<QueueStatus>,
}

impl Queue for ModelQueue {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn address(&self) -> Address {
        let mut address = Address::default();
        address.queue_pair = self.end as u32;
        address
    }

    fn status(&self) -> &Arc<QueueStatus> {
        &self.status
    }

    fn connect(&mut self, peer: &Address, _: Duration) -> Result<(), String> {
        let (state, peer) = (&mut *self.fabric.state(), peer.queue_pair as usize);
        let [ours, theirs] = [self.end, peer].map(|end| state.ports[state.pairs[end].port].network);
        assert_eq!(ours, theirs, "the two ports are on different networks");
        state.pairs[self.end].peer = peer;
        Ok(())
    }

    unsafe fn post(&mut self, requests: &[WorkRequest], sges: &[Sge]) {
        let state = &mut *self.fabric.state();
        for request in requests {
            assert!(request.fits(sges, self.limits), "{request:?} {sges:?}");
            let (pair, sges) = (&state.pairs[self.end], &sges[request.sges.clone()]);
            let reads = pair.in_flight.iter().filter(|it| it.request.opcode.reads()).count();
            assert!(!request.opcode.reads() || reads < self.limits.max_reads, "too many reads");
            let total: usize = sges.iter().map(|sge| sge.length as usize).sum();
            let (mut inline, mut packets, mut to) =
                (Vec::new(), Vec::new(), request.address as usize);
            for sge in sges {
                let (mut from, mut left) = (sge.address as usize, sge.length as usize);
                let [allowed, _] = needs(request.opcode);
                assert!(state.access(pair.port, sge.key, from..from + left, allowed).is_some());
                if request.inline {
                    // SAFETY: it is registered, and so valid.
                    let bytes = unsafe { std::slice::from_raw_parts(from as *const u8, left) };
                    from = inline.len();
                    inline.extend_from_slice(bytes);
                }
                while left > 0 {
                    let len = match request.opcode {
                        Opcode::Atomic(_) => left,
                        _ => left.min(state.rng.usize(1..=total / 2 + 1)),
                    };
                    let local_key = (!request.inline).then_some(sge.key);
                    packets.push(Packet { local: from, local_key, remote: to, len });
                    (from, to, left) = (from + len, to + len, left - len);
                }
            }
            state.rng.shuffle(&mut packets);
            let pair = &mut state.pairs[self.end];
            pair.in_flight.push_back(InFlight { request: request.clone(), inline, packets });
            pair.entries.push_back(request.signalled);
            assert!(pair.entries.len() <= self.limits.depth, "the send queue overflowed");
        }
    }

    fn post_receive(&mut self) {
        let pair = &mut self.fabric.state().pairs[self.end];
        pair.receives += 1;
        assert!(pair.receives <= RECEIVES, "the receive queue overflowed");
    }
}

impl Drop for ModelQueue {
    fn drop(&mut self) {
        self.fabric.state().pairs[self.end].dropped = true;
    }
}
