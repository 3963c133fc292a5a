//! A sample sort: `ringbell run -n 4 sort [KEYS]`.
//!
//! The ranks agree on splitters from a sample of their keys, and send each key to the rank whose
//! range holds it. Rank 0 then checks the result against a serial sort.

use ringbell::op::Max;
use ringbell::{Communicator, Error, Result};

/// How many keys each rank adds to the sample, at least. More give more even shares.
const SAMPLES: usize = 32;

/// The input, which looks random and has repeats.
fn key(index: usize) -> u64 {
    let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 44
}

/// Returns this rank's share of all keys, sorted. Lower ranks get lower keys.
fn sample_sort(world: &Communicator, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    keys.sort_unstable();
    let own_sample = Vec::from_iter(keys.iter().copied().step_by((keys.len() / SAMPLES).max(1)));
    let mut sample = world.allgather_value(&own_sample)?.concat();
    sample.sort_unstable();

    // Each rank gets the keys below the next rank's splitter.
    let (mut parts, mut rest) = (Vec::new(), &keys[..]);
    for next in 1..world.size() {
        let splitter = sample.get(next * sample.len() / world.size());
        let (part, higher) = rest.split_at(rest.partition_point(|key| Some(key) < splitter));
        parts.push(part);
        rest = higher;
    }
    parts.push(rest);

    let mut share = world.alltoall_vec(&parts)?.concat();
    // The stable sort merges the sorted runs that it finds.
    share.sort();
    Ok(share)
}

fn main() -> Result<()> {
    let argument = std::env::args().nth(1).map_or(Ok(100_000), |text| text.parse());
    let count: usize = argument.map_err(|_| Error::other("usage: sort [KEYS]"))?;
    let world = ringbell::init()?;
    let (rank, size) = (world.rank(), world.size());

    let share = sample_sort(&world, (rank..count).step_by(size).map(key).collect())?;
    let largest = world.allreduce_scalar(share.len(), Max)?;

    if let Some(shares) = world.gather_value(&share, 0)? {
        let mut serial = Vec::from_iter((0..count).map(key));
        serial.sort_unstable();
        if shares.concat() != serial {
            return Err(Error::other("the result differs from that of a serial sort"));
        }
        println!("sorted {count} keys as a serial sort does; the largest share has {largest}");
    }
    Ok(())
}
