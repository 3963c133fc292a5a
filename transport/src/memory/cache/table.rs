//! The cached regions, by address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::backoff::{Backoff, HITS_THAT_PAY};
use crate::memory::Region;
use crate::memory::monitor::Watch;
use crate::verbs::Access;

/// Adapters cache only so many keys, and eviction looks at every entry.
const MOST_ENTRIES: usize = 4096;
const ACCESSES: [Access; 3] = [Access::Send, Access::Receive, Access::Grant];

/// An [`Access`], and the first address.
pub(super) type Key = (u8, usize);

struct Entry {
    end: usize,
    region: Arc<Region>,
    /// None if the owner of the pages vouches for them.
    watch: Option<Watch>,
    hits: u64,
    last_use: u64,
}

/// No entry contains another of the same access. So those are in order of their ends too.
#[derive(Default)]
pub(super) struct Table {
    entries: BTreeMap<Key, Entry>,
    uses: u64,
    pub(super) backoff: Backoff,
    pub(super) hits: u64,
    pub(super) evictions: u64,
    pub(super) invalidations: u64,
}

impl Table {
    /// The entries that overlap `span`, from the last.
    fn overlapping(
        &self,
        span: Range<usize>,
        access: Access,
    ) -> impl Iterator<Item = (&Key, &Entry)> {
        let before = self.entries.range((access as u8, 0)..(access as u8, span.end));
        before.rev().take_while(move |(_, entry)| entry.end > span.start)
    }

    /// An entry that serves `span`, and whether it is watched.
    pub(super) fn find(&self, span: &Range<usize>, access: Access) -> Option<(Key, bool)> {
        let with = |access| {
            let (&key, entry) = self.overlapping(span.start..span.start + 1, access).next()?;
            (span.end <= entry.end).then_some((key, entry.watch.is_some()))
        };
        with(access).or_else(|| with(Access::Receive).filter(|_| access == Access::Send))
    }

    pub(super) fn hit(&mut self, key: Key) -> Option<Arc<Region>> {
        let entry = self.entries.get_mut(&key)?;
        self.uses += 1;
        self.hits += 1;
        (entry.hits, entry.last_use) = (entry.hits + 1, self.uses);
        if entry.hits == HITS_THAT_PAY && entry.watch.is_some() {
            self.backoff = Backoff::default();
        }
        Some(entry.region.clone())
    }

    /// `span` with the watched entries that it touches, up to `most` bytes. An entry of over twice
    /// the length is left out, or walking through an array would register it again at every step.
    pub(super) fn merged(
        &self,
        mut span: Range<usize>,
        access: Access,
        most: usize,
    ) -> Range<usize> {
        loop {
            let touching = self.overlapping(span.start.saturating_sub(1)..span.end + 1, access);
            let wider = touching
                .filter(|(key, entry)| entry.watch.is_some() && entry.end - key.1 <= 2 * span.len())
                .map(|(key, entry)| span.start.min(key.1)..span.end.max(entry.end))
                .find(|union| *union != span && union.len() <= most);
            match wider {
                Some(union) => span = union,
                None => return span,
            }
        }
    }

    /// Removes the entries that one for `span` would replace.
    pub(super) fn clear(&mut self, span: &Range<usize>, access: Access) {
        let starts = (access as u8, span.start)..(access as u8, span.end);
        self.entries.extract_if(starts, |_, entry| entry.end <= span.end).for_each(drop);
    }

    /// No entry contains `span`, and [`Self::clear`] has removed those within it.
    pub(super) fn insert(
        &mut self,
        span: Range<usize>,
        access: Access,
        region: Arc<Region>,
        watch: Option<Watch>,
    ) {
        if self.entries.len() >= MOST_ENTRIES {
            self.evict();
        }
        self.uses += 1;
        let entry = Entry { end: span.end, region, watch, hits: 0, last_use: self.uses };
        self.entries.insert((access as u8, span.start), entry);
    }

    /// Removes the watched entries that overlap `span`, or else the others.
    pub(super) fn invalidate(&mut self, span: &Range<usize>, watched: bool) {
        let is_meant = |(_, entry): &(&Key, &Entry)| entry.watch.is_some() == watched;
        let overlapping = ACCESSES.iter().flat_map(|&it| self.overlapping(span.clone(), it));
        for key in Vec::from_iter(overlapping.filter(is_meant).map(|(&key, _)| key)) {
            self.remove(key);
            self.invalidations += 1;
        }
    }

    /// Removes the least recently used entry that no transfer holds, if there is one.
    pub(super) fn evict(&mut self) -> bool {
        let idle = self.entries.iter().filter(|(_, entry)| Arc::strong_count(&entry.region) == 1);
        let Some((&key, _)) = idle.min_by_key(|(_, entry)| entry.last_use) else { return false };
        self.remove(key);
        self.evictions += 1;
        true
    }

    fn remove(&mut self, key: Key) {
        let entry = self.entries.remove(&key);
        if entry.is_some_and(|entry| entry.watch.is_some() && entry.hits < HITS_THAT_PAY) {
            self.backoff.on_waste();
        }
    }
}
