//! The messages between an origin and a target's service. A message is a batch of commands, and gets
//! one reply, in order. All commands but its last are accesses that fetch nothing.
//!
//! ```text
//! access:  | head | runs of the target … | packed operand … |
//! stream:  | head | address | length |, and the packed operand as a message of its own
//! reply:   | status | packed result … |
//! ```

use crate::{
    LockKind, Update,
    update::{Action, CHUNK, Effect},
};
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use ringbell_typecache::{Element, Op, Piece};

const PUT: u8 = 0;
const GET: u8 = 1;
const KEEP: u8 = 2;
const REPLACE: u8 = 3;
const SWAP: u8 = 4;
const REDUCE: u8 = 5;
const LOCK: u8 = 6;
const UNLOCK: u8 = 7;
const REVOKE: u8 = 8;

/// The flag of a [`StreamCommand`].
const STREAMED: u8 = 2;

#[derive(Clone, Copy, Default, Zeroable, Pod)]
#[repr(C)]
struct Head {
    kind: u8,
    element: u8,
    op: u8,
    /// 0 or 1: whether the reply has the old bytes; for a lock, whether it is exclusive. Or else
    /// [`STREAMED`].
    flag: u8,
    runs: u32,
}

/// Pieces of the target that have one length and one stride.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Run {
    address: usize,
    /// A negative stride is stored in two's complement.
    stride: usize,
    len: u32,
    count: u32,
}

impl Run {
    fn piece(&self, index: u32) -> Piece {
        let address = self.address.wrapping_add(self.stride.wrapping_mul(index as usize));
        Piece { address, len: self.len as usize }
    }

    /// Appends the piece, if it continues the run.
    fn extend(&mut self, piece: Piece) -> bool {
        if self.count == 1 {
            self.stride = piece.address.wrapping_sub(self.address);
        }
        let fits = self.piece(self.count) == piece;
        self.count += u32::from(fits);
        fits
    }
}

pub(crate) enum Command<'a> {
    Access(AccessCommand<'a>),
    Stream(StreamCommand),
    Lock(LockKind),
    Unlock(LockKind),
    /// Asks that no device update the part any more.
    Revoke,
}

/// One chunk of an access, as the target has parsed it.
pub(crate) struct AccessCommand<'a> {
    pub effect: Effect,
    pub fetches: bool,
    /// The total length of the pieces: whole elements, and at most `CHUNK`.
    pub bytes: usize,
    /// Packed, and as long as the effect needs.
    pub operand: &'a [u8],
    runs: &'a [u8],
}

/// A whole put or accumulate, of any length, to one piece of the target.
#[derive(Clone, Copy)]
pub(crate) struct StreamCommand {
    pub effect: Effect,
    pub target: Piece,
}

fn runs(bytes: &[u8]) -> impl Iterator<Item = Run> + Clone {
    bytes.chunks_exact(size_of::<Run>()).map(pod_read_unaligned)
}

impl AccessCommand<'_> {
    pub fn pieces(&self) -> impl Iterator<Item = Piece> + Clone {
        runs(self.runs).flat_map(|run| (0..run.count).map(move |index| run.piece(index)))
    }
}

pub(crate) fn write_lock(kind: LockKind, acquire: bool, out: &mut Vec<u8>) {
    let flag = (kind == LockKind::Exclusive).into();
    let head = Head { kind: if acquire { LOCK } else { UNLOCK }, flag, ..Head::default() };
    out.extend_from_slice(bytes_of(&head));
}

pub(crate) fn write_revoke(out: &mut Vec<u8>) {
    out.extend_from_slice(bytes_of(&Head { kind: REVOKE, ..Head::default() }));
}

fn head_of(effect: Effect, flag: u8) -> Head {
    let (kind, op) = match effect.action {
        Action::Put => (PUT, 0),
        Action::Get => (GET, 0),
        Action::Keep => (KEEP, 0),
        Action::Replace => (REPLACE, 0),
        Action::Swap => (SWAP, 0),
        Action::Reduce(op, _) => (REDUCE, op as u8),
    };
    Head { kind, element: effect.element as u8, op, flag, runs: 0 }
}

pub(crate) fn write_stream(StreamCommand { effect, target }: StreamCommand, out: &mut Vec<u8>) {
    out.extend_from_slice(bytes_of(&head_of(effect, STREAMED)));
    out.extend_from_slice(bytes_of(&[target.address, target.len]));
}

/// Appends the head and the runs of an access command. Its packed operand is to follow.
pub(crate) fn write_access(
    effect: Effect,
    fetches: bool,
    pieces: impl Iterator<Item = Piece>,
    out: &mut Vec<u8>,
) {
    let (mut head, start) = (head_of(effect, fetches.into()), out.len());
    out.extend_from_slice(bytes_of(&head));
    let mut pieces = pieces.peekable();
    while let Some(Piece { address, len }) = pieces.next() {
        let mut run = Run { address, stride: 0, len: len as u32, count: 1 };
        while pieces.next_if(|&piece| run.extend(piece)).is_some() {}
        out.extend_from_slice(bytes_of(&run));
        head.runs += 1;
    }
    out[start..][..size_of::<Head>()].copy_from_slice(bytes_of(&head));
}

/// Parses the first command of a batch, and returns it with the rest, or `None` if it is malformed.
/// The caller checks its addresses.
pub(crate) fn read(batch: &[u8]) -> Option<(Command<'_>, &[u8])> {
    let (head, rest) = batch.split_at_checked(size_of::<Head>())?;
    let head: Head = pod_read_unaligned(head);
    let element = *Element::ALL.get(usize::from(head.element))?;
    let kind = if head.flag == 1 { LockKind::Exclusive } else { LockKind::Shared };
    let last = |command, rest: &[u8]| rest.is_empty().then_some((command, &batch[..0]));
    let effect = match head.kind {
        LOCK => return last(Command::Lock(kind), rest),
        UNLOCK => return last(Command::Unlock(kind), rest),
        REVOKE => return last(Command::Revoke, rest),
        PUT => Effect::PUT,
        GET => Effect::GET,
        KEEP => Effect { action: Action::Keep, element },
        REPLACE => Effect { action: Action::Replace, element },
        SWAP => Effect { action: Action::Swap, element },
        REDUCE => Effect::new(Update::Reduce(*Op::ALL.get(usize::from(head.op))?), element).ok()?,
        _ => return None,
    };
    let size = effect.element.size();
    if head.flag == STREAMED {
        let (target, rest) = rest.split_at_checked(size_of::<[usize; 2]>())?;
        let [address, len]: [usize; 2] = pod_read_unaligned(target);
        let fits = address.checked_add(len).is_some() && isize::try_from(len).is_ok();
        let command = Command::Stream(StreamCommand { effect, target: Piece { address, len } });
        return last(command, rest)
            .filter(|_| fits && effect.streams() && len.is_multiple_of(size));
    }
    let (listed, rest) = rest.split_at_checked(head.runs as usize * size_of::<Run>())?;
    // Pieces hold whole elements, except for a value and index pair with padding between the two.
    let grain = if size == effect.element.extent() { size } else { 1 };
    let bytes = runs(listed).try_fold(0, |bytes, run| {
        let bytes = bytes + run.len as usize * run.count as usize;
        (run.len > 0 && (run.len as usize).is_multiple_of(grain) && bytes <= CHUNK).then_some(bytes)
    })?;
    let whole = if head.kind == SWAP { bytes == size } else { bytes.is_multiple_of(size) };
    let (operand, rest) = rest.split_at_checked(effect.operand_len(bytes))?;
    let fetches = head.flag == 1;
    let command = Command::Access(AccessCommand { effect, fetches, bytes, operand, runs: listed });
    (whole && (!fetches || rest.is_empty())).then_some((command, rest))
}

/// The start of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyStatus {
    Done,
    /// The command names memory that is not exposed.
    Outside,
    /// This rank of the window finished or died while it held a lock that the command needs.
    BlockedBy(usize),
}

impl ReplyStatus {
    pub const BYTES: usize = size_of::<usize>();

    pub fn write(self, out: &mut Vec<u8>) {
        let code = match self {
            ReplyStatus::Done => 0,
            ReplyStatus::Outside => 1,
            ReplyStatus::BlockedBy(rank) => rank + 2,
        };
        out.clear();
        out.extend_from_slice(&code.to_le_bytes());
    }

    pub fn read(reply: &[u8]) -> ReplyStatus {
        match reply.first_chunk().map_or(1, |&code| usize::from_le_bytes(code)) {
            0 => ReplyStatus::Done,
            1 => ReplyStatus::Outside,
            code => ReplyStatus::BlockedBy(code - 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringbell_typecache::{Datatype, RawBuffer};

    fn column_sum() -> (Vec<u8>, Vec<Piece>) {
        let column = Datatype::vector(100, 1, -3, &Datatype::of(Element::F64)).unwrap();
        let remote = &RawBuffer::new((1 << 20) as *mut u8, 1, &column).unwrap();
        let effect = Effect::new(Update::Reduce(Op::Sum), Element::F64).unwrap();
        let mut message = Vec::new();
        write_access(effect, false, remote.pieces(0..800), &mut message);
        message.extend_from_slice(bytemuck::cast_slice(&[1.0f64; 100]));
        (message, remote.pieces(0..800).collect())
    }

    #[test]
    fn a_strided_target_is_one_run() {
        let (message, pieces) = column_sum();
        assert_eq!(message.len(), size_of::<Head>() + size_of::<Run>() + 800);
        let Some((Command::Access(command), [])) = read(&message) else {
            panic!("it is an access")
        };
        assert_eq!(command.pieces().collect::<Vec<_>>(), pieces);
    }

    #[test]
    fn only_the_last_command_of_a_batch_may_fetch() {
        let (sum, pieces) = column_sum();
        let mut batch = sum.clone();
        write_access(Effect::GET, true, pieces.into_iter(), &mut batch);
        let (_, get) = read(&batch).unwrap();
        assert!(matches!(read(get), Some((Command::Access(command), [])) if command.fetches));
        assert!(read(&[get, &sum].concat()).is_none());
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
            if let Some((Command::Access(command), _)) = read(&damaged) {
                assert!(command.bytes <= CHUNK);
                assert_eq!(command.pieces().map(|piece| piece.len).sum::<usize>(), command.bytes);
                assert_eq!(command.operand.len(), command.effect.operand_len(command.bytes));
            }
        }
    }
}
