//! How messages are addressed, and what a receive reports.

/// Set in the contexts of collectives. A correct program receives all their messages, so one that is
/// left over when a rank finishes is an error.
pub const COLLECTIVE_CONTEXT: u64 = 1;

/// The highest bit that is set in the contexts that several jobs may share. Only those are revoked
/// from one job in another.
pub const SHARED_CONTEXT: u64 = 1 << 62;

pub(crate) fn is_shared(context: u64) -> bool {
    context / SHARED_CONTEXT == 1
}

/// Where a message goes.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// Keeps the traffic of different communicators apart.
    pub context: u64,
    /// The receiver.
    pub rank: usize,
    /// Not negative.
    pub tag: i32,
    /// Describes the data, or is 0 if that is untyped. The receiver finds it in its [`Status`]; it
    /// plays no part in matching.
    pub signature: u32,
}

impl Envelope {
    /// An envelope with no signature.
    #[inline]
    pub const fn untyped(context: u64, rank: usize, tag: i32) -> Self {
        Self { context, rank, tag, signature: 0 }
    }
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Keeps the traffic of different communicators apart.
    pub context: u64,
    /// The sender, or any.
    pub rank: Option<usize>,
    /// The tag, or any.
    pub tag: Option<i32>,
}

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer can be reused.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
}

/// The source, tag and length of a received message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent the message.
    pub source: usize,
    /// The tag that the sender gave the message.
    pub tag: i32,
    /// The length of the message in bytes.
    pub bytes: usize,
    /// The receive was cancelled, and got nothing.
    pub cancelled: bool,
    /// The signature of the message's [`Envelope`].
    #[doc(hidden)]
    pub signature: u32,
}

impl Status {
    #[doc(hidden)]
    #[inline]
    pub const fn new(source: usize, tag: i32, bytes: usize) -> Self {
        Self { source, tag, bytes, cancelled: false, signature: 0 }
    }

    #[inline]
    pub(crate) const fn signed(self, signature: u32) -> Self {
        Self { signature, ..self }
    }
}
