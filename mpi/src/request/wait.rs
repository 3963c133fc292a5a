//! Waits and tests: for one request, and for any, some or all of a list.

use std::cell::Cell;

use ringbell_transport::AnyOf;

use super::WaitMode::{self, Peek, Test, Wait};
use super::completion::{Completion, Requests, Stage};
use super::{Request, RequestOut};
use crate::abi::*;
use crate::errhandler::Recipient;
use crate::error::{Error, Result};
use crate::status::{Report, StatusOut};

type List<'a> = &'a [Cell<Handle<Request>>];

/// The results of the requests that one call completes.
#[derive(Default)]
struct Completions {
    failure: Option<Box<Error>>,
    /// Each with the index of its status.
    unfinished: Vec<(usize, Completion)>,
}

impl Completions {
    fn add(&mut self, completion: Completion, statuses: StatusOut, index: usize) -> Result {
        match completion {
            Completion::Known(result) => self.record(result, statuses.at(index)),
            later => {
                self.unfinished.push((index, later));
                Ok(())
            }
        }
    }

    /// Puts a request's result in its status. A fatal error ends the call without more waiting.
    fn record(&mut self, result: Result, report: Report) -> Result {
        report.set_error(result.as_ref().map_or_else(|error| error.class, |()| MPI_SUCCESS));
        match result {
            Ok(()) => {}
            // The first exception is thrown once the other requests have been completed.
            Err(error) if error.exception.is_some() => {
                self.failure =
                    self.failure.take().filter(|it| it.exception.is_some()).or(Some(error));
            }
            Err(error) if error.recipient.is_none_or(Recipient::aborts) => return Err(error),
            Err(error) => drop(self.failure.get_or_insert(error)),
        }
        Ok(())
    }

    /// No lock may be held.
    #[inline(always)]
    fn finish(self, statuses: StatusOut) -> Result {
        if self.failure.is_none() && self.unfinished.is_empty() {
            return Ok(());
        }
        self.finish_slowly(statuses)
    }

    #[cold]
    fn finish_slowly(mut self, statuses: StatusOut) -> Result {
        for (index, completion) in std::mem::take(&mut self.unfinished) {
            let report = statuses.at(index);
            let result = completion.finish(report).map_err(|mut error| {
                error.recipient.get_or_insert_with(Recipient::fallback);
                error
            });
            self.record(result, report)?;
        }
        self.failure.map_or(Ok(()), |error| Err(error.in_status()))
    }
}

/// Gives the request's result, if it is complete.
#[inline(always)]
fn one(mode: WaitMode, handle: &Cell<Handle<Request>>, report: Report) -> Result<Option<Result>> {
    let completion = Requests::attempt(mode, |requests| {
        if mode != Peek && requests.collect_success(handle, report) {
            return Ok(Some(Completion::SUCCESS));
        }
        let done = requests.stage(handle.get(), mode)? != Stage::Pending;
        Ok(done.then(|| requests.collect(mode, handle, report)))
    })?;
    Ok(completion.map(|completion| completion.finish(report)))
}

pub(crate) fn wait(handle: &Cell<Handle<Request>>, report: Report) -> Result {
    one(Wait, handle, report)?.unwrap_or(Ok(()))
}

/// A wait collects the requests in order, and never looks at one again, so it takes linear time.
/// A test collects all or none.
#[inline(always)]
fn all(mode: WaitMode, list: List, statuses: StatusOut) -> Result<Option<Result>> {
    let (mut next, mut completions) = (0, Completions::default());
    let done = Requests::attempt(mode, |requests| {
        if mode != Wait {
            for handle in list {
                if requests.stage(handle.get(), Test)? == Stage::Pending {
                    return Ok(None);
                }
            }
        }
        while let Some(handle) = list.get(next) {
            let report = statuses.at(next);
            if mode != Peek && requests.collect_success(handle, report) {
                report.set_error(MPI_SUCCESS);
            } else if requests.stage(handle.get(), mode)? == Stage::Pending {
                return Ok(None);
            } else {
                completions.add(requests.collect(mode, handle, report), statuses, next)?;
            }
            next += 1;
        }
        Ok(Some(()))
    })?;
    Ok(done.map(|()| completions.finish(statuses)))
}

/// Calls `found` with the index of each request that is done, for at most `limit` of them.
/// Gives how many, which is 0 only if all are inactive.
fn done_among(
    mode: WaitMode,
    list: List,
    limit: usize,
    mut found: impl FnMut(&mut Requests, usize) -> Result,
) -> Result<Option<usize>> {
    Requests::attempt(mode, |requests| {
        let (mut done, mut next) = (0, 0);
        while done < limit {
            match requests.test_any(&list[next..]) {
                AnyOf::Done(offset) => {
                    // This refuses an invalid handle.
                    requests.stage(list[next + offset].get(), Test)?;
                    found(requests, next + offset)?;
                    (done, next) = (done + 1, next + offset + 1);
                }
                state if done > 0 || state == AnyOf::Inactive => break,
                // The receive fails now, and is collected after the next progress pass.
                AnyOf::Unmatchable(last) if mode == Wait => {
                    return requests.stage(list[last].get(), Wait).map(|_| None);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(done))
    })
}

fn any(mode: WaitMode, list: List, index: Out<c_int>, report: Report) -> Result<Option<Result>> {
    let mut completion = Completion::SUCCESS;
    index.set(MPI_UNDEFINED);
    let done = done_among(mode, list, 1, |requests, found| {
        index.set(narrow(found));
        completion = requests.collect(mode, &list[found], report);
        Ok(())
    })?;
    if done == Some(0) {
        report.set_inactive();
    }
    Ok(done.map(|_| completion.finish(report)))
}

fn some(
    mode: WaitMode,
    list: List,
    outcount: Out<c_int>,
    indices: ArrayMut<c_int>,
    statuses: StatusOut,
) -> Result {
    let mut slots = indices.slice(list.len())?.iter().enumerate();
    let mut completions = Completions::default();
    let done = done_among(mode, list, list.len(), |requests, found| {
        let (slot, index) = slots.next().expect("each request has a slot");
        index.set(narrow(found));
        completions.add(requests.collect(mode, &list[found], statuses.at(slot)), statuses, slot)
    })?;
    outcount.set(match done {
        None => 0,
        Some(0) => MPI_UNDEFINED,
        Some(done) => narrow(done),
    });
    completions.finish(statuses)
}

/// Copies of the handles, for a peek, which changes none of them.
fn copies(count: c_int, requests: Array<Handle<Request>>) -> Result<Vec<Cell<Handle<Request>>>> {
    requests.map(count.count()?, |request| Ok(request.into()))
}

/// Says in `flag` whether an attempt found something, and gives that.
fn flagged(flag: Out<c_int>, found: Option<Result>) -> Result {
    let is_pending = matches!(&found, Some(Err(it)) if it.class == MPIX_ERR_PROC_FAILED_PENDING);
    flag.set((found.is_some() && !is_pending).into());
    found.unwrap_or(Ok(()))
}

export! {
    taking(request: RequestOut)
    fn MPI_Wait(status: StatusOut) {
        wait(request.cell(), status.one())
    }

    fn MPI_Test(flag: Out<c_int>, status: StatusOut) {
        flagged(flag, one(Test, request.cell(), status.one())?)
    }

    taking(count: c_int, requests: ArrayMut<Handle<Request>>)
    fn MPI_Waitall(statuses: StatusOut) {
        all(Wait, requests.slice(count.count()?)?, statuses)?.unwrap_or(Ok(()))
    }

    fn MPI_Testall(flag: Out<c_int>, statuses: StatusOut) {
        flagged(flag, all(Test, requests.slice(count.count()?)?, statuses)?)
    }

    fn MPI_Waitany(index: Out<c_int>, status: StatusOut) {
        any(Wait, requests.slice(count.count()?)?, index, status.one())?.unwrap_or(Ok(()))
    }

    fn MPI_Testany(index: Out<c_int>, flag: Out<c_int>, status: StatusOut) {
        flagged(flag, any(Test, requests.slice(count.count()?)?, index, status.one())?)
    }

    taking(incount: c_int, requests: ArrayMut<Handle<Request>>, outcount: Out<c_int>)
    fn MPI_Waitsome(indices: ArrayMut<c_int>, statuses: StatusOut) {
        some(Wait, requests.slice(incount.count()?)?, outcount, indices, statuses)
    }

    fn MPI_Testsome(indices: ArrayMut<c_int>, statuses: StatusOut) {
        some(Test, requests.slice(incount.count()?)?, outcount, indices, statuses)
    }

    taking(request: Handle<Request>)
    fn MPI_Request_get_status(flag: Out<c_int>, status: StatusOut) {
        flagged(flag, one(Peek, &request.into(), status.one())?)
    }

    taking(count: c_int, requests: Array<Handle<Request>>)
    fn MPI_Request_get_status_all(flag: Out<c_int>, statuses: StatusOut) {
        flagged(flag, all(Peek, &copies(count, requests)?, statuses)?)
    }

    fn MPI_Request_get_status_any(index: Out<c_int>, flag: Out<c_int>, status: StatusOut) {
        flagged(flag, any(Peek, &copies(count, requests)?, index, status.one())?)
    }

    taking(incount: c_int, requests: Array<Handle<Request>>, outcount: Out<c_int>)
    fn MPI_Request_get_status_some(indices: ArrayMut<c_int>, statuses: StatusOut) {
        some(Peek, &copies(incount, requests)?, outcount, indices, statuses)
    }
}
