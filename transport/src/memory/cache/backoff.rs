//! Keeps the cache from costing more than it saves.
//!
//! A new entry costs more than a registration for one transfer. That is wasted on a buffer that
//! cannot be watched, or that is unmapped or evicted before it is used again. So after each waste
//! some misses make no entry, and twice as many after the next.

/// An entry has paid for itself after this many hits.
pub(super) const HITS_THAT_PAY: u64 = 3;
/// Occasional waste skips nothing.
const FREE_WASTES: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub(super) struct Backoff {
    /// Since an entry last paid for itself.
    wastes: u32,
    skips: u32,
}

impl Backoff {
    pub(super) fn on_waste(&mut self) {
        self.wastes = self.wastes.saturating_add(1);
        if let Some(doublings) = self.wastes.checked_sub(FREE_WASTES + 1) {
            let least = 1 << doublings.min(MOST_DOUBLINGS);
            // It varies, or a loop's next try could always fall on the same wasteful buffer.
            self.skips = least + self.wastes % least;
        }
    }

    /// Whether this miss is to make no entry.
    pub(super) fn skips(&mut self) -> bool {
        let skips = self.skips > 0;
        self.skips -= u32::from(skips);
        skips
    }
}
