//! Jobs with a thread for each rank, and the raw calls that tests make. `rma/` uses it too.
//!
//! Every test describes live buffers of the right lengths, and leaves them alone while they are in
//! use.
#![allow(unsafe_code)]

pub use ringbell_collectives::{Algorithm, Call, Communicator, Data, Operands, Reducer, Result};
use ringbell_collectives::{Partitioned, Persistent, UserOp};
pub use ringbell_transport::Endpoint;
use ringbell_transport::Request;
pub use ringbell_typecache::{Datatype, Element, Op};
pub use std::sync::{Arc, Mutex};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

pub static U64: Datatype = Datatype::of(Element::U64);
pub static F64: Datatype = Datatype::of(Element::F64);

/// `settings` are variables without their `RINGBELL_`.
pub fn endpoints(size: usize, settings: &[(&str, &str)]) -> Vec<Endpoint> {
    static ENVIRONMENT: Mutex<()> = Mutex::new(());
    let _alone = ENVIRONMENT.lock().unwrap();
    let variables = || settings.iter().map(|(name, value)| (format!("RINGBELL_{name}"), value));
    // SAFETY: other threads read the environment through the standard library, which locks it.
    variables().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
    let endpoints = Endpoint::local_job(size);
    // SAFETY: as above.
    variables().for_each(|(name, _)| unsafe { std::env::remove_var(name) });
    endpoints.unwrap()
}

/// Runs `rank` on each rank of a job, and returns what each returned.
pub fn job_with<T: Send>(
    size: usize,
    settings: &[(&str, &str)],
    rank: impl Fn(&Communicator) -> T + Sync,
) -> Vec<T> {
    // Tests run side by side, so ranks must not spin.
    let endpoints = endpoints(size, &[&[("CORES", "1")], settings].concat());
    std::thread::scope(|scope| {
        let start =
            |endpoint| scope.spawn(|| rank(&Communicator::world(Arc::new(endpoint)).unwrap()));
        let threads: Vec<_> = endpoints.into_iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn job<T: Send>(size: usize, rank: impl Fn(&Communicator) -> T + Sync) -> Vec<T> {
    job_with(size, &[], rank)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Blocking,
    NonBlocking,
    Persistent,
}

pub const FORMS: [Form; 3] = [Form::Blocking, Form::NonBlocking, Form::Persistent];

pub fn perform(comm: &Communicator, call: &Call, algorithm: Algorithm, form: Form) -> Result<()> {
    let wait = |request| Ok(comm.endpoint().wait(request).map(drop)?);
    match form {
        // SAFETY: the tests' promise.
        Form::Blocking => unsafe { comm.run(call, algorithm) },
        Form::NonBlocking => wait(start(comm, call, algorithm)?),
        Form::Persistent => wait(start_plan(&prepare(comm, call, algorithm)?)?),
    }
}

pub fn start(comm: &Communicator, call: &Call, algorithm: Algorithm) -> Result<Request> {
    // SAFETY: the tests' promise.
    unsafe { comm.start(call, algorithm) }
}

pub fn prepare(comm: &Communicator, call: &Call, algorithm: Algorithm) -> Result<Persistent> {
    // SAFETY: the tests' promise.
    unsafe { comm.prepare(call, algorithm) }
}

pub fn start_plan(plan: &Persistent) -> Result<Request> {
    // SAFETY: the tests' promise.
    unsafe { plan.start() }
}

pub fn start_partitioned(end: &Partitioned) -> Request {
    // SAFETY: the tests' promise.
    unsafe { end.start() }
}

/// A user's function that does not commute, on words whose stride is the call's token.
pub fn ordered_op(function: fn(u64, u64) -> u64) -> UserOp {
    UserOp::new(false, move |left, inout, count, stride| {
        let (left, inout) = (left.cast::<u64>(), inout.cast::<u64>());
        for at in (0..count).map(|index| index * stride) {
            // SAFETY: both hold `count` items of this layout.
            unsafe { *inout.add(at) = function(*left.add(at), *inout.add(at)) };
        }
    })
}

pub fn run(comm: &Communicator, call: &Call) -> Result<()> {
    perform(comm, call, Algorithm::Tuned, Form::Blocking)
}

pub fn data(items: &mut [u64]) -> Data<'static> {
    Data { base: items.as_mut_ptr().cast(), count: items.len(), datatype: &U64 }
}

pub fn in_place<'a, T>(items: &mut [T], datatype: &'a Datatype, op: Op) -> Operands<'a> {
    Operands {
        send: None,
        recv: items.as_mut_ptr().cast(),
        count: items.len(),
        datatype,
        op: Reducer::Builtin(op),
    }
}

pub fn sum(comm: &Communicator, own: usize) -> usize {
    let mut items = [own as u64];
    run(comm, &Call::Allreduce(in_place(&mut items, &U64, Op::Sum))).unwrap();
    items[0] as usize
}

/// Makes enough calls that the next ones go through shared memory.
pub fn warm_up(comm: &Communicator) {
    (0..12).for_each(|_| comm.barrier().unwrap());
}

thread_local!(pub static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn task_steps(world: &Communicator, work: impl FnOnce()) -> u64 {
    let before = world.endpoint().counters().task_steps;
    work();
    world.endpoint().counters().task_steps - before
}
