//! Receives that a message has passed over, in one queue for each pattern.
//!
//! Receives have small numbers, so each has a fixed node, and the hash table is chained through the
//! nodes. That is several times less work than a general map of queues.

use std::hash::BuildHasher;
use std::mem::replace;

use foldhash::fast::RandomState;

use super::Key;

const NONE: u32 = u32::MAX;
/// Keeps most chains empty, and so the branches on them predictable.
const BUCKETS_PER_NODE: usize = 4;
/// Programs count their tags up, so runs of this many get adjacent buckets and share lines.
const TAG_RUN: u32 = 64;

#[derive(Clone, Copy, Default)]
struct Node {
    pattern: Key,
    /// The next receive with this pattern.
    newer: u32,
    /// The one before, and for a queue's oldest, its newest.
    older: u32,
    /// Of a queue's oldest only: the oldest of the bucket's next queue.
    next_queue: u32,
    age: u64,
}

/// What points to a queue's oldest receive.
#[derive(Clone, Copy)]
enum Link {
    Bucket(usize),
    After(u32),
}

pub(super) struct Patterns {
    /// By the number of the receive.
    nodes: Vec<Node>,
    /// As many as a power of two.
    buckets: Vec<u32>,
    hasher: RandomState,
    len: usize,
    pushed: u64,
}

impl Default for Patterns {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            buckets: vec![NONE],
            hasher: RandomState::default(),
            len: 0,
            pushed: 0,
        }
    }
}

impl Patterns {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn bucket(&self, pattern: Key) -> usize {
        let tag = pattern.tag / TAG_RUN;
        let run = self.hasher.hash_one(Key { tag, ..pattern }) as usize;
        run.wrapping_add((pattern.tag % TAG_RUN) as usize) & (self.buckets.len() - 1)
    }

    /// The pattern's oldest receive, or `NONE` at the end of its bucket.
    #[inline(always)]
    fn find(&self, pattern: Key) -> (Link, u32) {
        let bucket = self.bucket(pattern);
        let (mut link, mut oldest) = (Link::Bucket(bucket), self.buckets[bucket]);
        while let Some(node) = self.nodes.get(oldest as usize)
            && node.pattern != pattern
        {
            (link, oldest) = (Link::After(oldest), node.next_queue);
        }
        (link, oldest)
    }

    #[inline(always)]
    fn point(&mut self, link: Link, at: u32) {
        match link {
            Link::Bucket(bucket) => self.buckets[bucket] = at,
            Link::After(node) => self.nodes[node as usize].next_queue = at,
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, pattern: Key, receive: u32) {
        if receive as usize >= self.nodes.len() {
            self.grow(receive as usize + 1);
        }
        let (link, oldest) = self.find(pattern);
        self.len += 1;
        self.pushed += 1;
        let mut older = receive;
        if oldest == NONE {
            self.point(link, receive);
        } else {
            older = replace(&mut self.nodes[oldest as usize].older, receive);
            self.nodes[older as usize].newer = receive;
        }
        self.nodes[receive as usize] =
            Node { pattern, newer: NONE, older, next_queue: NONE, age: self.pushed };
    }

    #[cold]
    fn grow(&mut self, nodes: usize) {
        self.nodes.resize(nodes.next_power_of_two(), Node::default());
        let buckets = vec![NONE; self.nodes.len() * BUCKETS_PER_NODE];
        for mut oldest in replace(&mut self.buckets, buckets) {
            while oldest != NONE {
                let bucket = self.bucket(self.nodes[oldest as usize].pattern);
                let first = replace(&mut self.buckets[bucket], oldest);
                oldest = replace(&mut self.nodes[oldest as usize].next_queue, first);
            }
        }
    }

    /// Of the pattern's oldest receive: lower for one that was pushed earlier.
    pub(super) fn age(&self, pattern: Key) -> Option<u64> {
        let (_, oldest) = self.find(pattern);
        Some(self.nodes.get(oldest as usize)?.age)
    }

    /// Removes the pattern's oldest receive.
    #[inline(always)]
    pub(super) fn pop(&mut self, pattern: Key) -> Option<u32> {
        let (link, oldest) = self.find(pattern);
        let node = *self.nodes.get(oldest as usize)?;
        if let Some(next) = self.nodes.get_mut(node.newer as usize) {
            (next.older, next.next_queue) = (node.older, node.next_queue);
            self.point(link, node.newer);
        } else {
            self.point(link, node.next_queue);
        }
        self.len -= 1;
        Some(oldest)
    }

    /// Removes a receive from anywhere in its pattern's queue.
    pub(super) fn remove(&mut self, pattern: Key, receive: u32) {
        let (_, oldest) = self.find(pattern);
        if oldest == receive {
            self.pop(pattern);
            return;
        }
        let Node { older, newer, .. } = self.nodes[receive as usize];
        self.nodes[older as usize].newer = newer;
        let next = if newer == NONE { oldest } else { newer };
        self.nodes[next as usize].older = older;
        self.len -= 1;
    }
}
