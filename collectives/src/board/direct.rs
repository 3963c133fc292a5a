//! Collectives whose data goes straight between the ranks' own buffers. For long blocks.
//!
//! Two turns: in the first, ranks post their addresses and then share the copying and combining;
//! the second tells each that the others have let go of its buffers.

use super::{
    Board, Exchange,
    fold::{GRAIN, share},
    turns::Turns,
};
use crate::Result;
use ringbell_transport::{COLLECTIVE_CONTEXT, Endpoint, is_dumpable, mark_defined};
use ringbell_typecache::{Kernel, RawBuffer};
use std::ops::Range;

/// What a rank reads from all peers before it combines: enough to hide the cost of the system
/// calls, and little enough to stay in its cache.
const BATCH_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 64 << 10;
/// Keeps the engine from being locked for long.
const MAX_COPY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Way {
    /// Reads from the peer's input.
    Pull,
    /// Writes to the peer's output.
    Push,
}

/// What a rank posts in the first turn.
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
    /// The rank has posted its buffers in this turn.
    unsafe fn of(turns: &Turns, rank: usize) -> Buffers {
        // SAFETY: the caller's promise, and a post is aligned for addresses.
        unsafe { turns.post_of(rank, size_of::<Buffers>()).cast::<Buffers>().read() }
    }
}

/// Copies between `local` and this part of a peer's buffer.
///
/// # Safety
/// The peer has posted its addresses in this turn, and both ends are valid for `part`.
unsafe fn transfer(
    turns: &Turns,
    endpoint: &Endpoint,
    way: Way,
    peer: usize,
    part: Range<usize>,
    local: *const u8,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let Buffers { input, output, .. } = unsafe { Buffers::of(turns, peer) };
    let rank = turns.job_rank(peer);
    for at in part.clone().step_by(MAX_COPY_BYTES) {
        let (local, len) = (local.wrapping_add(at - part.start), MAX_COPY_BYTES.min(part.end - at));
        let mut worker = endpoint.lock();
        // SAFETY: the caller's promise.
        let copied = unsafe {
            match way {
                Way::Pull => worker.read_peer(rank, input + at, local.cast_mut(), len),
                Way::Push => worker.write_peer(rank, output + at, local, len),
            }
        };
        if !copied {
            worker.check_in(COLLECTIVE_CONTEXT, rank)?;
            let cause = "the kernel refused a copy to or from its buffer: it is exiting, a count runs \
                         past the buffer's end, or it changed its credentials during the call";
            return Err(worker.lost(rank, cause).into());
        }
    }
    Ok(())
}

impl Board {
    /// # Safety
    /// The buffers must be valid, here and in the other methods.
    #[inline(never)]
    pub(super) unsafe fn run_direct(&mut self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let (rank, mut worker) = (self.turns.rank(), endpoint.lock());
        if x.sources.contains(&rank) {
            worker.note_remote_copy(x.input, x.input_offset(x.targets.end - 1) + x.bytes);
        }
        // The root of a scatter in place has no output.
        let has_output = x.targets.contains(&rank) && !(x.scatters && x.in_place);
        let blocks = if x.kernel.is_some() { 1 } else { x.sources.len() };
        let output = RawBuffer::contiguous(x.output, if has_output { blocks * x.bytes } else { 0 });
        if has_output {
            worker.note_remote_copy(x.output, output.len());
        }
        // A process may stop being dumpable at any time, as when it changes its user.
        let is_reachable = is_dumpable()
            && self.turns.peers().all(|peer| worker.can_copy(self.turns.job_rank(peer)));
        drop(worker);
        let (input, output_at) = (x.input.expose_provenance(), x.output.expose_provenance());
        // SAFETY: a post is aligned for addresses. All peers have posted theirs, for the same call.
        unsafe {
            self.turns.post(endpoint, size_of::<Buffers>(), |post| {
                post.cast::<Buffers>().write(Buffers { input, output: output_at, is_reachable })
            })?;
            self.turns.wait_for_all(endpoint)?;
            self.direct = is_reachable
                && self.turns.peers().all(|peer| Buffers::of(&self.turns, peer).is_reachable);
            if !self.direct {
                self.turns.finish(endpoint);
                return self.run_posted(endpoint, x);
            }
            match x.kernel {
                Some(kernel) => self.combine(endpoint, x, kernel)?,
                None => self.copy(endpoint, x)?,
            }
        }
        self.turns.finish(endpoint);
        self.turns.post(endpoint, 0, |_| {})?;
        self.turns.wait_for_all(endpoint)?;
        self.turns.finish(endpoint);
        mark_defined(&output, 0..output.len());
        Ok(())
    }

    unsafe fn copy(&self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let (turns, rank) = (&self.turns, self.turns.rank());
        // The first bytes of each block are pushed and the rest pulled, so that all ranks have work.
        let pushed = match (x.sources.len(), x.targets.len()) {
            (1, _) if !x.scatters => x.bytes / turns.size(),
            (_, 1) => x.bytes,
            _ => 0,
        };
        // SAFETY: these are parts of the blocks that the call names.
        unsafe {
            for peer in turns.peers() {
                if x.sources.contains(&rank) && x.targets.contains(&peer) {
                    let (from, to) = (x.input.add(x.input_offset(peer)), x.output_offset(rank));
                    transfer(turns, endpoint, Way::Push, peer, to..to + pushed, from)?;
                }
                if x.targets.contains(&rank) && x.sources.contains(&peer) {
                    let (from, to) =
                        (x.input_offset(rank), x.output.add(x.output_offset(peer) + pushed));
                    transfer(turns, endpoint, Way::Pull, peer, from + pushed..from + x.bytes, to)?;
                }
            }
            if x.targets.contains(&rank) {
                x.copy_own(rank, 0..x.bytes);
            }
        }
        Ok(())
    }

    /// The part of the result that this rank works out.
    fn own_part(&self, x: &Exchange) -> Range<usize> {
        let (size, rank) = (self.turns.size(), self.turns.rank());
        if x.scatters {
            return 0..x.bytes;
        }
        // A lone target need not send its part anywhere, so it takes two shares.
        let start = |rank| rank + usize::from(x.targets.len() == 1 && rank > x.targets.start);
        share(x.bytes, start(rank)..start(rank + 1), start(size))
    }

    unsafe fn combine(&mut self, endpoint: &Endpoint, x: &Exchange, kernel: Kernel) -> Result<()> {
        let (own, turns, rank) = (self.own_part(x), &self.turns, self.turns.rank());
        let chunk = MIN_READ_BYTES.max(BATCH_BYTES / (turns.size() - 1)) / GRAIN * GRAIN;
        let spare = self.spare.reserve((turns.size() - 1) * chunk);
        for at in own.clone().step_by(chunk) {
            let (len, from) = (chunk.min(own.end - at), x.input_offset(rank) + at);
            // SAFETY: only this rank touches this part of anyone's buffers.
            unsafe {
                for (index, peer) in turns.peers().enumerate() {
                    self.fold.operands[peer] = spare.add(index * chunk);
                    transfer(
                        turns,
                        endpoint,
                        Way::Pull,
                        peer,
                        from..from + len,
                        spare.add(index * chunk),
                    )?;
                }
                self.fold.operands[rank] = x.input.add(from);
                let result = if x.targets.contains(&rank) { x.output.add(at) } else { spare };
                self.fold.apply(kernel, result, len, None);
                for peer in turns.peers().filter(|peer| !x.scatters && x.targets.contains(peer)) {
                    transfer(turns, endpoint, Way::Push, peer, at..at + len, result)?;
                }
            }
        }
        Ok(())
    }
}
