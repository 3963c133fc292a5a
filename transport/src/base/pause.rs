//! A test mode that finds races: with `RINGBELL_TEST_PAUSES=SEED`, a rank pauses between steps
//! that another process can see. Only builds with debug assertions have it; it needs no feature.

use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use twox_hash::XxHash3_64;

const SHORTEST: Duration = Duration::from_micros(20);
/// Pauses are up to two to this power times as long.
const DOUBLINGS: u64 = 8;

static SEED: OnceLock<u64> = OnceLock::new();
/// How often each pause point has been passed, by the hash of its location in the source.
static VISITS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

pub(crate) fn enable_pauses(seed: u64, rank: usize) {
    SEED.get_or_init(|| XxHash3_64::oneshot_with_seed(seed, &rank.to_ne_bytes()));
}

/// Marks a point between two steps that another process can see.
#[inline(always)]
#[cfg_attr(debug_assertions, track_caller)]
pub fn pause_point() {
    if cfg!(debug_assertions)
        && let Some(&seed) = SEED.get()
    {
        pause(seed, Location::caller());
    }
}

/// Pauses at a third of the points, which differ by rank, since a race needs one side to go on. The
/// chance falls with each visit, so that rarely passed points get most of the time.
#[cold]
fn pause(seed: u64, location: &Location) {
    let point = XxHash3_64::oneshot_with_seed(
        seed ^ u64::from(location.line()),
        location.file().as_bytes(),
    );
    let visit = VISITS[(point >> 56) as usize].fetch_add(1, Relaxed);
    let draw = XxHash3_64::oneshot_with_seed(point, &visit.to_ne_bytes());
    if point.is_multiple_of(3) && (draw >> 8).is_multiple_of(1 + visit / 4) {
        std::thread::sleep(SHORTEST * (1 << (draw % (DOUBLINGS + 1))));
    }
}
