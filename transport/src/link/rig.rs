//! Wires with no control plane, for tests and the fuzzer.

use super::{Links, Neighbour, Wire};

/// The two ends of a wire on shared memory. Neither knows the other's process, so they copy only
/// between blocks that they map.
pub(crate) fn neighbours(links: [&Links; 2]) -> [Wire; 2] {
    let [(first, to_second), (second, to_first)] =
        [0, 1].map(|end| links[end].half(1 - end).unwrap());
    [(0, first, to_first), (1, second, to_second)].map(|(end, half, offer)| {
        let segment = links[1 - end].segment.file().try_clone_to_owned().unwrap();
        links[end]
            .connect(half, &offer, Neighbour { process: 0, segment, gone: Default::default() })
            .unwrap()
    })
}
