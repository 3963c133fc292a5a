//! Where ranks outnumber cores, a waiting rank yields at once. But most of them may be asleep: a rank
//! whose yields find no taker has its core to itself, and spins again until that is in vain.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How many yields in a row must come straight back. It doubles whenever the room does not last.
const PROOF: [u32; 2] = [32, 4096];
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
    proof: u32,
    found_at: Option<Instant>,
}

impl AdaptiveSpinning {
    #[inline]
    pub(crate) fn is_found(&self) -> bool {
        self.found.load(Relaxed)
    }

    /// `first` is for the first yield of a wait.
    pub(crate) fn before_yield(&self, first: bool, now: Instant) {
        self.count(first, now, crate::os::context_switches);
    }

    fn count(&self, first: bool, now: Instant, switches: impl FnOnce() -> i64) {
        let (to_go, in_vain) = (self.yields_to_go.load(Relaxed), first && self.is_found());
        if to_go > 0 && !in_vain {
            return self.yields_to_go.store(to_go - 1, Relaxed);
        }
        let Ok(mut record) = self.record.try_lock() else {
            return;
        };
        let switches = switches();
        let found = std::mem::replace(&mut record.switches, switches) == switches && !in_vain;
        if in_vain {
            let brief = record.found_at.is_some_and(|at| now - at < LASTING);
            record.proof = if brief { 2 * record.proof } else { 0 };
        }
        record.proof = record.proof.clamp(PROOF[0], PROOF[1]);
        record.found_at = found.then_some(now);
        self.found.store(found, Relaxed);
        self.yields_to_go.store(record.proof, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_takes_yields_with_no_switch_and_more_of_them_after_each_false_hope() {
        let (room, mut now) = (AdaptiveSpinning::default(), Instant::now());
        for switches in 1..1000 {
            room.count(true, now, || switches);
            assert!(!room.is_found());
        }
        let yields_until_found = |now| {
            let found = (1..).find(|_| {
                room.count(true, now, || 1000);
                room.is_found()
            });
            found.unwrap()
        };
        yields_until_found(now);
        assert_eq!([(); 3].map(|()| yields_until_found(now)), [66, 130, 258]);
        now += LASTING;
        assert_eq!(yields_until_found(now), 34);
    }
}
