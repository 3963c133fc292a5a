//! Tag matching, between the posted and the unexpected queue: MPI's rules, at a cost that does not
//! grow with the queues.
//!
//! Both sides keep their newest entries in a plain queue, and hash an entry only when a search has
//! to pass over it. So traffic that comes in the expected order is never hashed, and no entry is
//! passed over twice.

mod fifos;
mod patterns;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use fifos::Fifos;
use patterns::Patterns;

const ANY: u32 = u32::MAX;
const ANY_TAG: usize = 1;
const ANY_SOURCE: usize = 2;
const WAYS: usize = 4;

/// A message's envelope, or a receive's pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Key {
    context: u64,
    source: u32,
    tag: u32,
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(u64::from(self.source) << 32 | u64::from(self.tag));
        hasher.write_u64(self.context);
    }
}

impl Key {
    #[inline]
    pub(crate) fn new(context: u64, source: Option<usize>, tag: Option<i32>) -> Self {
        let source = source.map_or(ANY, |rank| rank as u32);
        Self { context, source, tag: tag.map_or(ANY, |tag| tag as u32) }
    }

    #[inline]
    pub(crate) fn context(self) -> u64 {
        self.context
    }

    /// Which wildcards it has, as a number below [`WAYS`].
    #[inline]
    fn way(self) -> usize {
        usize::from(self.tag == ANY) * ANY_TAG + usize::from(self.source == ANY) * ANY_SOURCE
    }

    /// The pattern with those wildcards that matches this envelope.
    #[inline]
    fn widened(self, way: usize) -> Self {
        Self {
            context: self.context,
            source: if way & ANY_SOURCE == 0 { self.source } else { ANY },
            tag: if way & ANY_TAG == 0 { self.tag } else { ANY },
        }
    }

    #[inline]
    fn matches(self, envelope: Self) -> bool {
        self.context == envelope.context
            && (self.source == envelope.source || self.source == ANY)
            && (self.tag == envelope.tag || self.tag == ANY)
    }
}

/// Receives that wait for a message.
#[derive(Default)]
pub(crate) struct Posted {
    older: Patterns,
    /// How many of `older` have each choice of wildcards.
    ways: [usize; WAYS],
    newer: VecDeque<(Key, u32)>,
}

impl Posted {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.len() == 0
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, pattern: Key, receive: u32) {
        self.newer.push_back((pattern, receive));
    }

    /// Removes the oldest receive that matches this message.
    #[inline(always)]
    pub(crate) fn take(&mut self, envelope: Key) -> Option<u32> {
        if self.older.len() == 0 && self.newer.front()?.0.matches(envelope) {
            return self.newer.pop_front().map(|(_, receive)| receive);
        }
        self.search(envelope.context, envelope.source, envelope.tag)
    }

    /// The envelope comes in parts, which stay in registers.
    #[inline(never)]
    fn search(&mut self, context: u64, source: u32, tag: u32) -> Option<u32> {
        let envelope = Key { context, source, tag };
        let way = if self.ways[0] == self.older.len() { 0 } else { self.oldest_way(envelope) };
        if let Some(receive) = self.older.pop(envelope.widened(way)) {
            self.ways[way] -= 1;
            return Some(receive);
        }
        loop {
            let (pattern, receive) = self.newer.pop_front()?;
            if pattern.matches(envelope) {
                return Some(receive);
            }
            self.pass_over(pattern, receive);
        }
    }

    /// The wildcards of the oldest in `older` that matches this message, if any does.
    #[inline(never)]
    fn oldest_way(&self, envelope: Key) -> usize {
        let ways = (0..WAYS).filter(|&way| self.ways[way] > 0);
        let ages = ways.filter_map(|way| Some((self.older.age(envelope.widened(way))?, way)));
        ages.min().map_or(0, |(_, way)| way)
    }

    #[inline(always)]
    fn pass_over(&mut self, pattern: Key, receive: u32) {
        self.ways[pattern.way()] += 1;
        self.older.push(pattern, receive);
    }

    /// Withdraws a receive, which must be here.
    pub(crate) fn remove(&mut self, pattern: Key, receive: u32) {
        if self.newer.pop_back_if(|last| last.1 == receive).is_some() {
            return;
        }
        while let Some((pattern, receive)) = self.newer.pop_front() {
            self.pass_over(pattern, receive);
        }
        self.ways[pattern.way()] -= 1;
        self.older.remove(pattern, receive);
    }
}

/// Messages that wait for a receive.
#[derive(Default)]
pub(crate) struct Unexpected {
    older: Fifos,
    newer: VecDeque<(Key, u32)>,
}

impl Unexpected {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, envelope: Key, message: u32) {
        self.newer.push_back((envelope, message));
    }

    pub(crate) fn push_front(&mut self, envelope: Key, message: u32) {
        self.older.push_front(envelope, message);
    }

    /// The oldest message that the pattern matches, which is removed on request.
    #[inline]
    pub(crate) fn find(&mut self, pattern: Key, remove: bool) -> Option<u32> {
        if self.is_empty() { None } else { self.search(pattern, remove) }
    }

    fn search(&mut self, pattern: Key, remove: bool) -> Option<u32> {
        if !self.older.is_empty()
            && let Some(message) = self.older.find(pattern, remove)
        {
            return Some(message);
        }
        while let Some((envelope, message)) =
            self.newer.pop_front_if(|next| !pattern.matches(next.0))
        {
            self.older.push(envelope, message);
        }
        let found = if remove { self.newer.pop_front() } else { self.newer.front().copied() };
        found.map(|(_, message)| message)
    }
}
