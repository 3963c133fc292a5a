//! How messages are addressed, and what a receive reports.

/// Where a message goes.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// Keeps the traffic of different communicators apart.
    pub context: u32,
    /// The receiver.
    pub rank: usize,
    /// Not negative.
    pub tag: i32,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Keeps the traffic of different communicators apart.
    pub context: u32,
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

/// What a receive got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent the message.
    pub source: usize,
    /// Its tag.
    pub tag: i32,
    /// Its length.
    pub bytes: usize,
    /// The receive was cancelled, and got nothing.
    pub cancelled: bool,
}

impl Status {
    #[doc(hidden)]
    #[inline]
    pub const fn new(source: usize, tag: i32, bytes: usize) -> Self {
        Self { source, tag, bytes, cancelled: false }
    }
}
