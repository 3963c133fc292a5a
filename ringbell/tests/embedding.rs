//! Jobs that start through the allgather of a program that embeds us.

use std::sync::{Barrier, Mutex};

use ringbell::op::Sum;
use ringbell::{Builder, Init};

#[test]
fn ranks_find_each_other_through_it() {
    const SIZE: usize = 3;
    let (parts, barrier) = (Mutex::new(vec![Vec::new(); SIZE]), Barrier::new(SIZE));
    let run = |rank: usize| {
        let world = ringbell::init_with(rank, SIZE, |mine, all| {
            parts.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&parts.lock().unwrap().concat());
            barrier.wait();
            Ok::<_, String>(())
        });
        let (world, mut sum) = (world.unwrap(), [rank + 1]);
        world.allreduce(&mut sum, Sum).unwrap();
        assert_eq!((world.rank(), sum), (rank, [6]));
    };
    std::thread::scope(|scope| (0..SIZE).for_each(|rank| drop(scope.spawn(move || run(rank)))));
}

#[test]
fn its_faults_are_named() {
    let refusal = |rank, allgather: fn(&[u8], &mut [u8]) -> Result<(), &'static str>| {
        ringbell::init_with(rank, 2, allgather).unwrap_err().to_string()
    };
    assert!(refusal(0, |_, _| Err("no route")).contains("the allgather failed: no route"));
    assert!(refusal(0, |_, _| Ok(())).contains("in the order of ranks"));
    assert!(refusal(2, |_, _| Ok(())).contains("there is no rank 2"));
}

#[test]
fn settings_in_code_are_used() {
    let alone = |builder: Builder| {
        builder.init_with(0, 1, |mine, all| {
            all.copy_from_slice(mine);
            Ok::<_, String>(())
        })
    };
    assert_eq!(alone(Builder::new().link("TCP")).unwrap().size(), 1);
    let error = alone(Builder::new().set("algorithm", "fastest")).unwrap_err().to_string();
    assert!(error.contains("fastest"), "{error}");
}
