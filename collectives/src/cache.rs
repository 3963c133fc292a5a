//! A bounded map that counts its hits.

use foldhash::HashMap;
use std::hash::Hash;

/// The number of look-ups and hits of one cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheCount {
    /// The number of times that the cache was searched.
    pub lookups: u64,
    /// The look-ups that found their entry, so that nothing had to be built.
    pub hits: u64,
}

/// The counts of a communicator's caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheCounts {
    /// The cache of trees, which is searched only while a schedule is built.
    pub trees: CacheCount,
    /// The cache of schedules. A collective that runs in shared memory needs no schedule.
    pub schedules: CacheCount,
}

struct Entry<V> {
    value: V,
    weight: usize,
    last_lookup: u64,
}

pub(crate) struct Cache<K, V> {
    entries: HashMap<K, Entry<V>>,
    weight: usize,
    bound: usize,
    count: CacheCount,
}

impl<K: Copy + Eq + Hash, V: Clone> Cache<K, V> {
    /// Holds entries up to a total weight of `bound`, or a single heavier one.
    pub fn new(bound: usize) -> Self {
        Self { entries: HashMap::default(), weight: 0, bound, count: CacheCount::default() }
    }

    pub fn count(&self) -> CacheCount {
        self.count
    }

    /// `build` returns a value and its weight.
    pub fn get(&mut self, key: K, build: impl FnOnce() -> (V, usize)) -> V {
        self.count.lookups += 1;
        let last_lookup = self.count.lookups;
        if let Some(entry) = self.entries.get_mut(&key) {
            self.count.hits += 1;
            entry.last_lookup = last_lookup;
            return entry.value.clone();
        }
        let (value, weight) = build();
        while self.weight + weight > self.bound && !self.entries.is_empty() {
            self.evict_older_half();
        }
        self.weight += weight;
        self.entries.insert(key, Entry { value: value.clone(), weight, last_lookup });
        value
    }

    /// Evicting many at once keeps the cost of a miss constant on average.
    fn evict_older_half(&mut self) {
        let mut ages: Vec<u64> = self.entries.values().map(|e| e.last_lookup).collect();
        let middle = (ages.len() - 1) / 2;
        let median = *ages.select_nth_unstable(middle).1;
        self.entries.retain(|_, entry| entry.last_lookup > median);
        self.weight = self.entries.values().map(|entry| entry.weight).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_its_bound_and_keeps_what_is_in_use() {
        let mut cache = Cache::new(20);
        for key in 1..1000 {
            assert_eq!(cache.get(0, || (key, 2)), 1);
            assert_eq!(cache.get(key, || (-key, 2)), -key);
            assert!(cache.entries.len() <= 10);
        }
        assert_eq!(cache.count(), CacheCount { lookups: 1998, hits: 998 });
    }
}
