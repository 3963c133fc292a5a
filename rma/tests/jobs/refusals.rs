//! Wrong calls are errors at their origin, and change nothing.

use super::*;

macro_rules! refused {
    ($result:expr, $error:pat) => {
        let result = $result.map(drop);
        assert!(result.as_ref().is_err_and(|error| matches!(error, $error)), "{result:?}");
    };
}

#[test]
fn an_access_outside_the_window_is_refused() {
    on_every_path(3, |world, kind| {
        let (window, other) = (Zeroed::new(world, kind, 64), (world.rank() + 1) % 3);
        let backwards = Datatype::vector(2, 1, -1, &U64).unwrap();
        let sparse = Datatype::vector(2, 1, 8, &U64).unwrap();
        let inside = window.words(other, 0, 2);
        let outside = [
            window.words(other, 7, 2),
            Target { displacement: inside.displacement + 49, ..inside },
            Target { displacement: usize::MAX - 7, ..inside },
            Target { count: 1, datatype: &backwards, ..inside },
            Target { count: 1, datatype: &sparse, ..inside },
        ];
        window.lock_all(true).unwrap();
        let mut words = [1, 1];
        for target in outside {
            let (ours, flush) = (data(&mut words), |()| window.flush(other));
            let results = [
                put(&window, ours, target).and_then(flush),
                get(&window, ours, target).and_then(flush),
                accumulate(&window, Some(ours), None, target, Update::Replace).and_then(flush),
            ];
            for result in results {
                refused!(result, Error::OutsideWindow(_));
            }
        }
        let signal_at = window.at(other, 0);
        let late = put_signal(&window, data(&mut words), outside[0], signal_at, Signal::Add(1));
        refused!(late, Error::OutsideWindow(_));
        refused!(window.wait_until(window.at(world.rank(), 64), |_| true), Error::OutsideWindow(_));
        refused!(window.wait_until(window.at(world.rank(), 4), |_| true), Error::Buffer(_));
        window.write(other, 8, &mut []).unwrap();
        window.unlock_all().and_then(|()| world.barrier()).unwrap();
        assert!(words == [1, 1] && (0..8).all(|index| window.own_word(index) == 0));
        window.close().unwrap();
    });
}

#[test]
fn sides_that_do_not_fit_are_refused() {
    job(1, |world| {
        let (window, mut words) = (Zeroed::new(world, Kind::Allocated, 64), [0; 2]);
        let (ours, theirs) = (data(&mut words), window.words(0, 0, 2));
        let twice = Datatype::vector(2, 1, 0, &U64).unwrap();
        let floats = (Some(Data { datatype: &F64, ..ours }), Target { datatype: &F64, ..theirs });
        window.fence(false).unwrap();
        refused!(put(&window, ours, Target { rank: 1, ..theirs }), Error::Transport(_));
        refused!(put(&window, ours, Target { count: 1, ..theirs }), Error::Count(_));
        refused!(get(&window, ours, Target { count: 3, ..theirs }), Error::Count(_));
        refused!(
            get(&window, ours, Target { count: usize::MAX, ..theirs }),
            Error::OutsideWindow(_)
        );
        refused!(
            put(&window, ours, Target { count: 1, datatype: &twice, ..theirs }),
            Error::Buffer(_)
        );
        let update =
            |origin, target, op| accumulate(&window, origin, None, target, Update::Reduce(op));
        refused!(update(floats.0, theirs, Op::Sum), Error::Reduction(_));
        refused!(update(floats.0, floats.1, Op::Average), Error::Reduction(_));
        refused!(update(floats.0, floats.1, Op::BitOr), Error::UndefinedOp(_));
        refused!(update(None, theirs, Op::Sum), Error::Buffer(_));
        refused!(attach(&window, ours.base, 16), Error::Attach(_));
        window.close().unwrap();
    });
}

#[test]
fn a_call_in_the_wrong_epoch_is_refused() {
    job(1, |world| {
        let (window, all) = (Zeroed::new(world, Kind::Allocated, 8), world.group());
        let (access, lock) = (|| window.write(0, 0, &mut [1]), || window.lock(0, None));
        let refuses = |results: &[Result<()>]| {
            for result in results {
                refused!(result.clone(), Error::Epoch(_));
            }
        };
        let none_is_open = || {
            refuses(&[access(), window.flush(0), window.flush_all(), window.unlock(0)]);
            refuses(&[
                window.unlock_all(),
                window.complete(),
                window.wait(),
                window.test().map(drop),
            ]);
        };
        let none_may_open = || refuses(&[lock(), window.lock_all(true), window.start(all)]);

        none_is_open();
        lock().unwrap();
        none_may_open();
        refuses(&[window.fence(false), window.close(), window.unlock_all()]);
        window.unlock(0).and_then(|()| window.lock_all(true)).unwrap();
        none_may_open();
        refuses(&[window.unlock(0)]);
        window.unlock_all().and_then(|()| window.post(all)).unwrap();
        refuses(&[window.post(all), window.fence(false), window.close()]);
        window.start(all).unwrap();
        none_may_open();
        window.complete().and_then(|()| window.wait()).unwrap();
        window.fence(false).and_then(|()| access()).unwrap();
        none_may_open();
        refuses(&[window.flush(0)]);
        window.fence(false).and_then(|()| lock()).and_then(|()| window.unlock(0)).unwrap();
        window.fence(true).unwrap();
        none_is_open();
        window.close().unwrap();
    });
}

#[test]
fn attached_memory_may_adjoin_but_not_overlap() {
    job(1, |world| {
        let window = Zeroed::new(world, Kind::Dynamic, 64);
        let attach_at = |at, bytes| attach(&window, window.base.wrapping_offset(at), bytes);
        for (at, bytes) in [(0, 0), (63, 8), (-8, 9), (-8, 100)] {
            refused!(attach_at(at, bytes), Error::Attach(_));
        }
        refused!(window.detach(window.base.wrapping_add(8)), Error::Attach(_));
        window.detach(window.base).and_then(|()| window.lock(0, None)).unwrap();
        refused!(window.read(0, 0, 1), Error::OutsideWindow(_));
        attach_at(0, 8).and_then(|()| attach_at(8, 8)).unwrap();
        assert_eq!(window.read(0, 0, 2).unwrap(), [0, 0]);
        attach_at(24, 8).unwrap();
        refused!(window.read(0, 0, 4), Error::OutsideWindow(_));
        window.unlock(0).and_then(|()| window.close()).unwrap();
    });
}

#[test]
fn what_one_rank_cannot_make_fails_on_all() {
    job_with(3, MIXED, |world| {
        let usual = Storage::Allocated { bytes: 8 };
        let make = |storage, unit| {
            let (storage, unit) = if world.rank() == 1 { (storage, unit) } else { (usual, 1) };
            new_window(world, storage, unit)
        };
        refused!(make(usual, 0), Error::Buffer(_));
        refused!(make(Storage::Dynamic, 1), Error::Mismatch(_));
        refused!(make(Storage::Allocated { bytes: 1 << 62 }, 1), Error::Transport(_));
        refused!(make(Storage::Allocated { bytes: usize::MAX }, 1), _);
        let shared = new_window(world, Storage::Shared { bytes: 8, contiguous: false }, 1);
        refused!(shared, Error::Members(_));
        make(Storage::Allocated { bytes: 0 }, 1).unwrap().close().unwrap();
    });
}

#[test]
fn no_exposure_opens_while_another_thread_waits() {
    job(2, |world| {
        let window = Zeroed::new(world, Kind::Borrowed, 8);
        let other = world.group().include(&[1 - world.rank()]).unwrap();
        if world.rank() == 0 {
            window.post(&other).unwrap();
            let posted = std::thread::scope(|threads| {
                threads.spawn(|| window.wait().unwrap());
                while window.test().is_ok() {}
                let results = [window.check_may_close(), window.post(&other)];
                world.barrier().unwrap();
                results
            });
            for result in posted {
                refused!(result, Error::Epoch(_));
            }
            assert_eq!(window.own_word(0), 7);
        } else {
            world.barrier().and_then(|()| window.start(&other)).unwrap();
            window.write(0, 0, &mut [7]).and_then(|()| window.complete()).unwrap();
        }
        window.close().unwrap();
    });
}

#[test]
fn no_access_epoch_opens_while_another_thread_ends_one() {
    for by_fence in [false, true] {
        let both = std::sync::Barrier::new(2);
        job(2, |world| {
            let window = Zeroed::new(world, Kind::Dynamic, 8);
            let [nobody, other] =
                [&[][..], &[1 - world.rank()]].map(|ranks| world.group().include(ranks).unwrap());
            match world.rank() {
                _ if by_fence => window.fence(false).unwrap(),
                0 => window.start(&other).unwrap(),
                _ => window.post(&other).unwrap(),
            }
            world.barrier().unwrap();
            if world.rank() == 0 {
                let sent = || world.endpoint().counters().messages_sent;
                both.wait();
                let before = sent();
                window.write(1, 0, &mut [7]).unwrap();
                let opened = std::thread::scope(|threads| {
                    let end = || if by_fence { window.fence(true) } else { window.complete() };
                    threads.spawn(move || end().unwrap());
                    while sent() == before {}
                    let results =
                        [window.start(&nobody), window.lock(0, None), window.lock_all(false)];
                    both.wait();
                    results
                });
                for result in opened {
                    refused!(result, Error::Epoch(_));
                }
            } else {
                // Holding the endpoint keeps the service from replying to the batch.
                world.endpoint().with(|_| (both.wait(), both.wait()));
                if by_fence { window.fence(true) } else { window.wait() }.unwrap();
                assert_eq!(window.own_word(0), 7);
            }
            window.close().unwrap();
        });
    }
}
