//! The words that travel, the memory that holds them, and their comparison with the model's.

use std::ops::DerefMut;

use fastrand::Rng;
use ringbell::{Communicator, Result};

/// The words of one MiB.
pub const MIB: usize = 1 << 17;

/// A `Vec`, or a `Buffer`, which travels by other paths.
pub type Memory = Box<dyn DerefMut<Target = [u64]>>;

/// Words whose bytes all depend on the seed and on the position. Six of them add up without overflow.
pub fn words(seed: u64, len: usize) -> Vec<u64> {
    let word = |at: u64| seed.wrapping_add(at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 3;
    (0..len as u64).map(word).collect()
}

pub fn memory(ranks: &Communicator, content: Vec<u64>, allocated: bool) -> Result<Memory> {
    if !allocated {
        return Ok(Box::new(content));
    }
    let mut buffer = ranks.allocate(content.len())?;
    buffer.copy_from_slice(&content);
    Ok(Box::new(buffer))
}

/// A number of words up to `longest`. Most are short, and some lie around the eager limit.
pub fn length(rng: &mut Rng, longest: usize) -> usize {
    let limit = [4, 4, 200, 200, 6000, longest][rng.usize(..6)];
    rng.usize(..=limit.min(longest))
}

/// What a buffer holds, and what it should.
pub struct Check {
    pub what: String,
    pub got: Memory,
    pub expected: Vec<u64>,
}

impl Check {
    pub fn verify(self) {
        let Check { what, got, expected } = self;
        assert_eq!(got.len(), expected.len(), "{what}");
        if let Some(at) = got.iter().zip(&expected).position(|(got, expected)| got != expected) {
            panic!("{what}: word {at} of {} is {:#x}, not {:#x}", got.len(), got[at], expected[at]);
        }
    }
}
