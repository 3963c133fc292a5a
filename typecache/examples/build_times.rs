//! Times the building of large layouts: `cargo run --release --example build_times`.
//!
//! It fails if a vector of 10^9 blocks takes a millisecond, or if ten times the blocks of a list
//! take more than twelve times as long.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ringbell_typecache::{Datatype, Error, Plain, cache};

/// The layouts are kept, so that every size pays for fresh pages. Were they dropped, the allocator
/// would reuse the pages of small ones and return those of large ones to the system.
fn median_time(build: impl Fn() -> Result<Datatype, Error>) -> Duration {
    let mut times = [(); 9].map(|()| {
        let start = Instant::now();
        std::mem::forget(build().expect("a valid layout"));
        start.elapsed()
    });
    times.sort();
    times[times.len() / 2]
}

fn main() -> ExitCode {
    cache::set_enabled(false);
    let vector = median_time(|| Datatype::vector(1_000_000_000, 1, 2, &f64::datatype()));
    println!("vector of 10^9 blocks: {vector:.2?}");

    let mut rng = fastrand::Rng::with_seed(1);
    let lists = [10_000, 100_000, 1_000_000].map(|blocks| {
        let block = |index: isize| (rng.usize(2..5), 8 * index + rng.isize(0..3));
        let (lengths, places): (Vec<_>, Vec<_>) = (0..blocks).map(block).unzip();
        let time = median_time(|| Datatype::indexed(&lengths, &places, &f64::datatype()));
        println!("list of {blocks} blocks: {time:.2?}");
        time
    });
    let linear = lists.windows(2).all(|pair| pair[1] <= 12 * pair[0]);
    ExitCode::from(u8::from(vector >= Duration::from_millis(1) || !linear))
}
