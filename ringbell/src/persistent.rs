//! Operations that are prepared once and started many times.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::time::Duration;
use std::{fmt, mem};

use ringbell_transport::{FutureState, PinGuard};

use crate::buffer::InFlight;
use crate::operation::Prepared;
use crate::raw_request::RawRequest;
use crate::request::hand_back;
use crate::wait::{self, List, Single, Visitor};
use crate::{Communicator, Error, ErrorKind, Failed, Operation, Owned, Result, Status};

/// An operation that can be started again and again on the same buffers `B`, from
/// [`Communicator::persist`].
///
/// Dropping it while it is under way is like dropping a [`Request`](crate::Request).
pub struct Persistent<B: Owned> {
    communicator: Communicator,
    prepared: Prepared,
    /// Released before the buffers are: a registration must not outlive its memory.
    pins: Vec<PinGuard>,
    /// `None` only while the operation is being consumed.
    buffers: Option<InFlight<B>>,
    raw: Option<RawRequest>,
    /// Stays set if a wait unwinds and loses the raw request, so that the buffers leak.
    in_use: bool,
}

// SAFETY: the addresses in `prepared` are those of the buffers, which are `Send` and move along.
unsafe impl<B: Owned> Send for Persistent<B> {}

impl Communicator {
    /// Prepares an operation on owned buffers, without starting it.
    ///
    /// The arguments are checked, the schedule is built and the memory is registered only once,
    /// however often the operation is started. All ranks must prepare and start collective
    /// operations in the same order.
    ///
    /// ```
    /// use ringbell::{InPlace, Operation, op::Sum};
    ///
    /// let world = ringbell::init()?;
    /// let mut sum = world.persist(Operation::allreduce(InPlace, vec![0], Sum))?;
    /// for step in 0..3 {
    ///     sum.buffers()?.1[0] = step;
    ///     sum.start()?;
    ///     sum.wait()?;
    ///     assert_eq!(sum.buffers()?.1, [step * world.size()]);
    /// }
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    pub fn persist<B: Owned>(&self, operation: Operation<B>) -> Result<Persistent<B>, Failed<B>> {
        // SAFETY: the buffers stay in place, and are borrowed only as items, until `pins` is dropped.
        let ((prepared, pins), buffers) = unsafe { operation.prepare(self) }?;
        Ok(Persistent {
            communicator: self.clone(),
            prepared,
            pins,
            buffers: Some(buffers),
            raw: None,
            in_use: false,
        })
    }
}

impl<B: Owned> Persistent<B> {
    /// Starts the operation. The call fails if you have not waited for the previous start.
    pub fn start(&mut self) -> Result<()> {
        self.refuse_in_use()?;
        // SAFETY: nothing borrows or frees the buffers while `in_use` is set.
        self.raw = Some(unsafe { self.prepared.start(&self.communicator) }?);
        self.in_use = true;
        Ok(())
    }

    /// Waits until the started operation is done. If none is under way, it returns at once.
    pub fn wait(&mut self) -> Result<Status> {
        let Some(raw) = self.raw.take() else {
            return Ok(Status::default());
        };
        let outcome = raw.wait(&self.communicator);
        self.in_use = false;
        outcome
    }

    /// The async form of [`wait`](Self::wait). If you drop the future, the operation continues, and
    /// you can wait for it again.
    pub async fn done(&mut self) -> Result<Status> {
        let Persistent { communicator, raw: Some(raw), .. } = self else {
            return Ok(Status::default());
        };
        let mut future_state = FutureState::default();
        let outcome = poll_fn(|task| raw.poll_future(communicator, &mut future_state, task)).await;
        (self.raw, self.in_use) = (None, false);
        outcome
    }

    /// Waits for at most `timeout`, as [`Request::wait_timeout`](crate::Request::wait_timeout) does.
    #[must_use = "the operation is still under way if the time ran out"]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        wait::is_done_within(self, timeout)
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.raw.as_ref().is_none_or(|raw| raw.poll(&self.communicator))
    }

    /// Cancels a receive, as [`Request::cancel`](crate::Request::cancel) does. You can start the
    /// operation again after a wait.
    pub fn cancel(&self) -> bool {
        self.raw.as_ref().is_some_and(|raw| raw.cancel(&self.communicator))
    }

    /// Gives access to the items in the buffers. The call fails between a start and its wait.
    pub fn buffers(&mut self) -> Result<B::Items<'_>> {
        self.refuse_in_use()?;
        let buffers = self.buffers.as_mut().expect("an operation is consumed once");
        // SAFETY: no start is under way, and none can begin while the items are borrowed.
        Ok(unsafe { buffers.get() }.items())
    }

    /// Waits for the operation if it is under way, and returns the buffers.
    pub fn into_buffers(mut self) -> Result<B, Failed<B>> {
        let outcome = self.wait();
        assert!(!self.in_use, "a wait panicked, so the buffers may still be in use");
        self.pins.clear();
        // SAFETY: no start is under way.
        let buffers = unsafe { self.buffers.take().expect("an operation is consumed once").take() };
        hand_back(buffers, outcome).map(|(buffers, _)| buffers)
    }

    #[inline]
    fn refuse_in_use(&self) -> Result<()> {
        if self.in_use {
            let reason = "the persistent operation is under way: wait for it first";
            return Err(Error::new(ErrorKind::Busy, reason));
        }
        Ok(())
    }
}

impl<B: Owned> Single for Persistent<B> {}
impl<B: Owned> List for Persistent<B> {
    fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
        visitor(self.raw.as_ref().map(|raw| (self.communicator.endpoint(), &raw.request)));
    }
}

impl<B: Owned> Drop for Persistent<B> {
    fn drop(&mut self) {
        let Some(buffers) = self.buffers.take() else {
            return;
        };
        let pins = mem::take(&mut self.pins);
        // SAFETY: the owner is dropped below only once no start is under way.
        let owner = || (pins, unsafe { buffers.into_owner() });
        match self.raw.take() {
            Some(raw) => raw.release(&self.communicator, owner),
            None if self.in_use => mem::forget(owner),
            None => drop(owner()),
        }
    }
}

impl<B: Owned> fmt::Debug for Persistent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("under_way", &self.in_use).finish_non_exhaustive()
    }
}
