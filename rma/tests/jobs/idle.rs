//! Progress costs what is ready, not what exists.

use super::*;
use std::sync::Barrier;

fn make_progress(world: &Communicator, passes: usize) {
    (0..passes).for_each(|_| _ = world.endpoint().with(|worker| worker.progress()));
}

#[test]
fn idle_windows_take_no_part_in_progress_even_while_they_are_locked() {
    let quiet = Barrier::new(2);
    for settings in [&[][..], &[("LINK", "tcp")]] {
        let steps = job_with(2, settings, |world| {
            let open = |_| {
                let window = new_window(world, Storage::Dynamic, 1).unwrap();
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
