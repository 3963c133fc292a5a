//! The messages between an origin and a target's service. Every command gets one reply, in order.
//!
//! ```text
//! command: | head | runs of the target … | packed operand … |
//! reply:   | verdict | packed result … |
//! ```

use crate::{
    LockKind, Update,
    access::Access,
    update::{Action, CHUNK, Effect},
};
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use ringbell_transport::{self as transport, Envelope, Mode, Request, Worker};
use ringbell_typecache::{Element, Op, Piece, RawBuffer};
use std::ops::Range;

/// The tags on a window's context.
pub(crate) const COMMAND: i32 = 0;
pub(crate) const REPLY: i32 = 1;
pub(crate) const POSTED: i32 = 2;
pub(crate) const COMPLETED: i32 = 3;
pub(crate) const CLOSING: i32 = 4;

const PUT: u8 = 0;
const GET: u8 = 1;
const KEEP: u8 = 2;
const REPLACE: u8 = 3;
const SWAP: u8 = 4;
const REDUCE: u8 = 5;
const LOCK: u8 = 6;
const UNLOCK: u8 = 7;

#[derive(Clone, Copy, Default, Zeroable, Pod)]
#[repr(C)]
struct Head {
    kind: u8,
    element: u8,
    op: u8,
    /// 0 or 1: whether the reply has the old bytes; for a lock, whether it is exclusive.
    flag: u8,
    runs: u32,
}

/// Pieces of one length at even distances.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Run {
    address: usize,
    /// It wraps where it is negative.
    stride: usize,
    len: u32,
    count: u32,
}

impl Run {
    fn piece(&self, index: u32) -> Piece {
        let address = self.address.wrapping_add(self.stride.wrapping_mul(index as usize));
        Piece { address, len: self.len as usize }
    }

    fn absorb(&mut self, piece: Piece) -> bool {
        if self.count == 1 {
            self.stride = piece.address.wrapping_sub(self.address);
        }
        let fits = self.piece(self.count) == piece;
        self.count += u32::from(fits);
        fits
    }
}

pub(crate) enum Command<'a> {
    Access(Order<'a>),
    Lock(LockKind),
    Unlock(LockKind),
}

/// A chunk of an access, as its target gets it.
pub(crate) struct Order<'a> {
    pub effect: Effect,
    pub fetches: bool,
    /// The sum of the pieces: whole elements, and a chunk at most.
    pub bytes: usize,
    /// As long as the effect needs.
    pub given: &'a [u8],
    runs: &'a [u8],
}

fn runs(bytes: &[u8]) -> impl Iterator<Item = Run> + Clone {
    bytes.chunks_exact(size_of::<Run>()).map(pod_read_unaligned)
}

impl Order<'_> {
    pub fn pieces(&self) -> impl Iterator<Item = Piece> + Clone {
        runs(self.runs).flat_map(|run| (0..run.count).map(move |index| run.piece(index)))
    }
}

pub(crate) fn write_lock(kind: LockKind, acquire: bool, out: &mut Vec<u8>) {
    let flag = (kind == LockKind::Exclusive).into();
    let head = Head { kind: if acquire { LOCK } else { UNLOCK }, flag, ..Head::default() };
    out.extend_from_slice(bytes_of(&head));
}

/// # Safety
/// The access's operand can be read.
pub(crate) unsafe fn write_access(access: &Access, chunk: Range<usize>, out: &mut Vec<u8>) {
    let (kind, op) = match access.effect.action {
        Action::Put => (PUT, 0),
        Action::Get => (GET, 0),
        Action::Keep => (KEEP, 0),
        Action::Replace => (REPLACE, 0),
        Action::Swap => (SWAP, 0),
        Action::Reduce(op, _) => (REDUCE, op as u8),
    };
    let (element, flag) = (access.effect.element as u8, access.fetched.is_some().into());
    let mut head = Head { kind, element, op, flag, runs: 0 };
    out.resize(size_of::<Head>(), 0);
    let mut pieces = access.theirs.pieces(chunk.clone()).peekable();
    while let Some(Piece { address, len }) = pieces.next() {
        let mut run = Run { address, stride: 0, len: len as u32, count: 1 };
        while pieces.next_if(|&piece| run.absorb(piece)).is_some() {}
        out.extend_from_slice(bytes_of(&run));
        head.runs += 1;
    }
    out[..size_of::<Head>()].copy_from_slice(bytes_of(&head));
    if let Some(given) = access.given {
        let (at, len) = (out.len(), access.effect.given(chunk.len()));
        out.resize(at + len, 0);
        // SAFETY: the caller's promise, and there is room.
        unsafe { given.pack(chunk.start, out[at..].as_mut_ptr(), len) };
    }
}

/// None if it is malformed. Its addresses are yet to be checked.
pub(crate) fn read(message: &[u8]) -> Option<Command<'_>> {
    let (head, rest) = message.split_at_checked(size_of::<Head>())?;
    let head: Head = pod_read_unaligned(head);
    let element = *Element::ALL.get(usize::from(head.element))?;
    let lock = if head.flag == 1 { LockKind::Exclusive } else { LockKind::Shared };
    let effect = match head.kind {
        LOCK => return Some(Command::Lock(lock)),
        UNLOCK => return Some(Command::Unlock(lock)),
        PUT => Effect::PUT,
        GET => Effect::GET,
        KEEP => Effect { action: Action::Keep, element },
        REPLACE => Effect { action: Action::Replace, element },
        SWAP => Effect { action: Action::Swap, element },
        REDUCE => Effect::new(Update::Reduce(*Op::ALL.get(usize::from(head.op))?), element).ok()?,
        _ => return None,
    };
    let (listed, given) = rest.split_at_checked(head.runs as usize * size_of::<Run>())?;
    let size = effect.element.size();
    // Only a pair with a gap is ever cut.
    let grain = if size == effect.element.extent() { size } else { 1 };
    let bytes = runs(listed).try_fold(0, |bytes, run| {
        let bytes = bytes + run.len as usize * run.count as usize;
        (run.len > 0 && (run.len as usize).is_multiple_of(grain) && bytes <= CHUNK).then_some(bytes)
    })?;
    let whole = if head.kind == SWAP { bytes == size } else { bytes.is_multiple_of(size) };
    let order = Order { effect, fetches: head.flag == 1, bytes, given, runs: listed };
    (whole && given.len() == effect.given(bytes)).then_some(Command::Access(order))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Done,
    Outside,
    /// This rank of the job went while it held a lock that the command needs.
    BlockedBy(usize),
}

impl Verdict {
    pub const BYTES: usize = size_of::<usize>();

    pub fn write(self, out: &mut Vec<u8>) {
        let code = match self {
            Verdict::Done => 0,
            Verdict::Outside => 1,
            Verdict::BlockedBy(rank) => rank + 2,
        };
        out.clear();
        out.extend_from_slice(&code.to_le_bytes());
    }

    pub fn read(reply: &[u8]) -> Verdict {
        match reply.first_chunk().map_or(1, |&code| usize::from_le_bytes(code)) {
            0 => Verdict::Done,
            1 => Verdict::Outside,
            code => Verdict::BlockedBy(code - 2),
        }
    }
}

/// Sends a message and forgets it. It is left empty, and keeps its room unless the send needs that.
pub(crate) fn send(
    worker: &mut Worker,
    message: &mut Vec<u8>,
    to: Envelope,
) -> transport::Result<()> {
    let buffer = RawBuffer::contiguous(message.as_mut_ptr(), message.len());
    // SAFETY: a send that is not over at once is given the bytes to keep.
    let sent = unsafe { worker.start_send(&buffer, to, Mode::Standard) }.map(|request| {
        if !request.is_immediate() {
            worker.detach(request, Some(Box::new(std::mem::take(message))));
        }
    });
    message.clear();
    sent
}

/// Ends a receive that nobody waits for any more. `owner` keeps its buffer.
pub(crate) fn give_up(worker: &mut Worker, receive: Request, owner: Option<Box<dyn Send>>) {
    worker.cancel(&receive);
    worker.detach(receive, owner);
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringbell_typecache::Datatype;

    fn column_sum() -> (Vec<u8>, Vec<Piece>) {
        let column = Datatype::vector(100, 1, -3, &Datatype::of(Element::F64)).unwrap();
        let theirs = &RawBuffer::new((1 << 20) as *mut u8, 1, &column).unwrap();
        let mut operand = [1.0f64; 100];
        let given = RawBuffer::of_slice(operand.as_mut_ptr(), operand.len());
        let effect = Effect::new(Update::Reduce(Op::Sum), Element::F64).unwrap();
        let access = Access { effect, given: Some(&given), fetched: None, theirs, bytes: 800 };
        let mut message = Vec::new();
        // SAFETY: the operand is alive.
        unsafe { write_access(&access, 0..800, &mut message) };
        (message, theirs.pieces(0..800).collect())
    }

    #[test]
    fn a_strided_target_is_one_run() {
        let (message, pieces) = column_sum();
        assert_eq!(message.len(), size_of::<Head>() + size_of::<Run>() + 800);
        let Some(Command::Access(order)) = read(&message) else { panic!("it is an access") };
        assert_eq!(order.pieces().collect::<Vec<_>>(), pieces);
    }

    #[test]
    fn a_damaged_command_is_refused_or_consistent() {
        let (mut rng, (message, _)) = (fastrand::Rng::with_seed(1), column_sum());
        for _ in 0..20_000 {
            let mut damaged = message[..[message.len(), rng.usize(..40)][rng.usize(..2)]].to_vec();
            for _ in 0..rng.usize(..3).min(damaged.len()) {
                let at = rng.usize(..damaged.len().min(32));
                damaged[at] = [rng.u8(..), rng.u8(..8)][rng.usize(..2)];
            }
            if let Some(Command::Access(order)) = read(&damaged) {
                assert!(order.bytes <= CHUNK);
                assert_eq!(order.pieces().map(|piece| piece.len).sum::<usize>(), order.bytes);
                assert_eq!(order.given.len(), order.effect.given(order.bytes));
            }
        }
    }
}
