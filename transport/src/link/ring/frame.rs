//! The format of a frame.
//!
//! ```text
//! 0        8        32                 64
//! | bell   | Header | Note             | body, in further slots …
//! | bell   | Header | the whole of a Tiny message |
//! ```

use bytemuck::{Pod, Zeroable};

use crate::base::Envelope;

pub(crate) const SLOT: usize = 64;
pub(super) const BELL: usize = 8;
pub(super) const NOTE_AT: usize = BELL + size_of::<Header>();
/// The longest message that fits in the doorbell slot.
pub(crate) const TINY: usize = SLOT - NOTE_AT;

/// What a frame is for, and which fields of its [`Note`] count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Never sent: stands for a header that no peer in good order writes.
    Corrupt,
    /// A whole message, in the place of the note.
    Tiny,
    /// The start of a message of `bytes`.
    Eager,
    /// More of that message.
    More,
    /// Send number `send` has `bytes` waiting. A body says that they can go direct. `key` is 1 if
    /// only the receiver's bound on unexpected messages kept the send from being eager.
    Rts,
    /// Asks for `bytes` of `send` from `start` on, into `window`. With a body they may be written
    /// to the place that it describes, under `key`.
    Cts,
    /// The next bytes of `window`.
    Data,
    /// All of `window` has been written direct.
    Fin,
    /// The receiver has read `bytes` of `send` itself, or has no room for them.
    Ack,
    /// The sender will start no more sends or receives.
    Goodbye,
    /// The first failure that the sender knows of: that of rank `bytes`, with its cause as body.
    Failure,
    /// The sender has long been waiting for the receiver, in the collective that the envelope names.
    Blocked,
}

impl Kind {
    #[inline]
    pub(super) fn from_byte(byte: u8) -> Self {
        match byte {
            1 => Self::Tiny,
            2 => Self::Eager,
            3 => Self::More,
            4 => Self::Rts,
            5 => Self::Cts,
            6 => Self::Data,
            7 => Self::Fin,
            8 => Self::Ack,
            9 => Self::Goodbye,
            10 => Self::Failure,
            11 => Self::Blocked,
            _ => Self::Corrupt,
        }
    }

    /// Where the body starts. A long one has its own cache lines, so that the line which the
    /// receiver polls is written last and once.
    #[inline]
    pub(super) fn body_at(self) -> usize {
        if self == Self::Tiny { NOTE_AT } else { SLOT }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub(super) body: u16,
    pub(super) kind: u8,
    /// Spares a checksum of last lap's frame on every poll.
    pub(super) lap: u8,
    /// Slots freed since the last frame, shifted left over the flag "congested".
    pub(super) credit: u32,
    pub(super) context: u64,
    pub(super) tag: i32,
    pub(super) signature: u32,
}

/// The numbers that a frame carries. See [`Kind`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub(crate) struct Note {
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) key: u64,
    pub(crate) send: u32,
    pub(crate) window: u32,
}

/// All of a frame but its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) context: u64,
    pub(crate) tag: i32,
    pub(crate) signature: u32,
    pub(crate) note: Note,
}

impl Head {
    /// For the kinds that have no envelope.
    #[inline]
    pub(crate) fn new(kind: Kind, note: Note) -> Self {
        Self { kind, context: 0, tag: 0, signature: 0, note }
    }

    /// For the first frame of a message.
    #[inline]
    pub(crate) fn of_message(kind: Kind, to: Envelope, note: Note) -> Self {
        Self { kind, context: to.context, tag: to.tag, signature: to.signature, note }
    }
}

/// The slots that a frame with a note and this much body takes.
#[inline]
pub(crate) fn slots_for(body: usize) -> usize {
    1 + body.div_ceil(SLOT)
}
