//! The lock under loom, which fails on any access to the value that is not ordered after the last.

macro_rules! constructor {
    ($(#[$doc:meta])* fn $($rest:tt)*) => { pub fn $($rest)* };
}

#[path = "../src/os/lock/protocol.rs"]
#[allow(dead_code)]
mod protocol;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
use loom::sync::{Mutex, MutexGuard};

type Lock = protocol::BiasedLock<Cell<u32>>;

const TRIES: u32 = 1;

fn this_thread() -> usize {
    loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
    PLACE.with(|place| std::ptr::from_ref::<u8>(place).addr())
}

fn can_bias() -> bool {
    true
}

fn light_fence() {
    fence(SeqCst);
}

fn heavy_fence() {
    fence(SeqCst);
}

fn spin_loop() {}

fn back_off(_: u64) {
    loom::thread::yield_now();
}

fn count(value: &Cell<u32>) -> u32 {
    value.set(value.get() + 1);
    1
}

/// The owner locks twice while each of `others` runs in a thread, and says how often it counted.
fn check(others: &'static [fn(&Lock) -> u32]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if others.len() == 1 { 4 } else { 2 });
    model.check(move || {
        let lock = Arc::new(Lock::new(Cell::new(0)));
        drop(lock.lock());
        let spawn = |&other: &fn(&Lock) -> u32| {
            let lock = lock.clone();
            loom::thread::spawn(move || other(&lock))
        };
        let threads: Vec<_> = others.iter().map(spawn).collect();
        let mut counted = count(&lock.lock());
        counted += count(&lock.lock());
        counted += threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u32>();
        assert_eq!(lock.lock().get(), counted);
    });
}

fn call(lock: &Lock) -> u32 {
    count(&lock.lock())
}

fn visit(lock: &Lock) -> u32 {
    count(&lock.visit())
}

fn try_visit(lock: &Lock) -> u32 {
    lock.try_visit().map_or(0, |value| count(&value))
}

#[test]
fn the_owner_and_one_other_exclude_each_other() {
    check(&[|lock| call(lock) + call(lock)]);
    check(&[|lock| visit(lock) + visit(lock)]);
    check(&[|lock| try_visit(lock) + visit(lock)]);
}

#[test]
fn so_does_a_second_thread_that_comes_after_a_visitor() {
    check(&[visit, call]);
    check(&[try_visit, call]);
}
