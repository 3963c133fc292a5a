//! The cache's tables and its eviction.
//!
//! An entry's count of handles leaves 0 only through a `&mut Table`, so whoever has one can trust
//! a count of 0. The methods that return an entry have counted a handle for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hashbrown::HashTable;

use super::{DEFAULT_CAPACITY, Statistics};
use crate::Datatype;
use crate::datatype::{Constructor, Entry};
use crate::shape::{Shape, hash_of};

pub(super) struct Table {
    pub enabled: bool,
    pub capacity: usize,
    slots: HashTable<Slot>,
    /// Each plan, and the number of entries that have it.
    plans: HashTable<(Shape, usize)>,
    /// Every released entry, oldest first, and some that have been taken up again since.
    queue: VecDeque<Arc<Entry>>,
    released_bytes: u128,
    hits: u64,
    misses: u64,
    evictions: u64,
}

struct Slot {
    entry: Arc<Entry>,
    released: bool,
    queued: bool,
    /// Whether it was looked up since it joined the queue. Eviction then gives it a second chance.
    wanted: bool,
}

impl Table {
    pub const fn new() -> Table {
        Table {
            enabled: true,
            capacity: DEFAULT_CAPACITY,
            slots: HashTable::new(),
            plans: HashTable::new(),
            queue: VecDeque::new(),
            released_bytes: 0,
            hits: 0,
            misses: 0,
            evictions: 0,
        }
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            hits: self.hits,
            misses: self.misses,
            evictions: self.evictions,
            entries: self.slots.len(),
            plans: self.plans.len(),
            released_bytes: self.released_bytes as usize,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().map(|slot| &*slot.entry)
    }

    pub fn look_up(
        &mut self,
        hash: u64,
        constructor: &Constructor,
        parts: &[Datatype],
    ) -> Option<Arc<Entry>> {
        let found = self.find(hash, constructor, parts);
        match found {
            Some(_) => self.hits += 1,
            None => self.misses += 1,
        }
        found
    }

    /// Returns an equal entry instead, if another thread was quicker to build one.
    pub fn insert(&mut self, mut entry: Entry, parts: &[Datatype]) -> Arc<Entry> {
        if let Some(earlier) = self.find(entry.hash, &entry.constructor, parts) {
            return earlier;
        }
        if self.enabled {
            let shape = &mut entry.plan.shape;
            if let Some((plan, _)) = self.plans.find(hash_of(&shape), |(plan, _)| plan == shape) {
                *shape = plan.clone();
            }
        } else {
            // It is listed only for the retention check, and equal entries should not pile up.
            entry.hash = hash_of((entry.hash, self.misses));
        }
        let entry = Arc::new(entry);
        self.hold(&entry);
        entry
    }

    pub fn hold(&mut self, entry: &Arc<Entry>) {
        match self.slots.find_mut(entry.hash, |slot| slot.is(entry)) {
            Some(slot) => slot.hold(&mut self.released_bytes),
            None => {
                entry.handles.fetch_add(1, Ordering::Relaxed);
                self.admit(entry.clone());
            }
        }
    }

    pub fn release(&mut self, entry: &Arc<Entry>) {
        // Since its count fell, another thread may have taken it up, or released it too.
        let Some(slot) = self.slots.find_mut(entry.hash, |slot| slot.is(entry)) else {
            return;
        };
        if slot.released || entry.handles.load(Ordering::Relaxed) > 0 {
            return;
        }
        slot.released = true;
        self.released_bytes += entry.weight as u128;
        if entry.weight > self.capacity && !slot.queued {
            // It can never fit, so the others need not make room.
            return self.evict(entry);
        }
        if !std::mem::replace(&mut slot.queued, true) {
            self.queue.push_back(entry.clone());
        }
        self.trim();
    }

    pub fn trim(&mut self) {
        let capacity = if self.enabled { self.capacity } else { 0 };
        while self.released_bytes > capacity as u128 {
            let entry = self.queue.pop_front().expect("released entries are queued");
            let slot = self.slots.find_mut(entry.hash, |slot| slot.is(&entry));
            let slot = slot.expect("queued entries have a slot");
            if !slot.released {
                slot.queued = false;
            } else if std::mem::take(&mut slot.wanted) {
                self.queue.push_back(entry);
            } else {
                self.evict(&entry);
            }
        }
    }

    fn find(
        &mut self,
        hash: u64,
        constructor: &Constructor,
        parts: &[Datatype],
    ) -> Option<Arc<Entry>> {
        if !self.enabled {
            return None;
        }
        let is_wanted = |slot: &Slot| slot.entry.is_built_by(constructor, parts);
        let slot = self.slots.find_mut(hash, is_wanted)?;
        slot.hold(&mut self.released_bytes);
        Some(slot.entry.clone())
    }

    fn admit(&mut self, entry: Arc<Entry>) {
        let shape = &entry.plan.shape;
        if !matches!(shape, Shape::Run(_)) {
            let plan = self.plans.entry(
                hash_of(shape),
                |(plan, _)| plan == shape,
                |(plan, _)| hash_of(plan),
            );
            plan.or_insert_with(|| (shape.clone(), 0)).get_mut().1 += 1;
        }
        let slot = Slot { entry, released: false, queued: false, wanted: false };
        self.slots.insert_unique(slot.entry.hash, slot, |slot| slot.entry.hash);
    }

    fn evict(&mut self, entry: &Arc<Entry>) {
        if let Ok(slot) = self.slots.find_entry(entry.hash, |slot| slot.is(entry)) {
            slot.remove();
        }
        let shape = &entry.plan.shape;
        if let Ok(mut plan) = self.plans.find_entry(hash_of(shape), |(plan, _)| plan == shape) {
            plan.get_mut().1 -= 1;
            if plan.get().1 == 0 {
                plan.remove();
            }
        }
        self.released_bytes -= entry.weight as u128;
        self.evictions += 1;
    }
}

impl Slot {
    fn is(&self, entry: &Arc<Entry>) -> bool {
        Arc::ptr_eq(&self.entry, entry)
    }

    fn hold(&mut self, released_bytes: &mut u128) {
        self.entry.handles.fetch_add(1, Ordering::Relaxed);
        self.wanted = true;
        if std::mem::take(&mut self.released) {
            *released_bytes -= self.entry.weight as u128;
        }
    }
}
