//! What an access asks of its target: nothing.

use ringbell::op::Sum;
use ringbell::{Communicator, Datatype, Plain, Region, Result, Signal, Window};
use ringbell_integration::{Link, announce, await_event, on_every_link};

use super::super::as_rank;
use super::{jobs, with_each_window};

on_every_link!(
    everything_completes_while_the_target_computes,
    ranks_of_a_machine_share_their_parts
);

const LEN: usize = 40_000;

/// Rank 0 makes no call from the window's making until the others are done with it.
fn work_on_an_absent_rank<M>(world: &Communicator, window: Window<u64, M>) -> Result<()> {
    let event = |rank: usize| format!("{rank} left {}", size_of::<M>());
    let origins = world.size() as u64 - 1;
    if world.rank() == 0 {
        (1..world.size()).for_each(|rank| await_event(&event(rank)));
        window.sync().unwrap();
        let items = window.local().to_vec();
        assert_eq!(items[..4], [origins, origins, 7, origins]);
        assert!(items[4..].chunks(2).all(|pair| pair == [origins, 10 * origins]));
        return window.free().map(drop);
    }
    let lock = window.lock(0)?;
    let mut items = vec![0; LEN];
    window.get(&mut items, 0, 4)?;
    items.iter_mut().step_by(2).for_each(|item| *item += 1);
    window.put(&items, 0, 4)?;
    window.flush(0)?;
    let odd = Datatype::vector(LEN / 2, 1, 2, &u64::datatype())?;
    window.accumulate(&vec![10; LEN / 2], 0, Region::new(&odd).at(5), Sum)?;
    lock.unlock()?;

    let lock = window.lock_all()?;
    let ticket = window.fetch_and_op(1, 0, 0, Sum)?;
    while window.compare_and_swap(ticket, ticket + 1, 0, 1)? != ticket {}
    window.put_signal(&[7], 0, 2, 3, Signal::Add(1))?;
    lock.unlock()?;
    announce(&event(world.rank()));
    window.free().map(drop)
}

fn everything_completes_while_the_target_computes(link: Link) {
    for job in jobs(link, 3) {
        job.run(|_| {
            as_rank(|world| with_each_window!(world, u64, 4 + LEN, work_on_an_absent_rank))
        });
    }
}

fn ranks_of_a_machine_share_their_parts(link: Link) {
    for job in jobs(link, 3) {
        job.run(|_| {
            as_rank(|world| {
                let machine = world.split_by_machine()?;
                let (rank, size) = (machine.rank(), machine.size());
                let window = machine.shared_window::<u16>(size + rank)?;
                for other in 0..size {
                    assert_eq!(window.len_of(other)?, size + other);
                    window.part(other)?.set(rank, (10 * other + rank) as u16);
                }
                window.fence()?;
                assert!((0..size).all(|i| window.local().get(i) == (10 * rank + i) as u16));
                window.free()?;
                assert_eq!(world.shared_window::<u8>(1).and_then(Window::free).is_ok(), size == 3);
                Ok(())
            })
        });
    }
}
