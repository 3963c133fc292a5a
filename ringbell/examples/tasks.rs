//! Rank 0 deals out work from a tokio task for each of the other ranks, which use blocking calls.
//!
//! `cargo build --example tasks && ringbell run -n 4 target/debug/examples/tasks`

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ringbell::{Communicator, Error, Operation, Result};
use tokio::task::JoinSet;
use tokio::time::timeout;

const LIMIT: u64 = 10_000;
const BATCH: u64 = 500;

fn is_prime(number: u64) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// Counts the primes of each batch, until one starts past the limit.
fn work(world: &Communicator) -> Result<()> {
    loop {
        let mut start = [0];
        world.recv(&mut start, 0, 0)?;
        let [start @ ..LIMIT] = start else {
            return Ok(());
        };
        let primes = (start..start + BATCH).filter(|&number| is_prime(number)).count();
        world.send(&[primes], 0, 0)?;
    }
}

async fn keep_busy(world: Communicator, worker: usize, next: Arc<AtomicU64>) -> Result<usize> {
    let mut primes = 0;
    loop {
        let start = next.fetch_add(BATCH, Ordering::Relaxed);
        world.start(Operation::send(vec![start], worker, 0))?.await?;
        if start >= LIMIT {
            return Ok(primes);
        }
        let mut answer = world.start(Operation::recv(vec![0_usize], worker, 0))?;
        // By reference, so that the receive outlives a timeout.
        let (found, _) = loop {
            match timeout(Duration::from_secs(5), &mut answer).await {
                Ok(outcome) => break outcome?,
                Err(_) => println!("still waiting for rank {worker}"),
            }
        };
        primes += found[0];
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let world = ringbell::init()?;
    if world.size() == 1 {
        return Err(Error::other("this needs workers: start it with `ringbell run -n 4`"));
    }
    if world.rank() > 0 {
        return work(&world);
    }
    let next = Arc::new(AtomicU64::new(0));
    let tasks: JoinSet<_> =
        (1..world.size()).map(|worker| keep_busy(world.clone(), worker, next.clone())).collect();
    let primes = tasks.join_all().await.into_iter().sum::<Result<usize>>()?;
    println!("{} workers found {primes} primes below {LIMIT}", world.size() - 1);
    Ok(())
}
