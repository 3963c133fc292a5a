//! The cache of strided groups.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex};

use foldhash::HashMap;

use super::Group;
use super::members::{Members, Strided};
use crate::lock;

const CAPACITY: usize = 1024;

pub(super) static CACHE: LazyLock<Cache> = LazyLock::new(Cache::default);

/// The counts of the cache of strided groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupCacheStats {
    /// Requests for a strided group, including those made while the cache was off.
    pub lookups: u64,
    /// Requests that found their group in the cache.
    pub hits: u64,
    /// Groups that were removed from the cache to make room.
    pub evictions: u64,
    /// Groups kept now: at most 1,024.
    pub entries: usize,
}

#[derive(Default)]
pub(super) struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    disabled: bool,
    groups: HashMap<Strided, Group>,
    /// Oldest first. A miss costs one allocation, too little to pay for tracking use.
    arrivals: VecDeque<Strided>,
    stats: GroupCacheStats,
}

impl Cache {
    pub fn get(&self, key: Strided) -> Group {
        let state = &mut *lock(&self.0);
        state.stats.lookups += 1;
        if let Some(group) = state.groups.get(&key) {
            state.stats.hits += 1;
            return group.clone();
        }
        let group = Group(Arc::new(Members::Strided(key)));
        if state.disabled {
            return group;
        }
        if state.groups.len() == CAPACITY
            && let Some(oldest) = state.arrivals.pop_front()
        {
            state.groups.remove(&oldest);
            state.stats.evictions += 1;
        }
        state.groups.insert(key, group.clone());
        state.arrivals.push_back(key);
        group
    }

    pub fn stats(&self) -> GroupCacheStats {
        let state = lock(&self.0);
        GroupCacheStats { entries: state.groups.len(), ..state.stats }
    }

    pub fn set_enabled(&self, enabled: bool) {
        let mut state = lock(&self.0);
        state.disabled = !enabled;
        if !enabled {
            state.groups.clear();
            state.arrivals.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(start: usize) -> Strided {
        Strided::new(start, 2, 8).unwrap()
    }

    fn counts(cache: &Cache) -> (u64, u64, u64, usize) {
        let stats = cache.stats();
        (stats.lookups, stats.hits, stats.evictions, stats.entries)
    }

    #[test]
    fn asking_again_gives_the_same_entry_unless_switched_off() {
        let cache = Cache::default();
        let first = cache.get(key(0));
        assert!(Arc::ptr_eq(&first.0, &cache.get(key(0)).0));
        assert_eq!(counts(&cache), (2, 1, 0, 1));

        cache.set_enabled(false);
        let again = cache.get(key(0));
        assert!(again == first && !Arc::ptr_eq(&first.0, &again.0));
        assert_eq!(counts(&cache), (3, 1, 0, 0));

        cache.set_enabled(true);
        assert!(Arc::ptr_eq(&cache.get(key(0)).0, &cache.get(key(0)).0));
    }

    #[test]
    fn the_oldest_entry_makes_room_and_its_group_lives_on() {
        let cache = Cache::default();
        let oldest = cache.get(key(0));
        for start in 1..=CAPACITY {
            cache.get(key(start));
        }
        assert_eq!(counts(&cache), (CAPACITY as u64 + 1, 0, 1, CAPACITY));
        assert_eq!((Arc::strong_count(&oldest.0), oldest.job_rank(7)), (1, Some(14)));
    }
}
