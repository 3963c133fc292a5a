//! Layouts against a naive type map, and at their limits.

mod decoding;
mod derive;
mod distributed;
mod elements;
mod limits;
mod model;
mod overlap;
mod properties;
mod reductions;
mod standard;
mod wire;

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, Order, RawBuffer};

use model::{Layout, TypeMap};

/// An address for buffers that are only described.
const SOMEWHERE: usize = 1 << 44;

/// Some copies of a random layout.
struct Case {
    layout: Layout,
    count: usize,
    /// Of all the copies.
    map: TypeMap,
}

impl Case {
    fn random(rng: &mut Rng) -> Case {
        let (depth, budget) = (rng.usize(1..5), [6, 40, 300][rng.usize(..3)]);
        let layout = Layout::random(rng, Element::ALL, depth, budget);
        let count = [0, 1, 1, 1, 1, 2, 3, 9][rng.usize(..8)];
        let map = layout.map.times(count);
        Case { layout, count, map }
    }

    fn at(&self, address: usize) -> RawBuffer {
        RawBuffer::new(address as *mut u8, self.count, &self.layout.datatype).unwrap()
    }
}

/// Names the seed of a case that fails. `LAYOUT_SEEDS` asks for more than `seeds` of them.
fn for_seeds(seeds: u64, check: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    let asked = std::env::var("LAYOUT_SEEDS").map(|text| text.trim().parse().unwrap());
    for seed in 0..asked.unwrap_or(seeds) {
        let outcome = std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "failed with seed {seed}");
    }
}
