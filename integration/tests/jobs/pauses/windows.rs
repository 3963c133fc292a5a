//! Accesses to a window, against plain arrays that each rank keeps for all.
//!
//! A part has a slot for each origin, which only that origin puts to and gets from, and a last slot
//! that all accumulate into. So the result does not depend on the order of the origins.

use fastrand::Rng;
use ringbell::op::Sum;
use ringbell::{Communicator, Result, Window};

use super::data::{Check, MIB, length, words};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Epoch {
    Fence,
    Lock,
    LockAll,
}

pub fn epochs(ranks: &Communicator, rng: &mut Rng) -> Result<Vec<Check>> {
    let slot = 1 + length(rng, MIB / 8);
    let len = slot * (ranks.size() + 1);
    if rng.bool() {
        access(ranks, ranks.window(len)?, rng, slot)
    } else {
        access(ranks, ranks.window_over(vec![0; len])?, rng, slot)
    }
}

fn access<M>(
    ranks: &Communicator,
    window: Window<u64, M>,
    rng: &mut Rng,
    slot: usize,
) -> Result<Vec<Check>> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let epoch = [Epoch::Fence, Epoch::Lock, Epoch::LockAll][rng.usize(..3)];
    let mut parts = vec![vec![0_u64; slot * (size + 1)]; size];
    let mut checks = Vec::new();
    if epoch == Epoch::Fence {
        window.fence()?;
    }
    for _ in 0..rng.usize(1..4) {
        let all = (epoch == Epoch::LockAll).then(|| window.lock_all()).transpose()?;
        for (origin, target) in (0..size * size).map(|pair| (pair / size, pair % size)) {
            let (choice, len, seed) = (rng.u8(..5), rng.usize(1..=slot), rng.u64(..));
            let at = slot * if choice == 2 { size } else { origin } + rng.usize(..=slot - len);
            let (model, data) = (&mut parts[target][at..at + len], words(seed, len));
            match choice {
                0 => model.copy_from_slice(&data),
                1 => {}
                2 => model
                    .iter_mut()
                    .zip(&data)
                    .for_each(|(sum, word)| *sum = sum.wrapping_add(*word)),
                _ => continue,
            }
            if origin != rank {
                continue;
            }
            let lock = (epoch == Epoch::Lock).then(|| window.lock(target)).transpose()?;
            match choice {
                0 => window.put(&data, target, at)?,
                1 => {
                    let mut got = data;
                    window.get(&mut got, target, at)?;
                    let what = format!("a get from rank {target} at {at}, under {epoch:?}");
                    checks.push(Check { what, got: Box::new(got), expected: model.to_vec() });
                }
                _ => window.accumulate(&data, target, at, Sum)?,
            }
            lock.map_or(Ok(()), |lock| lock.unlock())?;
        }
        all.map_or(Ok(()), |lock| lock.unlock())?;
        if epoch == Epoch::Fence {
            window.fence()?;
        }
    }
    if epoch != Epoch::Fence {
        ranks.barrier()?;
        window.sync()?;
    }
    let (what, got) = (format!("the local part, after {epoch:?}"), window.local().to_vec());
    checks.push(Check { what, got: Box::new(got), expected: parts.swap_remove(rank) });
    window.free()?;
    Ok(checks)
}
