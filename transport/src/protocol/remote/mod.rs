//! Remote access: reads, writes and atomics on a peer's regions.
//!
//! Where the link reaches the region by itself, the initiator *attaches* once, and the target has no
//! more work until it withdraws the region:
//!
//! ```text
//! initiator                                   target
//! ask          ── Access: attach, with a key ►  take_access
//! take_reply   ◄── Reply, with an rkey ───────  push_reply
//! start_first  ── RDMA reads and writes ─────►
//! take_withdraw ◄── Withdraw ─────────────────  Engine::withdraw
//!              ── Detach, once they are done ►  take_detach
//! ```
//!
//! Any other access is *served*: an `Access` frame describes it, its bytes go as an ordinary message
//! in a context of their own, and a `Reply` ends it. Atomics are always served, so that one
//! processor updates a word for peers on all links.

mod initiator;
mod key;
mod raw;
mod regions;
mod target;

pub(crate) use initiator::{Notification, RemoteAccess};
pub use key::RegionKey;
pub(super) use regions::Regions;

use super::channel::{Channel, Fault};
use super::matching::Key;
use super::requests::Stage;
use super::{Core, Request};
use crate::base::{COLLECTIVE_CONTEXT, Error, Mode};
use crate::link::ring::Params;
use crate::memory::BufferRef;
use crate::verbs::Atomic;
use initiator::Initiator;
use target::Target;

/// The contexts of the bytes of served accesses. The tag is the access's number.
pub(super) const READS: u64 = !COLLECTIVE_CONTEXT - 6;
pub(super) const WRITES: u64 = !COLLECTIVE_CONTEXT - 8;

/// What a target keeps for one initiator is bounded by credits. An access takes one until its reply,
/// and one more for each [`BYTES_PER_CREDIT`] of its description.
const CREDITS: usize = 64;
const BYTES_PER_CREDIT: usize = 64 << 10;

fn credits_for(description: usize) -> usize {
    1 + description / BYTES_PER_CREDIT
}

/// What an `Access` frame asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Attach,
    Read,
    Write,
    Atomic(Atomic),
}

impl Action {
    fn to_params(self, tag: i32) -> Params {
        let (grant, start, key) = match self {
            Self::Attach => (0, 0, 0),
            Self::Read => (1, 0, 0),
            Self::Write => (2, 0, 0),
            Self::Atomic(Atomic::FetchAdd(addend)) => (3, 0, addend),
            Self::Atomic(Atomic::CompareSwap { expected, new }) => (4, expected as usize, new),
        };
        Params { start, bytes: 0, key, send: tag as u32, grant }
    }

    /// The action, and the tag of its message.
    pub(super) fn from_params(params: &Params) -> Option<(Self, i32)> {
        let Params { start, key, send, grant, .. } = *params;
        let action = match grant {
            0 => Self::Attach,
            1 => Self::Read,
            2 => Self::Write,
            3 => Self::Atomic(Atomic::FetchAdd(key)),
            4 => Self::Atomic(Atomic::CompareSwap { expected: start as u64, new: key }),
            _ => return None,
        };
        Some((action, send.try_into().ok()?))
    }
}

/// The `grant` of a `Reply`.
const DONE: u32 = 0;
const NO_REGION: u32 = 1;
const REFUSED: u32 = 2;

fn refusal(code: u32) -> Error {
    Error::Access(match code {
        NO_REGION => "the peer has no region with this key: the region was taken back, or is \
                      another node's; ask for a new key"
            .into(),
        _ => "the peer refused the access: its range or its rights do not fit the region".into(),
    })
}

/// A channel's part in remote access.
#[derive(Default)]
pub(super) struct Remote {
    pub(super) initiator: Initiator,
    pub(super) target: Target,
    /// Set whenever either has something to poll.
    pub(super) is_busy: bool,
}

impl Channel {
    /// Advances the accesses in both directions, and returns whether anything happened.
    #[inline(never)]
    pub(super) fn poll_accesses(&mut self, core: &mut Core) -> Result<bool, Fault> {
        let busy = self.poll_initiator(core)? | self.poll_target(core);
        self.remote.is_busy = !(self.remote.initiator.is_idle() && self.remote.target.is_idle());
        Ok(busy)
    }

    /// Lets go of the messages of served accesses, before the channel is dropped. Those under way
    /// then fail with all other requests that name the peer.
    pub(super) fn end_accesses(&self, core: &mut Core) {
        for message in self.remote.initiator.messages().chain(self.remote.target.messages()) {
            core.cancel_if_posted(message);
            core.requests.detach(Request(message), Box::new(()));
        }
    }

    /// Whether we start and serve no more accesses on this channel.
    fn is_finishing(&self, core: &Core) -> bool {
        core.is_finishing || self.is_closing
    }

    fn send_message(&mut self, core: &mut Core, buffer: BufferRef, context: u64, tag: i32) -> u32 {
        let stage = Stage::Sending(Mode::Standard);
        let send = core.requests.insert(stage, context, Some(self.peer), Some(tag), Some(buffer));
        core.requests[send].signature = 0;
        core.counters.messages_sent += 1;
        core.counters.bytes_sent += buffer.len() as u64;
        self.start_send(core, send);
        send
    }

    /// The message is sent only after the `Access` frame, so it is never unexpected.
    fn post_receive(
        &self,
        core: &mut Core,
        into: Option<BufferRef>,
        context: u64,
        tag: i32,
    ) -> u32 {
        let (peer, tag) = (Some(self.peer), Some(tag));
        let receive = core.requests.insert(Stage::Posted, context, peer, tag, into);
        core.posted.push(Key::new(context, peer, tag), receive);
        receive
    }
}

impl Core {
    fn cancel_if_posted(&mut self, request: u32) {
        if self.requests[request].stage == Stage::Posted {
            self.unpost(request);
            self.requests.complete(request, Stage::Cancelled);
        }
    }
}
