//! Progress costs what is ready, not what exists.

use crate::*;
use ringbell_collectives::{LockKind, Partitioned, Storage, Window};
use ringbell_typecache::RawBuffer;
use std::sync::Barrier;

fn task_steps(world: &Communicator, work: impl FnOnce()) -> u64 {
    let before = world.endpoint().counters().task_steps;
    work();
    world.endpoint().counters().task_steps - before
}

fn make_progress(world: &Communicator, passes: usize) {
    (0..passes).for_each(|_| _ = world.endpoint().lock().progress());
}

#[test]
fn idle_windows_take_no_part_in_progress_even_while_they_are_locked() {
    let quiet = Barrier::new(2);
    for settings in [&[][..], &[("LINK", "tcp")]] {
        let steps = job_with(2, settings, |world| {
            let open = |_| {
                // SAFETY: no memory is borrowed.
                let window = unsafe { Window::new(world, Storage::Dynamic, 1) }.unwrap();
                window.lock(1 - world.rank(), Some(LockKind::Shared)).unwrap();
                window
            };
            let windows: Vec<_> = (0..100).map(open).collect();
            world.barrier().unwrap();
            make_progress(world, 10);
            let steps = task_steps(world, || make_progress(world, 1000));
            quiet.wait();
            for window in windows {
                window.unlock(1 - world.rank()).and_then(|()| window.close()).unwrap();
            }
            steps
        });
        assert_eq!(steps, [0, 0]);
    }
}

#[test]
fn each_partitioned_message_takes_a_few_steps_however_many_wait() {
    const MESSAGES: usize = 1000;
    let steps = job(2, |world| {
        let (sends, peer) = (world.rank() == 0, 1 - world.rank());
        let mut items: Vec<_> = (0..MESSAGES).map(|item| if sends { item } else { 0 }).collect();
        let end = |item: &mut usize| {
            let buffer = RawBuffer::of_slice(item, 1);
            Partitioned::new(world, buffer, sends.then_some(1), peer, 0).unwrap()
        };
        let ends: Vec<_> = items.iter_mut().map(end).collect();
        let steps = task_steps(world, || {
            // SAFETY: the items are left alone until all requests are done.
            let requests: Vec<_> = ends.iter().map(|end| unsafe { end.start() }).collect();
            ends.iter().filter(|_| sends).for_each(|end| end.make_ready(0).unwrap());
            requests.into_iter().for_each(|request| _ = world.endpoint().wait(request).unwrap());
        });
        world.barrier().unwrap();
        assert!(items.into_iter().eq(0..MESSAGES));
        steps
    });
    assert!(steps.iter().all(|&steps| steps <= 5 * MESSAGES as u64), "{steps:?}");
}
