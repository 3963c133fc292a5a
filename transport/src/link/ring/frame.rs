//! The format of a frame. The doorbell is the word that the receiver polls.
//!
//! ```text
//! 0          8        32            64
//! | doorbell | Header | Params      | body, in further slots …
//! | doorbell | Header | Tiny's body |
//! ```

use bytemuck::{Pod, Zeroable};

use crate::base::Envelope;

pub(crate) const SLOT: usize = 64;
pub(super) const DOORBELL: usize = 8;
pub(super) const PARAMS_AT: usize = DOORBELL + size_of::<Header>();
/// The longest message that fits in the doorbell slot.
pub(crate) const TINY: usize = SLOT - PARAMS_AT;

/// What a frame is for, and which fields of its [`Params`] count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Never sent: stands for a header that no correct peer writes.
    Corrupt,
    /// A whole message, in place of the parameters.
    Tiny,
    /// The start of a message of `bytes`.
    Eager,
    /// More of that message.
    More,
    /// Ready to send: the sender's request `send` has `bytes`. A body describes its buffer, if that
    /// suits zero-copy. `key` is 1 if only the receiver's limit on unexpected messages kept the
    /// send from being eager.
    Rts,
    /// Clear to send: opens `grant` for `bytes` of `send`, from `start`. With a body, the sender
    /// may write them to the buffer that it describes, using `key`. With none, a `key` other than 0
    /// makes the grant *contended*: it is the position at which to claim the first byte.
    Cts,
    /// The next bytes of `grant`.
    Data,
    /// The sender has written all of `grant` into the receive buffer.
    Fin,
    /// The receiver has read `bytes` of `send` itself, or has no room for them. `key` is 1 if it has
    /// discarded the message, whose context is revoked.
    Ack,
    /// The sender will start no more sends or receives.
    Goodbye,
    /// The first failure that the sender knows of: that of rank `bytes`, with its cause as body.
    Failure,
    /// The sender has long been waiting for the receiver, in the collective that the envelope names.
    Blocked,
    /// The receiver has claimed the next `bytes` of a contended `grant`, and read them itself.
    Read,
    /// The next part of a description that is too long for its `Access` frame.
    Layout,
    /// Asks for the remote access that `grant` names, with `start` and `key` as an atomic's operands.
    /// The body ends the description: a region's key, and a buffer in it. The bytes of a read or a
    /// write go as a message with the tag `send`.
    Access,
    /// Ends the oldest access that has no reply. `grant` is 0, or why it was refused, and `key` is an
    /// atomic's old value. For an attach, a body has the region's `rkey`s.
    Reply,
    /// The region with the id `key`, to which the receiver is attached, is being taken back.
    Withdraw,
    /// The sender's device is done with the withdrawn region `key`.
    Detach,
    /// To a rank of another job: the envelope's context is revoked, from its tag to the tag `send`.
    /// The body is the cause, and `key` is 1 if that is a failure.
    Revoke,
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
            12 => Self::Read,
            13 => Self::Layout,
            14 => Self::Access,
            15 => Self::Reply,
            16 => Self::Withdraw,
            17 => Self::Detach,
            18 => Self::Revoke,
            _ => Self::Corrupt,
        }
    }

    /// Where the body starts. A long one has its own cache lines, so that the line which the
    /// receiver polls is written last and once.
    #[inline]
    pub(super) fn body_at(self) -> usize {
        if self == Self::Tiny { PARAMS_AT } else { SLOT }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub(super) body: u16,
    pub(super) kind: u8,
    /// How often the ring has wrapped. It rules out a stale frame without computing its checksum.
    pub(super) lap: u8,
    /// Slots freed since the last frame, times 2, plus 1 if the sender is congested.
    pub(super) credit: u32,
    pub(super) context: u64,
    pub(super) tag: i32,
    pub(super) signature: u32,
}

/// The parameters of a frame. See [`Kind`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub(crate) struct Params {
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) key: u64,
    pub(crate) send: u32,
    pub(crate) grant: u32,
}

/// All of a frame but its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) context: u64,
    pub(crate) tag: i32,
    pub(crate) signature: u32,
    pub(crate) params: Params,
}

impl Head {
    /// For the kinds that have no envelope.
    #[inline]
    pub(crate) fn new(kind: Kind, params: Params) -> Self {
        Self { kind, context: 0, tag: 0, signature: 0, params }
    }

    /// For the first frame of a message.
    #[inline]
    pub(crate) fn of_message(kind: Kind, to: Envelope, params: Params) -> Self {
        Self { kind, context: to.context, tag: to.tag, signature: to.signature, params }
    }
}

/// The slots that a frame with parameters and this much body takes.
#[inline]
pub(crate) fn slots_for(body: usize) -> usize {
    1 + body.div_ceil(SLOT)
}
