//! Costs that do not vary with the machine: allocations, work requests and registrations.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ringbell::op::{Custom, LogicalAnd, Sum};
use ringbell::{Blocks, Communicator, Datatype, Halo, InPlace, Operation, Plain, Result, View};
use ringbell_integration::{
    Link, announce, await_event, on_every_link, on_real_links, retry_if_late,
};

use super::as_rank;

on_every_link!(
    small_messages_allocate_nothing,
    small_collectives_build_and_allocate_nothing,
    a_small_message_is_one_work_request,
    kept_memory_is_registered_once,
);
// An adapter's posts are cheap, so sends are coalesced only on software devices.
on_real_links!(coalesced_sends_share_posts_and_the_last_needs_no_further_call);

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Queues grow to their working size whenever timing first fills them, so the ranks go on until each
/// has had a clean series. An allocation for each round would be in all of them.
fn assert_no_allocation(
    world: &Communicator,
    link: Link,
    what: &str,
    mut round: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut counts = Vec::new();
    while counts.len() < 12 {
        let before = ALLOCATIONS.get();
        (0..link.pick(300, 20)).try_for_each(|_| round())?;
        counts.push(ALLOCATIONS.get() - before);
        let mut unclean = [usize::from(!counts.contains(&0))];
        world.allreduce(&mut unclean, Sum)?;
        if unclean == [0] {
            break;
        }
    }
    assert!(counts.contains(&0), "{what}: {counts:?} allocations");
    Ok(())
}

#[test]
fn the_allocator_counts() {
    let before = ALLOCATIONS.get();
    drop(std::hint::black_box(Box::new(0)));
    assert_eq!(ALLOCATIONS.get(), before + 1);
}

fn small_messages_allocate_nothing(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let peer = 1 - world.rank();
            let (sent, mut got) = ([1u64; 32], [0u64; 32]);
            for len in [1, 32] {
                assert_no_allocation(world, link, "blocking", || {
                    world.send(&sent[..len], peer, 0)?;
                    world.recv(&mut got, peer, 0).map(drop)
                })?;
                assert_no_allocation(world, link, "unexpected", || {
                    world.send(&sent[..len], peer, 0)?;
                    world.claim(peer, 0)?.recv(&mut got).map(drop)
                })?;
            }
            assert_no_allocation(world, link, "scoped", || {
                world.scope(|scope| {
                    for (from, into) in sent.chunks(2).zip(got.chunks_mut(2)) {
                        scope.recv(into, peer, 0)?;
                        scope.send(from, peer, 0)?;
                    }
                    Ok(())
                })
            })?;

            let column = Datatype::vector(8, 1, 4, &u64::datatype())?;
            assert_no_allocation(world, link, "laid out", || {
                let (from, mut into) = (View::new(&sent, &column), View::new(&mut got, &column));
                world.send_recv(&from, peer, &mut into, peer, 0).map(drop)
            })?;
            let mut halo = Halo::new(got.len());
            halo.send(1, &column, peer, 0)?;
            halo.recv(0, &column, peer, 0)?;
            assert_no_allocation(world, link, "halo", || world.exchange(&halo, &mut got))?;
            assert_no_allocation(world, link, "halo during computing", || {
                world.exchange_during(&halo, &mut got, |got| got.fill(1))
            })?;

            let mut send = world.persist(Operation::send(vec![1u64], peer, 0))?;
            let mut owned = vec![0u64];
            assert_no_allocation(world, link, "owning and persistent", || {
                let receive = world.start(Operation::recv(std::mem::take(&mut owned), peer, 0))?;
                send.start()?;
                owned = receive.wait()?.0;
                send.wait().map(drop)
            })
        })
    });
}

fn small_collectives_build_and_allocate_nothing(link: Link) {
    for job in [link.job(3), link.job(link.pick(5, 2)).env("RINGBELL_RANKS_PER_MACHINE", "2")] {
        job.run(|link| {
            as_rank(|world| {
                let (mut one, mut each) = ([1.0], vec![0.0; world.size()]);
                let mut blocks = Blocks::counts(each.clone(), &vec![1; world.size()]);
                let larger = Custom::commutative(f64::max);
                let mut persistent =
                    world.persist(Operation::allreduce(InPlace, vec![0.0], Sum))?;
                let mut round = || {
                    world.barrier()?;
                    world.broadcast(&mut one, 1)?;
                    world.allreduce(&mut one, &larger)?;
                    world.allreduce_scalar(true, LogicalAnd)?;
                    world.exscan_scalar(1, Sum)?;
                    world.run(Operation::allreduce(&[1.0], &mut one, Sum))?;
                    world.run(Operation::reduce(&[1.0], &mut one, Sum, 0))?;
                    world.run(Operation::allgather(&one, &mut each))?;
                    world.run(Operation::gather(&one, &mut blocks, 0))?;
                    persistent.start()?;
                    persistent.wait().map(drop)
                };
                assert_no_allocation(world, link, "collectives", &mut round)?;
                let built = || {
                    let counts = world.cache_counts().unwrap();
                    [counts.trees, counts.schedules].map(|cache| cache.lookups - cache.hits)
                };
                let before = built();
                (0..link.pick(100, 5)).try_for_each(|_| round())?;
                assert_eq!(built(), before);
                Ok(())
            })
        });
    }
}

fn a_small_message_is_one_work_request(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            const MESSAGES: u64 = 256;
            let peer = 1 - world.rank();
            let bounce = || -> Result<()> {
                if world.rank() == 1 {
                    world.recv(&mut [0u64], peer, 0)?;
                }
                world.send(&[1u64], peer, 0)?;
                if world.rank() == 0 {
                    world.recv(&mut [0u64], peer, 0)?;
                }
                Ok(())
            };
            bounce()?;
            let before = world.counters();
            (0..MESSAGES).try_for_each(|_| bounce())?;
            let after = world.counters();
            assert_eq!(after.messages_sent - before.messages_sent, MESSAGES);
            assert_eq!(after.bytes_sent - before.bytes_sent, 8 * MESSAGES);
            assert!(after.messages_received.abs_diff(before.messages_received + MESSAGES) <= 1);
            if link.is_verbs() {
                let requests = after.work_requests - before.work_requests;
                assert_eq!(requests, MESSAGES + after.wake_up_requests - before.wake_up_requests);
                let completions = after.completions - before.completions;
                assert!((1..=requests / 16).contains(&completions), "{completions} completions");
            }
            world.barrier()
        })
    });
}

fn coalesced_sends_share_posts_and_the_last_needs_no_further_call(link: Link) {
    // Fewer than a queue pair holds, so that no send waits for room.
    const MESSAGES: u64 = 200;
    let body: fn(Link) = |_| {
        as_rank(|world| {
            world.barrier()?;
            if world.rank() == 0 {
                let before = world.counters().work_requests;
                (0..MESSAGES).try_for_each(|number| world.send(&[number], 1, 0))?;
                await_event("arrived");
                println!("{}", world.counters().work_requests - before);
            } else {
                for number in 0..MESSAGES {
                    let mut got = [0u64];
                    world.recv(&mut got, 0, 0)?;
                    assert_eq!(got, [number]);
                }
                announce("arrived");
            }
            Ok(())
        })
    };
    // Sends share a post only while they come quicker than the link posts.
    retry_if_late(|| {
        let posts: u64 = link.job(2).run(body).last_line().parse().unwrap();
        if posts <= MESSAGES * 3 / 4 { Ok(()) } else { Err(format!("{posts} posts")) }
    });
}

/// Those of ten rounds that follow a first.
fn registrations(world: &Communicator, mut round: impl FnMut() -> Result<()>) -> Result<u64> {
    round()?;
    let before = world.counters().registrations;
    (0..10).try_for_each(|_| round())?;
    Ok(world.counters().registrations - before)
}

/// Even where the cache cannot watch ordinary memory.
fn kept_memory_is_registered_once(link: Link) {
    // Too long to be pipelined through the ring.
    const LONG: usize = 1 << 20;
    link.job(2).env("RINGBELL_REGISTRATION_CACHE", "0").run(|link| {
        as_rank(|world| {
            let peer = 1 - world.rank();
            let swap =
                |sent: &[u8], got: &mut [u8]| world.send_recv(sent, peer, got, peer, 0).map(drop);

            let (sent, mut got) = (vec![1; LONG], vec![0; LONG]);
            let passing = registrations(world, || swap(&sent, &mut got))?;
            assert_eq!(passing >= 10, link.is_verbs(), "{passing} registrations");

            let mut send = world.persist(Operation::send(sent, peer, 0))?;
            let mut receive = world.persist(Operation::recv(got, peer, 0))?;
            let held = registrations(world, || {
                receive.start()?;
                send.start()?;
                send.wait().and(receive.wait()).map(drop)
            })?;
            assert_eq!(held, 0, "persistent requests");

            let (sent, mut got) = (world.allocate(LONG)?, world.allocate(LONG)?);
            assert_eq!(registrations(world, || swap(&sent, &mut got))?, 0, "allocated buffers");
            Ok(())
        })
    });
}
