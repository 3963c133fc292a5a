//! Misuse is an error at its origin, and a rank that fails leaves nobody waiting.

use std::mem;

use ringbell::op::Sum;
use ringbell::{Communicator, Datatype, ErrorKind, Plain, Region, Result, Signal, View, Window};
use ringbell_integration::{Link, announce, argument, await_event, on_every_link};
use rustix::process::{self, getpid, kill_process};

use super::super::{as_rank, assert_fails};
use super::{flush_and_sync, jobs, with_each_window};

on_every_link!(
    an_access_outside_the_window_fails_at_its_origin,
    misuse_is_refused_and_the_window_goes_on,
    padding_is_out_of_reach,
    nobody_waits_for_a_rank_that_is_gone,
    a_panic_under_a_lock_ends_the_job,
);

/// Rank r has 4 r items.
fn reach_outside<M>(world: &Communicator, window: Window<u64, M>) -> Result<()> {
    let outside = |result| assert_fails(result, ErrorKind::OutsideWindow, "window");
    let lock = window.lock_all()?;
    let backwards = Datatype::vector(2, 1, -1, &u64::datatype())?;
    for (rank, len) in (0..world.size()).map(|rank| (rank, 4 * rank)) {
        outside(window.put(&vec![1; len + 1], rank, 0));
        outside(window.put(&[1, 1], rank, Region::new(&backwards)));
        for index in [len, 1 << 61, usize::MAX] {
            outside(window.put(&[1], rank, index));
            outside(window.get(&mut [0], rank, index));
            outside(window.accumulate(&[1], rank, index, Sum));
            outside(window.fetch_and_op(1, rank, index, Sum).map(drop));
            outside(window.compare_and_swap(0, 1, rank, index).map(drop));
            outside(window.put_signal(&[1], rank, index, 0, Signal::Add(1)));
            outside(window.put_signal(&vec![1; len], rank, 0, index, Signal::Add(1)));
        }
        assert_eq!(window.start_get(vec![5], rank, len).unwrap_err().buffers, [5]);
    }
    outside(window.wait_until(window.local().len(), 1..).map(drop));
    flush_and_sync(world, &window)?;
    assert_eq!(window.local().to_vec(), vec![0; 4 * world.rank()]);
    lock.unlock()?;
    window.free().map(drop)
}

fn an_access_outside_the_window_fails_at_its_origin(link: Link) {
    for job in jobs(link, 3) {
        job.run(|_| {
            as_rank(|world| with_each_window!(world, u64, 4 * world.rank(), reach_outside))
        });
    }
}

fn misuse_is_refused_and_the_window_goes_on(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            assert_fails(world.window::<u64>(rank << 57), ErrorKind::Resource, "");
            let mismatched = match rank {
                0 => world.window::<u64>(1).map(drop),
                _ => world.window::<[u8; 8]>(1).map(drop),
            };
            assert_fails(mismatched, ErrorKind::Mismatch, "item types");
            let mixed = match rank {
                0 => world.window::<u8>(1).map(drop),
                _ => world.window_over(vec![0_u8]).map(drop).map_err(Into::into),
            };
            assert_fails(mixed, ErrorKind::Mismatch, "kinds");
            let viewed = world.window_over(View::new(vec![0_u8], &u8::datatype()));
            assert_fails(viewed, ErrorKind::Buffer, "plain slice");

            let window = world.window_over(vec![0_u32; 4])?;
            assert_fails(window.put(&[1], peer, 0), ErrorKind::Epoch, "");
            assert_fails(window.flush(peer), ErrorKind::Epoch, "");
            assert_fails(window.complete(), ErrorKind::Epoch, "");
            assert_fails(window.wait(), ErrorKind::Epoch, "");
            assert_fails(window.lock(2), ErrorKind::Rank, "2");
            assert_fails(window.post(&[2]), ErrorKind::Group, "2");
            assert_fails(window.part(peer), ErrorKind::Buffer, "shared_window");
            let lock = window.lock(peer)?;
            assert_fails(window.lock(peer), ErrorKind::Epoch, "");
            assert_fails(window.put(&[1], rank, 0), ErrorKind::Epoch, "");
            assert_fails(window.put(&[1], 2, 0), ErrorKind::Rank, "2");
            assert_fails(
                window.put_signal(&[1], peer, 0, 1, Signal::Set(1)),
                ErrorKind::Buffer,
                "8",
            );
            let half = u16::datatype();
            assert_fails(window.put(&View::new(&[1], &half), peer, 0), ErrorKind::Layout, "u16");
            window.put(&[1], None, 0)?;
            window.put(&[9], peer, 3)?;
            drop(lock);
            assert_eq!(window.free()?, [0, 0, 0, 9]);
            Ok(())
        })
    });
}

fn padding_is_out_of_reach(link: Link) {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Datatype)]
    #[repr(C)]
    struct Padded {
        small: u8,
        large: u64,
    }
    #[derive(Clone, Copy, Datatype)]
    #[repr(C, align(2))]
    struct Wide(u8);
    /// Its second byte lies at offset 1, or after a `Wide` at 2.
    #[derive(Clone, Copy, Datatype)]
    #[repr(C)]
    struct Triple<First>(First, u8, u32);
    link.job(2).run(|_| {
        as_rank(|world| {
            let shifted = match world.rank() {
                0 => world.window::<Triple<u8>>(1).map(drop),
                _ => world.window::<Triple<Wide>>(1).map(drop),
            };
            assert_fails(shifted, ErrorKind::Mismatch, "item types");

            let (peer, item) = (1 - world.rank(), Padded { small: 1, large: 2 });
            let window = world.window_over(vec![Padded::default(); 2])?;
            window.fence()?;
            let bytes = Datatype::contiguous(9, &u8::datatype())?;
            let across = window.get(&mut [item], peer, Region::new(&bytes));
            assert_fails(across, ErrorKind::Layout, "padding");
            assert_fails(
                window.compare_and_swap(item, item, peer, 0),
                ErrorKind::Reduction,
                "numbers",
            );
            window.put(&[item], peer, 1)?;
            window.fence()?;
            assert_eq!(window.local().get(1), item);
            assert_eq!(window.free()?, [Padded::default(), item]);
            Ok(())
        })
    });
}

const SURVIVORS: [usize; 3] = [0, 2, 3];

/// Rank 1 locks a part on its own machine and one on the other, and goes while the others wait.
fn outlive_a_lock_holder(_: Link) {
    let all_have = |done| SURVIVORS.iter().for_each(|rank| await_event(&format!("{rank}-{done}")));
    as_rank(|world| {
        let (rank, window) = (world.rank(), world.window::<u64>(1)?);
        if rank == 1 {
            mem::forget((window.lock(0)?, window.lock(2)?));
            world.barrier()?;
            all_have("begun");
            match argument::<String>(0).as_str() {
                "kill" => kill_process(getpid(), process::Signal::KILL).unwrap(),
                "drop" => drop(window),
                _ => world.finish()?,
            }
            all_have("ended");
            return Ok(());
        }
        world.barrier()?;
        announce(&format!("{rank}-begun"));
        let names_rank_1 = |result| assert_fails(result, ErrorKind::Peer, "rank 1");
        let count =
            |target| window.lock(target).and_then(|_lock| window.fetch_and_op(1, target, 0, Sum));
        match rank {
            3 => names_rank_1(window.post(&[1]).and_then(|()| window.wait())),
            _ => names_rank_1(count(2 - rank).map(drop)),
        }
        names_rank_1(count(0).map(drop));
        // A failure ends a wait that names no rank, too.
        if argument::<String>(0) != "finish" {
            names_rank_1(window.wait_until(0, 1..).map(drop));
        }
        names_rank_1(window.start(&[1]));
        println!("rank {rank} goes on");
        announce(&format!("{rank}-ended"));
        all_have("ended");
        Ok(())
    })
}

fn nobody_waits_for_a_rank_that_is_gone(link: Link) {
    // While rank 1's wrapper lingers, the launcher gives the others its whole grace period.
    let linger = r#""$@" && exit; [ $PMI_RANK = 1 ] || exit 1
        for rank in 0 2 3; do until [ -e "$INTEGRATION_SCRATCH/$rank-ended" ]; do sleep 0.02; done; done"#;
    let ways = if link == Link::Verbs { &["kill"][..] } else { &["kill", "drop", "finish"] };
    for way in ways {
        for job in jobs(link, 4) {
            let outcome = job.arg(way).wrapper(linger).any_status().run(outlive_a_lock_holder);
            assert_eq!(outcome.stdout.matches("goes on").count(), 3, "{way}: {outcome}");
        }
    }
}

fn a_panic_under_a_lock_ends_the_job(link: Link) {
    let outcome = link.job(2).fails_with(101).says("rank 1 panicked").run(|_| {
        as_rank(|world| {
            let window = world.window::<u64>(1)?;
            let lock = (world.rank() == 1).then(|| window.lock(0)).transpose()?;
            world.barrier()?;
            assert!(lock.is_none(), "on purpose");
            window.lock(0).map(|_lock| println!("it got in"))
        })
    });
    assert!(!outcome.stdout.contains("it got in"));
}
