//! Adaptive spinning. Where ranks outnumber cores, a waiting rank yields at once. But most ranks may
//! be asleep: one whose yields cause no context switch has a core to itself. It spins again, until a
//! wait outlasts the spinning.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The least and the most yields in a row that must return without a context switch. The number
/// doubles whenever the core turns out to be free for less than `LASTING`.
const QUIET_YIELDS: [u32; 2] = [32, 4096];
const LASTING: Duration = Duration::from_micros(500);

/// Only a hint, so threads may race for it.
#[derive(Default)]
pub(crate) struct AdaptiveSpinning {
    found: AtomicBool,
    yields_to_go: AtomicU32,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    switches: i64,
    quiet_yields: u32,
    found_at: Option<Instant>,
}

impl AdaptiveSpinning {
    #[inline]
    pub(crate) fn has_core(&self) -> bool {
        self.found.load(Relaxed)
    }

    /// `first` is for the first yield of a wait.
    pub(crate) fn before_yield(&self, first: bool, now: Instant) {
        self.count(first, now, crate::os::context_switches);
    }

    fn count(&self, first: bool, now: Instant, switches: impl FnOnce() -> i64) {
        let (to_go, spun_too_long) = (self.yields_to_go.load(Relaxed), first && self.has_core());
        if to_go > 0 && !spun_too_long {
            return self.yields_to_go.store(to_go - 1, Relaxed);
        }
        let Ok(mut record) = self.record.try_lock() else {
            return;
        };
        let switches = switches();
        let found = std::mem::replace(&mut record.switches, switches) == switches && !spun_too_long;
        if spun_too_long {
            let brief = record.found_at.is_some_and(|at| now - at < LASTING);
            record.quiet_yields = if brief { 2 * record.quiet_yields } else { 0 };
        }
        record.quiet_yields = record.quiet_yields.clamp(QUIET_YIELDS[0], QUIET_YIELDS[1]);
        record.found_at = found.then_some(now);
        self.found.store(found, Relaxed);
        self.yields_to_go.store(record.quiet_yields, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spinning_needs_yields_with_no_switch_and_more_after_each_wrong_guess() {
        let (spinning, mut now) = (AdaptiveSpinning::default(), Instant::now());
        for switches in 1..1000 {
            spinning.count(true, now, || switches);
            assert!(!spinning.has_core());
        }
        let yields_until_found = |now| {
            let found = (1..).find(|_| {
                spinning.count(true, now, || 1000);
                spinning.has_core()
            });
            found.unwrap()
        };
        yields_until_found(now);
        assert_eq!([(); 3].map(|()| yields_until_found(now)), [66, 130, 258]);
        now += LASTING;
        assert_eq!(yields_until_found(now), 34);
    }
}
