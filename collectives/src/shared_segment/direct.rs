//! Collectives whose data goes straight between the ranks' own buffers. For very long blocks,
//! in blocking calls on one machine.
//!
//! They take two rounds. In the first, the ranks publish their addresses and then share the copying
//! and reducing. The second tells each rank that its peers are done with its buffers.
//!
//! A rank whose call fails has no second round to tell it that. It sets `withdrawn`, and waits until
//! no peer is `copying`. A peer sets its flag before it reads `withdrawn`, so one sees the other.
#![allow(unsafe_code)]

use super::{
    OpenSegment,
    driver::Poll,
    exchange::Exchange,
    reduce::{GRAIN, share},
    rounds::Rounds,
};
use crate::Result;
use ringbell_transport::{COLLECTIVE_CONTEXT, Endpoint, Worker, is_dumpable, mark_defined};
use ringbell_typecache::{Kernel, RawBuffer};
use std::{ops::Range, sync::atomic::Ordering::SeqCst};

/// Past this many bytes in a block, the data has left its sender's cache, and one copy by the
/// kernel beats two of ours.
const DIRECT_BYTES: usize = 4 << 20;
/// The bytes that a rank reads from all peers before it reduces them: enough to hide the cost of
/// the system calls, and few enough to stay in its cache.
const BATCH_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 64 << 10;
/// One copy keeps other threads from using the endpoint, so it must not take long.
const MAX_COPY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Direction {
    /// Reads from the peer's input.
    Pull,
    /// Writes to the peer's output.
    Push,
}

/// What a rank publishes in the first round.
#[derive(Clone, Copy)]
#[repr(C)]
struct Buffers {
    input: usize,
    output: usize,
    /// The kernel still lets peers copy to and from this rank, and this rank to and from them.
    is_reachable: bool,
}

impl Buffers {
    /// # Safety
    /// The rank has published its buffers in this round.
    unsafe fn of(rounds: &Rounds, rank: usize) -> Buffers {
        // SAFETY: the caller's promise, and a payload is aligned for addresses.
        unsafe { rounds.payload(rank, size_of::<Buffers>()).cast::<Buffers>().read() }
    }
}

/// Whether the kernel lets this rank read and write all its peers.
/// `probes` has the job rank of each peer, and the `Layout::probe_address` that it has sent.
pub(super) fn reaches_all(worker: &mut Worker, probes: &[(usize, usize)]) -> bool {
    let mut word = [0u8; 8];
    // SAFETY: the peer has mapped the probe for this purpose, and `word` is as long.
    probes.iter().all(|&(peer, address)| unsafe {
        worker.read_peer(peer, address, word.as_mut_ptr(), word.len())
            && worker.write_peer(peer, address, word.as_ptr(), word.len())
    })
}

/// Copies between `local` and this part of a peer's buffer.
///
/// # Safety
/// The peer has published its addresses in this round, and both ends are valid for `part`.
unsafe fn transfer(
    rounds: &Rounds,
    endpoint: &Endpoint,
    direction: Direction,
    peer: usize,
    part: Range<usize>,
    local: *const u8,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let Buffers { input, output, .. } = unsafe { Buffers::of(rounds, peer) };
    let rank = rounds.job_rank(peer);
    for at in part.clone().step_by(MAX_COPY_BYTES) {
        let (local, len) = (local.wrapping_add(at - part.start), MAX_COPY_BYTES.min(part.end - at));
        endpoint.with(|worker| {
            // SAFETY: the caller's promise.
            let copied = unsafe {
                match direction {
                    Direction::Pull => worker.read_peer(rank, input + at, local.cast_mut(), len),
                    Direction::Push => worker.write_peer(rank, output + at, local, len),
                }
            };
            if copied {
                return Ok(());
            }
            worker.check_in(COLLECTIVE_CONTEXT, rank)?;
            let cause = "the kernel refused a copy to or from its buffer: it is exiting, a count runs \
                         past the buffer's end, or it changed its credentials during the call";
            Err(worker.lost(rank, cause))
        })?;
    }
    Ok(())
}

/// Returns once no peer touches this rank's buffers any more.
#[cold]
fn withdraw_buffers(rounds: &Rounds, endpoint: &Endpoint) {
    rounds.layout.withdrawn().store(1, SeqCst);
    for peer in rounds.peers() {
        endpoint.wait_until(|worker| {
            worker.poll_again();
            let is_copying = rounds.layout.copying(peer).load(SeqCst) != 0;
            (!is_copying || worker.check(rounds.job_rank(peer)).is_err()).then_some(())
        });
    }
}

impl OpenSegment {
    #[inline(always)]
    pub(super) fn prefers_direct(&self, x: &Exchange) -> bool {
        // A slot that many ranks read costs little more than one copy for each of them.
        let has_one_reader =
            || self.rounds.is_pair() || x.scatters || x.targets.len() == 1 && x.kernel.is_none();
        x.bytes > DIRECT_BYTES && self.direct && has_one_reader()
    }

    /// Returns false on all ranks, with no data moved, if the kernel now refuses any of them.
    ///
    /// # Safety
    /// The buffers must be valid, here and in the other methods.
    #[inline(never)]
    pub(super) unsafe fn try_direct(&mut self, endpoint: &Endpoint, x: &Exchange) -> Poll<bool> {
        // SAFETY: the caller's promise.
        let result = unsafe { self.run_rounds(endpoint, x) };
        result.inspect_err(|_| withdraw_buffers(&self.rounds, endpoint))
    }

    /// Does this rank's share of the copying, unless a peer has withdrawn its buffers.
    unsafe fn access_peers(&mut self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let (layout, rank) = (self.rounds.layout.clone(), self.rounds.rank());
        layout.copying(rank).store(1, SeqCst);
        // SAFETY: the caller's promise; and no peer returns while this rank is copying.
        let result = (layout.withdrawn().load(SeqCst) == 0).then(|| unsafe {
            match x.kernel {
                Some(kernel) => self.combine(endpoint, x, kernel),
                None => self.copy(endpoint, x),
            }
        });
        layout.copying(rank).store(0, SeqCst);
        result.unwrap_or_else(|| Err(endpoint.wait_until(|worker| self.rounds.failure(worker))))
    }

    unsafe fn run_rounds(&mut self, mut endpoint: &Endpoint, x: &Exchange) -> Poll<bool> {
        let rank = self.rounds.rank();
        // The root of a scatter in place has no output.
        let has_output = x.targets.contains(&rank) && !(x.scatters && x.in_place);
        let blocks = if x.kernel.is_some() { 1 } else { x.sources.len() };
        let output = RawBuffer::contiguous(x.output, if has_output { blocks * x.bytes } else { 0 });
        let is_reachable = endpoint.with(|worker| {
            // A process may stop being dumpable at any time, as when it changes its user.
            is_dumpable()
                && self.rounds.peers().all(|peer| worker.can_copy(self.rounds.job_rank(peer)))
        });
        let (input, output_at) = (x.input.expose_provenance(), x.output.expose_provenance());
        // SAFETY: a payload is aligned for addresses. Peers publish theirs for the same call.
        unsafe {
            self.rounds.publish(&mut endpoint, size_of::<Buffers>(), |slot| {
                slot.cast::<Buffers>().write(Buffers { input, output: output_at, is_reachable })
            })?;
            self.rounds.wait_for_all(&mut endpoint)?;
            self.direct = is_reachable
                && self.rounds.peers().all(|peer| Buffers::of(&self.rounds, peer).is_reachable);
            if !self.direct {
                self.rounds.finish(&mut endpoint);
                return Ok(false);
            }
            self.access_peers(endpoint, x)?;
        }
        self.rounds.finish(&mut endpoint);
        self.rounds.publish(&mut endpoint, 0, |_| {})?;
        self.rounds.wait_for_all(&mut endpoint)?;
        self.rounds.finish(&mut endpoint);
        mark_defined(&output, 0..output.len());
        Ok(true)
    }

    unsafe fn copy(&self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let (rounds, rank) = (&self.rounds, self.rounds.rank());
        // The first bytes of each block are pushed and the rest pulled, so that all ranks have
        // work.
        let pushed = match (x.sources.len(), x.targets.len()) {
            (1, _) if !x.scatters => x.bytes / rounds.size(),
            (_, 1) => x.bytes,
            _ => 0,
        };
        // SAFETY: these are parts of the blocks that the call names.
        unsafe {
            for peer in rounds.peers() {
                if x.sources.contains(&rank) && x.targets.contains(&peer) {
                    let (from, to) = (x.input.add(x.input_offset(peer)), x.output_offset(rank));
                    transfer(rounds, endpoint, Direction::Push, peer, to..to + pushed, from)?;
                }
                if x.targets.contains(&rank) && x.sources.contains(&peer) {
                    let (from, to) =
                        (x.input_offset(rank), x.output.add(x.output_offset(peer) + pushed));
                    let pulled = from + pushed..from + x.bytes;
                    transfer(rounds, endpoint, Direction::Pull, peer, pulled, to)?;
                }
            }
            if x.targets.contains(&rank) {
                x.copy_own(rank, 0..x.bytes);
            }
        }
        Ok(())
    }

    /// The part of the result that this rank computes.
    fn own_part(&self, x: &Exchange) -> Range<usize> {
        let (size, rank) = (self.rounds.size(), self.rounds.rank());
        if x.scatters {
            return 0..x.bytes;
        }
        // A lone target need not send its part anywhere, so it takes two shares.
        let start = |rank| rank + usize::from(x.targets.len() == 1 && rank > x.targets.start);
        share(x.bytes, start(rank)..start(rank + 1), start(size))
    }

    unsafe fn combine(&mut self, endpoint: &Endpoint, x: &Exchange, kernel: Kernel) -> Result<()> {
        let (own, rounds, rank) = (self.own_part(x), &self.rounds, self.rounds.rank());
        let chunk = MIN_READ_BYTES.max(BATCH_BYTES / (rounds.size() - 1)) / GRAIN * GRAIN;
        let spare = self.spare.reserve((rounds.size() - 1) * chunk);
        for at in own.clone().step_by(chunk) {
            let (len, from) = (chunk.min(own.end - at), x.input_offset(rank) + at);
            // SAFETY: only this rank touches this part of anyone's buffers.
            unsafe {
                for (index, peer) in rounds.peers().enumerate() {
                    let operand = spare.add(index * chunk);
                    self.reduction.operands[peer] = operand;
                    transfer(rounds, endpoint, Direction::Pull, peer, from..from + len, operand)?;
                }
                self.reduction.operands[rank] = x.input.add(from);
                let result = if x.targets.contains(&rank) { x.output.add(at) } else { spare };
                self.reduction.apply(kernel, result, len, None);
                for peer in rounds.peers().filter(|peer| !x.scatters && x.targets.contains(peer)) {
                    transfer(rounds, endpoint, Direction::Push, peer, at..at + len, result)?;
                }
            }
        }
        Ok(())
    }
}
