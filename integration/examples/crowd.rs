//! Compares the latency between two ranks in a job of 2 and in a job of 64, whose other ranks wait.
//!
//! ```sh
//! cargo build --release -p ringbell-cli -p ringbell-integration --bins --example crowd
//! target/release/examples/crowd
//! ```
//!
//! The two have exchanged messages with every other rank before they are timed. The jobs take
//! turns, since the speed of a machine drifts. It fails if the idle ranks cost more than a fifth.

use std::process::{Command, ExitCode};
use std::time::Instant;

use ringbell::{Any, Communicator, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const MANY: usize = 64;
const JOBS: usize = 15;
const BATCHES: usize = 31;
const TRIPS: usize = 2000;
const WAYS: [&str; 3] = ["blocking", "wildcard", "non-blocking"];
const ALLOWED: f64 = 1.2;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Half a round trip, in microseconds.
fn latency(world: &Communicator, way: &str) -> Result<f64> {
    let (peer, mut word) = (1 - world.rank(), [0_u64]);
    let mut batch = || -> Result<f64> {
        let start = Instant::now();
        for step in 0..2 * TRIPS {
            match way {
                _ if step % 2 == world.rank() => world.send(&word, peer, 0)?,
                "blocking" => _ = world.recv(&mut word, peer, 0)?,
                "wildcard" => _ = world.recv(&mut word, Any, 0)?,
                _ => world.scope(|scope| scope.recv(&mut word, peer, 0).map(drop))?,
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / (2 * TRIPS) as f64)
    };
    Ok(median((0..BATCHES).map(|_| batch()).collect::<Result<_>>()?))
}

fn rank() -> Result<()> {
    let world = ringbell::init()?;
    let (rank, size) = (world.rank(), world.size());
    if rank >= 2 {
        for tag in [1, 1, 2, 2] {
            let source = world.recv(&mut [0_u8], Any, tag)?.source.expect("a rank sent it");
            world.send(&[0_u8], source, tag)?;
        }
        return Ok(());
    }
    // The launcher binds no rank of a job that has more ranks than cores.
    let allowed = sched_getaffinity(None).expect("a thread has an affinity");
    let mut own = CpuSet::new();
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).nth(rank);
    own.set(core.expect("this needs two cores"));
    sched_setaffinity(None, &own).expect("the core is allowed");

    let greet = |tag| {
        (2..size)
            .try_for_each(|other| world.send_recv(&[0_u8], other, &mut [0], other, tag).map(drop))
    };
    greet(1)?;
    world.send(&[0_u8], 1 - rank, 3)?;
    world.recv(&mut [0_u8], 1 - rank, 3)?;
    for way in WAYS {
        let micros = latency(&world, way)?;
        if rank == 0 {
            println!("{micros}");
        }
    }
    greet(2)
}

/// The latency of each way in one job.
fn job(ranks: usize) -> Vec<f64> {
    let this = std::env::current_exe().expect("/proc is mounted");
    let mut launcher = Command::new(this.with_file_name("../ringbell"));
    launcher.args(["run", "--no-bind", "-n", &ranks.to_string()]).arg(this).arg("rank");
    let output = launcher.output().expect("`ringbell` is built");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(|line| line.parse().unwrap()).collect()
}

fn main() -> Result<ExitCode> {
    if std::env::args().nth(1).is_some() {
        return rank().map(|()| ExitCode::SUCCESS);
    }
    let pairs: Vec<_> = (0..JOBS).map(|_| [job(2), job(MANY)]).collect();
    println!("{:<14}{:>10}{:>10}{:>8}", "receive", "2 ranks", format!("{MANY} ranks"), "ratio");
    let mut worst: f64 = 0.0;
    for (way, name) in WAYS.iter().enumerate() {
        let [few, many] =
            [0, 1].map(|job| median(pairs.iter().map(|pair| pair[job][way]).collect()));
        let ratio = median(pairs.iter().map(|[few, many]| many[way] / few[way]).collect());
        println!("{name:<14}{few:>7.3} µs{many:>7.3} µs{ratio:>8.2}");
        worst = worst.max(ratio);
    }
    Ok(if worst <= ALLOWED { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
