//! An operation as a value, and the three ways to carry one out.
#![allow(unsafe_code)]

mod call;
mod collective;
mod scalar;

use std::fmt;

use ringbell_collectives::{self as collectives, RootedPart};
use ringbell_transport::{Mode, Persistent, PinGuard};

use call::Collective;

use crate::address::Senders;
use crate::buffer::{BufferRef, Content, InFlight};
use crate::raw_request::RawRequest;
use crate::{
    Algorithm, Borrowed, Communicator, Destination, Failed, Origin, Owned, Plain, Result, Source,
    Status, Tags, Target,
};

/// The description of a send, a receive or a collective operation on the buffers `B`. It does
/// nothing until you pass it to one of these calls:
///
/// | To | Call | Buffers |
/// |---|---|---|
/// | block until it is done | [`Communicator::run`] | [`Borrowed`] |
/// | start it, and wait by the end of a scope | [`Scope::start`](crate::Scope::start) | [`Borrowed`] |
/// | start it, and wait whenever you like | [`Communicator::start`] | [`Owned`] |
/// | start it many times | [`Communicator::persist`] | [`Owned`] |
///
/// Those calls check the arguments.
#[must_use = "an operation does nothing until it is run, started or made persistent"]
pub struct Operation<B> {
    buffers: B,
    /// Called only once the buffers are where they will stay.
    locate: fn(&mut B, Unused) -> Result<BufferRefs>,
    action: Action,
}

enum Action {
    Send { to: Option<usize>, tag: i32, mode: Mode },
    Recv { from: Senders, tag: Option<i32> },
    Collective(Collective, Algorithm),
}

/// The buffer that an operation only reads, and the one that it may write.
#[derive(Default)]
struct BufferRefs {
    send: Option<BufferRef>,
    recv: Option<BufferRef>,
    /// For a send or a receive: what its one buffer holds.
    content: Content,
}

/// The buffer of a pair that does not count on this rank, for the given root. It is not checked.
#[derive(Clone, Copy, PartialEq)]
enum Unused {
    Neither,
    Send,
    Recv,
}

impl BufferRefs {
    fn of_source<T: Plain>(send: &mut impl Source<T>, _: Unused) -> Result<BufferRefs> {
        Ok(BufferRefs { send: send.buffer_ref()?, recv: None, content: send.content() })
    }

    fn of_target<T: Plain>(recv: &mut impl Target<T>, _: Unused) -> Result<BufferRefs> {
        Ok(BufferRefs { send: None, recv: recv.buffer_mut()?, content: recv.content() })
    }

    fn of_pair<T: Plain>(
        (send, recv): &mut (impl Source<T>, impl Target<T>),
        unused: Unused,
    ) -> Result<BufferRefs> {
        let send = if unused == Unused::Send { None } else { send.buffer_ref()? };
        // In place, `recv` holds the input, and so every rank uses it.
        let recv = if unused == Unused::Recv && send.is_some() { None } else { recv.buffer_mut()? };
        Ok(BufferRefs { send, recv, ..BufferRefs::default() })
    }
}

impl<B> Operation<B> {
    /// Describes a send of `data` to rank `to`. See [`Communicator::send`].
    pub fn send<T: Plain>(data: B, to: impl Destination, tag: i32) -> Operation<B>
    where
        B: Source<T>,
    {
        let action = Action::Send { to: to.to_rank(), tag, mode: Mode::Standard };
        Operation { buffers: data, locate: BufferRefs::of_source, action }
    }

    /// Describes a send that completes only after a receive has matched it, like `MPI_Ssend`.
    pub fn send_synchronous<T: Plain>(data: B, to: impl Destination, tag: i32) -> Operation<B>
    where
        B: Source<T>,
    {
        let action = Action::Send { to: to.to_rank(), tag, mode: Mode::Synchronous };
        Operation { buffers: data, locate: BufferRefs::of_source, action }
    }

    /// Describes a receive into `buffer`. See [`Communicator::recv`].
    pub fn recv<T: Plain>(buffer: B, from: impl Origin, tag: impl Tags) -> Operation<B>
    where
        B: Target<T>,
    {
        let action = Action::Recv { from: from.to_senders(), tag: tag.to_tag() };
        Operation { buffers: buffer, locate: BufferRefs::of_target, action }
    }

    /// Chooses the algorithm of a collective operation. Every rank must choose the same one. Sends
    /// and receives ignore the choice.
    pub fn using(mut self, algorithm: Algorithm) -> Operation<B> {
        if let Action::Collective(_, named) = &mut self.action {
            *named = algorithm;
        }
        self
    }

    /// # Safety
    /// `B` is `Owned` or `Borrowed`, and stays valid and in flight until the request is done.
    pub(crate) unsafe fn start(
        self,
        communicator: &Communicator,
    ) -> Result<(RawRequest, InFlight<B>), Failed<B>> {
        // SAFETY: the caller's promise.
        self.begin(communicator, |action, refs| unsafe { action.start(communicator, refs) })
    }

    /// # Safety
    /// The buffers' memory stays where it is until the pin guards are dropped.
    pub(crate) unsafe fn prepare(
        self,
        communicator: &Communicator,
    ) -> Result<(Pinned, InFlight<B>), Failed<B>>
    where
        B: Owned,
    {
        self.begin(communicator, |action, refs| {
            let pin = |buffer: &BufferRef| {
                // SAFETY: the caller's promise.
                Ok(unsafe { communicator.endpoint().cache_registration(&buffer.raw()?) })
            };
            let pins = refs.send.iter().chain(&refs.recv).map(pin).collect::<Result<_>>()?;
            // SAFETY: the caller's promise.
            Ok((unsafe { action.prepare(communicator, refs) }?, pins))
        })
    }

    /// Puts the buffers in flight and calls `begin`, which must leave them unused if it fails.
    fn begin<R>(
        self,
        communicator: &Communicator,
        begin: impl FnOnce(&Action, &BufferRefs) -> Result<R>,
    ) -> Result<(R, InFlight<B>), Failed<B>> {
        let Operation { buffers, locate, action } = self;
        let unused = action.unused(communicator);
        InFlight::begin(buffers, |buffers| {
            action.counted(communicator, || begin(&action, &locate(buffers, unused)?))
        })
    }
}

impl<B> fmt::Debug for Operation<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

impl Communicator {
    /// Carries out an operation on borrowed buffers, and returns when this rank's part is done.
    #[inline]
    pub fn run<B: Borrowed>(&self, operation: Operation<B>) -> Result<Status> {
        let Operation { mut buffers, locate, action } = operation;
        action.counted(self, || {
            let refs = locate(&mut buffers, action.unused(self))?;
            // SAFETY: the buffers are borrowed until this returns.
            unsafe { action.run(self, &refs) }
        })
    }
}

/// In each unsafe method, the memory of `refs` must stay valid until the operation is done, and be
/// left to it.
impl Action {
    #[inline]
    fn unused(&self, communicator: &Communicator) -> Unused {
        use Collective::{Gather, Reduce, Scatter};
        // The root's buffer, and that for a rank's own block.
        let (root, [roots, own]) = match *self {
            Action::Collective(Reduce { root, .. } | Gather { root, .. }, _) => {
                (root, [Unused::Recv, Unused::Send])
            }
            Action::Collective(Scatter { root, .. }, _) => (root, [Unused::Send, Unused::Recv]),
            _ => return Unused::Neither,
        };
        match communicator.inner().rooted_part(root) {
            RootedPart { is_root: false, .. } => roots,
            RootedPart { has_block: false, .. } => own,
            _ => Unused::Neither,
        }
    }

    /// Runs `begin`. A collective that it refuses still takes its sequence number, as on other ranks.
    #[inline(always)]
    fn counted<R>(
        &self,
        communicator: &Communicator,
        begin: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let before = communicator.inner().sequence();
        begin().inspect_err(|_| {
            if let Action::Collective(..) = self {
                communicator.inner().count_refusal(before);
            }
        })
    }

    unsafe fn run(&self, communicator: &Communicator, refs: &BufferRefs) -> Result<Status> {
        let Action::Collective(collective, algorithm) = self else {
            // SAFETY: the caller's promise.
            return unsafe { self.start(communicator, refs) }?.wait(communicator);
        };
        // SAFETY: the caller's promise, and the call lies within `refs`.
        collective.describe(communicator, refs, |call| unsafe {
            communicator.inner().run(call, *algorithm)
        })?;
        Ok(Status::default())
    }

    unsafe fn start(&self, communicator: &Communicator, refs: &BufferRefs) -> Result<RawRequest> {
        let Action::Collective(collective, algorithm) = self else {
            // SAFETY: the caller's promise.
            return unsafe { self.prepare(communicator, refs)?.start(communicator) };
        };
        // SAFETY: the caller's promise, and the call lies within `refs`.
        let request = collective.describe(communicator, refs, |call| unsafe {
            communicator.inner().start(call, *algorithm)
        })?;
        Ok(RawRequest::new(request))
    }

    unsafe fn prepare(&self, communicator: &Communicator, refs: &BufferRefs) -> Result<Prepared> {
        let raw = |buffer: &Option<BufferRef>| BufferRef::single(buffer.as_ref())?.raw();
        let content = refs.content;
        Ok(match *self {
            Action::Send { to, tag, mode } => {
                let data = raw(&refs.send)?;
                let to = communicator.envelope(to, tag, content.element_type)?;
                Prepared::Transfer(Persistent::Send(data, to, mode), content)
            }
            Action::Recv { from, tag } => {
                let receive = Persistent::Recv(raw(&refs.recv)?, communicator.pattern(from, tag)?);
                Prepared::Transfer(receive, content)
            }
            Action::Collective(ref collective, algorithm) => {
                // SAFETY: the caller's promise, and the call lies within `refs`.
                Prepared::Collective(collective.describe(communicator, refs, |call| unsafe {
                    communicator.inner().prepare(call, algorithm)
                })?)
            }
        })
    }
}

/// A prepared operation, and what keeps its memory registered.
type Pinned = (Prepared, Vec<PinGuard>);

/// An operation that has been checked, and only has to be started.
pub(crate) enum Prepared {
    Transfer(Persistent, Content),
    Collective(collectives::Persistent),
}

impl Prepared {
    /// # Safety
    /// The memory that it was prepared on stays valid, and is left to it, until the request is done.
    #[inline]
    pub(crate) unsafe fn start(&self, communicator: &Communicator) -> Result<RawRequest> {
        // SAFETY: the caller's promise.
        unsafe {
            let request = match self {
                Prepared::Transfer(it, _) => communicator.endpoint().start_persistent(it)?,
                Prepared::Collective(collective) => collective.start()?,
            };
            Ok(match self {
                Prepared::Transfer(Persistent::Recv(buffer, Some(_)), content) => {
                    RawRequest::of_receive(request, buffer, *content)
                }
                _ => RawRequest::new(request),
            })
        }
    }
}
