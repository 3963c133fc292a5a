//! Finding out whether a request is complete, and collecting its result.

use std::cell::Cell;
use std::sync::Arc;

use ringbell_transport::{self as transport, AnyOf, Worker};

use super::{Epilogue, Extra, MPI_REQUEST_NULL, REQUESTS, Request, Role, SENT};
use crate::abi::*;
use crate::error::{Error, Result};
use crate::job;
use crate::status::{Report, Status};

/// The one difference between a wait and a test, or a probe and its immediate form.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WaitMode {
    Wait,
    Test,
    /// A test that frees no request, as `MPI_Request_get_status` is.
    Peek,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The null request, or an inactive persistent one.
    Inactive,
    Pending,
    /// Also a wildcard receive that a failure has interrupted, which stays active.
    Done,
}

/// How a request ended, as far as that can be known while locks are held.
pub(super) enum Completion {
    Known(Result),
    Later { epilogue: Arc<dyn Epilogue>, last: bool },
}

impl Completion {
    pub(super) const SUCCESS: Self = Self::Known(Ok(()));

    /// No lock may be held.
    #[inline(always)]
    pub(super) fn finish(self, report: Report) -> Result {
        match self {
            Self::Known(result) => result,
            Self::Later { epilogue, last } => epilogue.run(report, last),
        }
    }
}

/// What a wait condition works on: the worker, and the locked table of requests.
pub(super) struct Requests<'a> {
    worker: &'a mut Worker,
    slots: &'a mut Slots<Request>,
}

impl Requests<'_> {
    /// Makes progress until `ready` gives something. A test makes one progress pass only.
    #[inline(always)]
    pub(super) fn attempt<T>(
        mode: WaitMode,
        mut ready: impl FnMut(&mut Requests) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let endpoint = &job::running()?.endpoint;
        let ready = |worker: &mut Worker| {
            ready(&mut Requests { worker, slots: &mut REQUESTS.lock() }).transpose()
        };
        match mode {
            WaitMode::Wait => endpoint.wait_until(ready).map(Some),
            WaitMode::Test | WaitMode::Peek => endpoint.poll(ready).transpose(),
        }
    }

    /// With `WaitMode::Wait`, the caller cannot go on without this very request, so a receive
    /// from a rank that has finalised fails now.
    #[inline(always)]
    pub(super) fn stage(&mut self, handle: Handle<Request>, mode: WaitMode) -> Result<Stage> {
        if handle == SENT {
            return Ok(Stage::Done);
        }
        if handle == MPI_REQUEST_NULL {
            return Ok(Stage::Inactive);
        }
        let request = self.slots.get(handle)?;
        let Some(active) = &request.active else {
            return Ok(Stage::Inactive);
        };
        if self.worker.interruption(active).is_some() {
            return Ok(Stage::Done);
        }
        let done = match mode {
            WaitMode::Wait => self.worker.test(active),
            WaitMode::Test | WaitMode::Peek => self.worker.is_done(active),
        };
        let done = done && (request.send_half()).is_none_or(|send| self.worker.is_done(send));
        Ok(if done { Stage::Done } else { Stage::Pending })
    }

    /// Tests a list. An invalid handle counts as done, so that the caller goes on to refuse it.
    #[inline]
    pub(super) fn test_any(&self, list: &[Cell<Handle<Request>>]) -> AnyOf {
        let awaited = |handle: &Cell<_>| {
            // Most handles are null in a loop over `MPI_Waitany`, so that test comes first.
            let handle = Some(handle.get()).filter(|&handle| handle != MPI_REQUEST_NULL)?;
            let Some(request) = self.slots.find(handle) else {
                return Some(&transport::Request::DONE);
            };
            let active = request.active.as_ref()?;
            if self.worker.interruption(active).is_some() {
                return Some(&transport::Request::DONE);
            }
            request.send_half().filter(|_| self.worker.is_done(active)).or(Some(active))
        };
        AnyOf::test(self.worker, list.iter().map(awaited))
    }

    /// Collects a plain send or receive that has succeeded, and returns whether it was one. This
    /// spares the usual request the look-ups of `stage` and `collect`.
    #[inline(always)]
    pub(super) fn collect_success(
        &mut self,
        handle: &Cell<Handle<Request>>,
        report: Report,
    ) -> bool {
        if handle.get() == SENT {
            report.set(|| Status::EMPTY);
        } else {
            let removed = self.slots.remove_if(
                handle.get(),
                #[inline(always)]
                |request| {
                    request.extra.is_none()
                        && (self.worker.take_success(&mut request.active))
                            .is_some_and(|status| request.report(Ok(status), report).is_ok())
                },
            );
            let Some(Request { comm, extra, .. }) = removed else {
                return false;
            };
            // `extra` is None, but the compiler cannot tell, and would call its drop code.
            std::mem::forget(extra);
            drop(comm);
        }
        handle.set(MPI_REQUEST_NULL);
        true
    }

    /// Reports on a request that is not pending. Except for a peek, frees it or makes it inactive.
    #[inline(never)]
    pub(super) fn collect(
        &mut self,
        mode: WaitMode,
        handle: &Cell<Handle<Request>>,
        report: Report,
    ) -> Completion {
        let last = mode != WaitMode::Peek;
        if matches!(self.stage(handle.get(), WaitMode::Peek), Ok(Stage::Inactive)) {
            report.set_inactive();
            return Completion::SUCCESS;
        }
        if let Some(request) = self.slots.find(handle.get())
            && let Some(error) = request.active.as_ref().and_then(|it| self.worker.interruption(it))
        {
            let advice = "call MPIX_Comm_ack_failed and wait again, or cancel the receive";
            let error = Error::new(MPIX_ERR_PROC_FAILED_PENDING, format!("{error}; {advice}"));
            return Completion::Known(Err(error.sent_to(request.recipient())));
        }
        let epilogue = self.slots.find(handle.get()).and_then(|request| request.epilogue());
        let result =
            if last { self.take(handle, report) } else { self.inspect(handle.get(), report) };
        match (result, epilogue) {
            (Ok(()), Some(epilogue)) => Completion::Later { epilogue, last },
            (result, _) => Completion::Known(result),
        }
    }

    fn take(&mut self, handle: &Cell<Handle<Request>>, report: Report) -> Result {
        if self.collect_success(handle, report) {
            return Ok(());
        }
        let request = self.slots.get(handle.get())?;
        let mut outcome = self.worker.take(request.active.take().expect("it is not idle"));
        if request.is_persistent() {
            return request.report(outcome, report);
        }
        let mut request = self.slots.remove(handle.replace(MPI_REQUEST_NULL))?;
        if let Some(Extra::Send(send, _)) = request.extra.as_deref_mut() {
            let send = std::mem::replace(send, transport::Request::DONE);
            outcome = self.worker.take(send).and(outcome);
        }
        request.report(outcome, report)
    }

    pub(super) fn inspect(&mut self, handle: Handle<Request>, report: Report) -> Result {
        report.set(|| Status::EMPTY);
        if handle.is_predefined() {
            return Ok(());
        }
        let request = self.slots.get(handle)?;
        match (request.active.as_ref()).and_then(|active| self.worker.peek(active)) {
            Some(outcome) => request.report(outcome, report),
            None => Ok(()),
        }
    }
}

impl Request {
    #[inline(always)]
    fn report(&self, outcome: transport::Result<transport::Status>, report: Report) -> Result {
        let result = if self.role == Role::Receive {
            report.received(&self.comm, outcome)
        } else {
            report.set(|| match self.role {
                Role::NullReceive => Status::NO_PROC,
                _ => self.parts().map_or(Status::EMPTY, |parts| parts.status(&self.comm)),
            });
            outcome.map(drop).map_err(Into::into)
        };
        result.map_err(|error| error.sent_to(self.recipient()))
    }
}
