//! Ranks that never talked to a dead one are notified of its death, under no launcher at all.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ringbell::{Any, Communicator, ErrorKind};

const RANKS: usize = 8;

/// Runs a job with a thread for each rank, and returns which of them panicked.
fn job(body: impl Fn(Communicator) + Sync) -> Vec<usize> {
    let (shared, barrier) = (Mutex::new(vec![Vec::new(); RANKS]), Barrier::new(RANKS));
    let join = |rank: usize| {
        ringbell::init_with(rank, RANKS, |mine, all| {
            shared.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&shared.lock().unwrap().concat());
            barrier.wait();
            Ok::<_, String>(())
        })
    };
    let (join, body) = (&join, &body);
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..RANKS).map(|rank| scope.spawn(move || body(join(rank).unwrap()))).collect();
        let panicked = threads.into_iter().map(|thread| thread.join().is_err());
        panicked.enumerate().filter_map(|(rank, panicked)| panicked.then_some(rank)).collect()
    })
}

fn dawdle(seed: u64, rank: usize) {
    let micros = Rng::with_seed(seed * RANKS as u64 + rank as u64).u64(..2000);
    thread::sleep(Duration::from_micros(micros.saturating_sub(500)));
}

#[test]
fn ranks_that_finish_in_any_order_are_not_taken_for_dead() {
    for seed in 0..30 {
        let panicked = job(|world| {
            dawdle(seed, world.rank());
            world.finish().unwrap();
        });
        assert_eq!(panicked, [0; 0], "seed {seed}");
    }
}

#[test]
fn a_wildcard_receive_hears_of_a_death_whoever_finishes_meanwhile() {
    for seed in 0..30 {
        let mut ranks: [usize; RANKS] = std::array::from_fn(|rank| rank);
        Rng::with_seed(seed).shuffle(&mut ranks);
        let [dying, waiting @ .., _, _, _, _, _] = ranks;
        let panicked = job(|world| {
            dawdle(seed, world.rank());
            if world.rank() == dying {
                std::panic::resume_unwind(Box::new(()));
            } else if waiting.contains(&world.rank()) {
                let error = world.recv(&mut [0_u8], Any, Any).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Peer);
                let words = format!("rank {dying} is out of reach: it failed");
                assert!(error.to_string().contains(&words), "{error}");
            }
        });
        assert_eq!(panicked, [dying], "seed {seed}");
    }
}
