//! Generalised requests, which the program completes itself.

use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::sync::{Arc, OnceLock};

use ringbell_transport::{self as transport, Task, TaskId, Worker};

use super::{Epilogue, Extra, REQUESTS, Request, RequestOut, Role};
use crate::abi::*;
use crate::comm::MPI_COMM_SELF;
use crate::error::{Result, call_back, fail};
use crate::job;
use crate::status::{Report, Status};

/// Each takes the program's pointer first.
pub(crate) type QueryFunction = Option<extern "C-unwind" fn(usize, &mut Status) -> c_int>;
pub(crate) type FreeFunction = Option<extern "C-unwind" fn(usize) -> c_int>;
pub(crate) type CancelFunction = Option<extern "C-unwind" fn(usize, c_int) -> c_int>;

impl Argument for QueryFunction {}
impl Argument for FreeFunction {}
impl Argument for CancelFunction {}

pub(crate) struct General {
    query: QueryFunction,
    free: FreeFunction,
    cancel: CancelFunction,
    state: usize,
    /// Both change only while the table of requests is locked.
    complete: AtomicBool,
    freed: AtomicBool,
    task: OnceLock<TaskId>,
}

impl General {
    fn is_complete(&self) -> bool {
        self.complete.load(Acquire)
    }

    pub(super) fn cancel(&self) -> Result {
        let Some(cancel) = self.cancel else { return Ok(()) };
        call_back("function that cancels a request", || {
            cancel(self.state, self.is_complete().into())
        })
    }

    /// Marks the request as freed by the program. True if its entry must stay until it completes.
    pub(super) fn outlives_handle(&self) -> bool {
        self.freed.store(true, Release);
        !self.is_complete()
    }

    pub(super) fn free(&self) -> Result {
        let Some(free) = self.free else { return Ok(()) };
        call_back("function that frees a request", || free(self.state))
    }
}

impl Epilogue for General {
    fn run(&self, report: Report, last: bool) -> Result {
        let mut status = Status::EMPTY;
        let queried = call_back("function that queries a request", || {
            self.query.map_or(MPI_SUCCESS, |query| query(self.state, &mut status))
        });
        report.set(|| status);
        let freed = if last { self.free() } else { Ok(()) };
        queried.and(freed)
    }
}

struct AwaitComplete(Arc<General>);

impl Task for AwaitComplete {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        self.0.task.get_or_init(|| worker.current_task().expect("this is a task"));
        self.0.is_complete().then_some(Ok(()))
    }

    fn name(&self) -> Option<&'static str> {
        Some("generalised request")
    }
}

export!(
    fn MPI_Grequest_start(
        query_fn: QueryFunction,
        free_fn: FreeFunction,
        cancel_fn: CancelFunction,
        extra_state: BufferMut,
        request: RequestOut,
    ) -> Result {
        let comm = MPI_COMM_SELF.get()?;
        let general = Arc::new(General {
            query: query_fn,
            free: free_fn,
            cancel: cancel_fn,
            state: extra_state.expose_provenance(),
            complete: false.into(),
            freed: false.into(),
            task: OnceLock::new(),
        });
        let active = comm.endpoint().spawn(Box::new(AwaitComplete(general.clone())));
        let extra = Some(Extra::General(general));
        request.give(Request::register(comm, Role::Other, Some(active), extra))
    }

    fn MPI_Grequest_complete(request: Handle<Request>) -> Result {
        let endpoint = &job::running()?.endpoint;
        let freed = endpoint.with(|worker| {
            let mut requests = REQUESTS.lock();
            let general = requests.get(request)?.general().filter(|it| !it.is_complete());
            let Some(general) = general else {
                return fail!(
                    MPI_ERR_REQUEST,
                    "pass a request from MPI_Grequest_start, and only once"
                );
            };
            general.complete.store(true, Release);
            general.task.get().inspect(|&&task| worker.wake_task(task));
            Ok(general.freed.load(Acquire))
        })?;
        // One progress pass ends the task, and so completes the request.
        endpoint.poll(|_| Some(()));
        if freed { super::free(&request.into()) } else { Ok(()) }
    }
);
