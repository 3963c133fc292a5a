//! A bad argument gets an error that names it, and the job goes on.

use crate::*;
use ringbell_collectives::{Blocks, Error};

#[test]
fn bad_arguments_are_refused_before_anything_is_sent() {
    job(2, |world| {
        let (mut items, peer) = ([0; 4], 1 - world.rank());
        let mixed = Datatype::structure(&[1, 1], &[0, 8], &[U64.clone(), F64.clone()]).unwrap();
        let (all, sum_up) = (data(&mut items), in_place(&mut items, &U64, Op::Sum));
        let (one, endless) = (Data { count: 1, ..all }, Data { count: usize::MAX, ..all });
        let short = Blocks::Varying {
            base: all.base,
            counts: &[1],
            displacements: &[0, 1],
            datatype: &U64,
        };
        let refusals = [
            (Call::Broadcast { data: all, root: 2 }, "root 2 is out of range"),
            (
                Call::Allreduce(Operands {
                    datatype: &F64,
                    op: Reducer::Builtin(Op::BitXor),
                    ..sum_up
                }),
                "f64",
            ),
            (
                Call::Allreduce(Operands { datatype: &mixed, count: 1, ..sum_up }),
                "one element type",
            ),
            (Call::Reduce { operands: sum_up, root: peer }, "only the root"),
            (Call::ReduceScatter { operands: sum_up, counts: Some(&[1, 1, 1]) }, "3 counts"),
            (
                Call::ReduceScatter { operands: sum_up, counts: Some(&[usize::MAX, 1]) },
                "address space",
            ),
            (
                Call::Gather { send: Some(one), recv: None, root: world.rank(), varying: false },
                "the root needs",
            ),
            (
                Call::Allgather { send: Some(all), recv: Blocks::Even(one) },
                "32 bytes in one buffer and 8",
            ),
            (Call::Allgather { send: None, recv: short }, "1 counts"),
            (Call::Alltoall { send: None, recv: Blocks::Even(endless) }, "address space"),
            (Call::NeighbourAllgather { send: one, recv: Blocks::Even(one) }, "topology"),
        ];
        for form in FORMS {
            for (call, cause) in &refusals {
                let message = perform(world, call, Algorithm::Tuned, form).unwrap_err().to_string();
                assert!(message.contains(cause), "{message:?} lacks {cause:?}");
            }
        }
        let message = perform(world, &Call::Barrier, Algorithm::Ring, Form::Blocking)
            .unwrap_err()
            .to_string();
        assert!(message.contains("barrier has no ring") && message.contains("dissemination"));
        assert_eq!(world.endpoint().counters().messages_sent, 0);
        assert_eq!(sum(world, 1), 2);
    });
}

#[test]
fn a_persistent_collective_cannot_start_twice_at_once() {
    job(2, |world| {
        let plan = prepare(world, &Call::Barrier, Algorithm::Tuned).unwrap();
        let early = (world.rank() == 0).then(|| start_plan(&plan).unwrap());
        assert!(early.is_none() || matches!(start_plan(&plan), Err(Error::Busy)));
        world.barrier().unwrap();
        world.endpoint().wait(early.unwrap_or_else(|| start_plan(&plan).unwrap())).unwrap();
    });
}

#[test]
fn a_second_thread_is_turned_away() {
    let (turned_away, heard) = (std::sync::Barrier::new(2), Mutex::new(None));
    job(2, |world| {
        if world.rank() == 1 {
            turned_away.wait();
            return world.barrier().unwrap();
        }
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    if let Err(error) = world.barrier() {
                        *heard.lock().unwrap() = Some(error);
                        turned_away.wait();
                    }
                });
            }
        });
    });
    assert!(matches!(heard.into_inner().unwrap(), Some(Error::Busy)));
}
