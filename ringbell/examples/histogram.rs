//! How many steps of `3n + 1` each number takes to reach 1: `ringbell run -n 4 histogram`.
//!
//! Some numbers take far longer than others, so the ranks draw their work from a counter on rank 0,
//! and add their findings to a histogram there. Rank 0 computes too, and answers no request.

use ringbell::op::Sum;

const NUMBERS: u64 = 20_000;
const CHUNK: u64 = 500;
const BINS: usize = 6;
const STEPS_PER_BIN: usize = 50;

fn steps(mut number: u64) -> usize {
    let mut steps = 0;
    while number > 1 {
        number = if number.is_multiple_of(2) { number / 2 } else { 3 * number + 1 };
        steps += 1;
    }
    steps
}

fn main() -> ringbell::Result<()> {
    let world = ringbell::init()?;
    // Item 0 is the counter, and the bins follow it.
    let window = world.window::<u64>(if world.rank() == 0 { 1 + BINS } else { 0 })?;

    let lock = window.lock_shared(0)?;
    loop {
        let drawn = window.fetch_and_op(CHUNK, 0, 0, Sum)?;
        if drawn >= NUMBERS {
            break;
        }
        let mut bins = [0; BINS];
        for number in drawn + 1..=NUMBERS.min(drawn + CHUNK) {
            bins[(steps(number) / STEPS_PER_BIN).min(BINS - 1)] += 1;
        }
        window.accumulate(&bins, 0, 1, Sum)?;
    }
    lock.unlock()?;

    window.fence()?;
    if let [_, bins @ ..] = &window.local().to_vec()[..] {
        for (bin, count) in bins.iter().enumerate() {
            println!("from {} steps: {count}", bin * STEPS_PER_BIN);
        }
        println!("{} in all", bins.iter().sum::<u64>());
    }
    window.free()
}
