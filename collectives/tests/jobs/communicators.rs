//! Making, comparing and freeing communicators.

use crate::*;
use ringbell_collectives::{Error, Grid, Likeness, Topology};

fn members(comm: &Communicator) -> Vec<usize> {
    let members: Vec<_> = comm.group().job_ranks().collect();
    assert_eq!(sum(comm, comm.endpoint().rank()), members.iter().sum());
    members
}

#[test]
fn split_orders_by_key_then_rank() {
    let parts = job(6, |world| {
        let colour = (world.rank() != 4).then_some(world.rank() as i64 % 2 - 1);
        world.split(colour, -(world.rank() as i64 / 4)).unwrap().as_ref().map(members)
    });
    let (even, odd) = (Some(vec![0, 2]), Some(vec![5, 1, 3]));
    assert_eq!(parts, [even.clone(), odd.clone(), even, odd.clone(), None, odd]);
}

#[test]
fn split_by_machine_follows_the_placement() {
    let parts = job_with(5, &[("RANKS_PER_MACHINE", "3")], |world| {
        members(&world.split_by_machine(Some(0)).unwrap().unwrap())
    });
    assert_eq!((&parts[1], &parts[4]), (&vec![0, 1, 2], &vec![3, 4]));
}

#[test]
fn communicators_compare_by_their_members() {
    job(3, |world| {
        let backwards = world.split(Some(0), -(world.rank() as i64)).unwrap().unwrap();
        let alone = world.alone().unwrap();
        let others = [world.clone(), world.dup().unwrap(), backwards, alone.dup().unwrap(), alone];
        let expected = [
            Likeness::Identical,
            Likeness::Congruent,
            Likeness::Similar,
            Likeness::Unequal,
            Likeness::Unequal,
        ];
        assert_eq!(others.each_ref().map(|other| world.compare(other)), expected);
        assert_eq!(
            std::collections::HashSet::from(others.each_ref().map(Communicator::context)).len(),
            5
        );
    });
}

#[test]
fn no_id_is_ever_used_again() {
    let ids = job(3, |world| {
        // Each rank comes first in turn, so that the ids are proposed by all of them.
        let key = |round: usize| ((world.rank() + round) % 3) as i64;
        Vec::from_iter((0..300).map(|round| {
            world.split(Some(0), key(round)).unwrap().unwrap().dup().unwrap().context()
        }))
    });
    assert!(ids.iter().all(|own| *own == ids[0]));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&ids[0]).len(), 300);
}

#[test]
fn threads_make_communicators_at_once() {
    job(3, |world| {
        let parents = [0, 1, 2].map(|_| world.dup().unwrap());
        let made = std::thread::scope(|scope| {
            let threads = parents.each_ref().map(|parent| {
                scope.spawn(|| Vec::from_iter((0..30).map(|_| parent.dup().unwrap())))
            });
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        let ids: std::collections::HashSet<_> = made.iter().map(Communicator::context).collect();
        assert_eq!(ids.len(), 90);
        assert!(
            made.iter()
                .all(|comm| sum(comm, comm.context() as usize) == 3 * comm.context() as usize)
        );
    });
}

#[test]
fn only_members_take_part_in_a_group_or_a_stride() {
    job(5, |world| {
        let sent = || world.endpoint().counters().messages_sent;
        let group = world.group().include(&[3, 1]).unwrap();
        let (made, strided) =
            (world.create_group(&group, 7).unwrap(), world.strided(3, -2, 2).unwrap());
        let (Some(made), Some(strided)) = (made, strided) else {
            return assert_eq!((world.rank() % 2, sent()), (0, 0));
        };
        assert_eq!((members(&made), members(&strided)), (vec![3, 1], vec![3, 1]));
        let before = sent();
        let again = world.strided(3, -2, 2).unwrap().unwrap();
        assert_eq!((again.compare(&strided), sent()), (Likeness::Identical, before));
        assert!(matches!(made.create(world.group()), Err(Error::Members(_))));
    });
}

#[test]
fn threads_that_ask_for_one_stride_at_once_get_one_communicator() {
    let ids = job(2, |world| {
        let parents = Vec::from_iter((0..30).map(|_| world.dup().unwrap()));
        let together = std::sync::Barrier::new(2);
        let ask = |parent: &Communicator| {
            together.wait();
            parent.strided(0, 1, 2).unwrap().unwrap().context()
        };
        let ask_all = || Vec::from_iter(parents.iter().map(ask));
        std::thread::scope(|scope| {
            [scope.spawn(ask_all), scope.spawn(ask_all)].map(|thread| thread.join().unwrap())
        })
    });
    assert!(ids.iter().flatten().all(|own| *own == ids[0][0]), "{ids:?}");
}

#[test]
fn without_the_group_cache_a_stride_is_made_anew() {
    job_with(2, &[("GROUP_CACHE", "0")], |world| {
        let [first, second] = [0, 1].map(|_| world.strided(0, 1, 2).unwrap().unwrap());
        assert_eq!(first.compare(&second), Likeness::Congruent);
    });
}

#[test]
fn create_takes_disjoint_groups() {
    let parts = job(4, |world| {
        let group = world.group().include([&[2, 0][..], &[1], &[2, 0], &[]][world.rank()]).unwrap();
        world.create(&group).unwrap().as_ref().map(members)
    });
    assert_eq!(parts, [Some(vec![2, 0]), Some(vec![1]), Some(vec![2, 0]), None]);
}

#[test]
fn a_grid_takes_the_first_ranks_and_splits_into_rows_and_columns() {
    job(7, |world| {
        assert!(matches!(world.sub_grid(&[true]), Err(Error::NoTopology)));
        assert!(matches!(
            world.with_grid(Grid::new(&[8], &[true]).unwrap()),
            Err(Error::Topology(_))
        ));
        let Some(grid) = world.with_grid(Grid::new(&[2, 3], &[true, false]).unwrap()).unwrap()
        else {
            return assert_eq!(world.rank(), 6);
        };
        let (row, column) = (world.rank() / 3, world.rank() % 3);
        let across = grid.dup().unwrap().sub_grid(&[false, true]).unwrap();
        assert_eq!(members(&across), Vec::from_iter(3 * row..3 * row + 3));
        assert!(matches!(across.topology(), Some(Topology::Grid(grid)) if grid.dims() == [3]));
        assert_eq!(members(&grid.sub_grid(&[true, false]).unwrap()), [column, column + 3]);
    });
}

#[test]
fn a_root_may_free_a_communicator_before_the_others_have_read() {
    job(3, |world| {
        let comm = world.dup().unwrap();
        warm_up(&comm);
        let mut items = [if world.rank() == 0 { 7 } else { 0 }; 1000];
        if world.rank() != 0 {
            world.barrier().unwrap();
        }
        run(&comm, &Call::Broadcast { data: data(&mut items), root: 0 }).unwrap();
        drop(comm);
        if world.rank() == 0 {
            world.barrier().unwrap();
        }
        assert_eq!(items, [7; 1000]);
    });
}
