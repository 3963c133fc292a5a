//! Messages that a receive has passed over, found by any pattern in constant time.

use foldhash::HashMap;
use slab::Slab;

use super::{Key, WAYS};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Ends {
    older: u32,
    newer: u32,
}

struct Node {
    key: Key,
    item: u32,
    links: [Ends; WAYS],
}

/// Each item is in four queues: that of its key, and those of the three wildcard patterns that
/// match it.
#[derive(Default)]
pub(super) struct Fifos {
    nodes: Slab<Node>,
    queues: HashMap<Key, Ends>,
}

impl Fifos {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn push(&mut self, key: Key, item: u32) {
        let node = self.nodes.vacant_key() as u32;
        let links = std::array::from_fn(|way| {
            let queue = self.queues.entry(key.widened(way));
            let ends = queue.or_insert(Ends { older: node, newer: NONE });
            let last = std::mem::replace(&mut ends.newer, node);
            if last != NONE {
                self.nodes[last as usize].links[way].newer = node;
            }
            Ends { older: last, newer: NONE }
        });
        self.nodes.insert(Node { key, item, links });
    }

    pub(super) fn push_front(&mut self, key: Key, item: u32) {
        let node = self.nodes.vacant_key() as u32;
        let links = std::array::from_fn(|way| {
            let queue = self.queues.entry(key.widened(way));
            let ends = queue.or_insert(Ends { older: NONE, newer: node });
            let first = std::mem::replace(&mut ends.older, node);
            if first != NONE {
                self.nodes[first as usize].links[way].older = node;
            }
            Ends { older: NONE, newer: first }
        });
        self.nodes.insert(Node { key, item, links });
    }

    /// The oldest item in the queue of `key`. With `remove`, the item leaves all its queues.
    #[inline]
    pub(super) fn find(&mut self, key: Key, remove: bool) -> Option<u32> {
        let node = self.queues.get(&key)?.older as usize;
        Some(if remove { self.remove(node) } else { self.nodes[node].item })
    }

    fn remove(&mut self, node: usize) -> u32 {
        let Node { key, item, links } = self.nodes.remove(node);
        for (way, Ends { older, newer }) in links.into_iter().enumerate() {
            let key = key.widened(way);
            if (older, newer) == (NONE, NONE) {
                self.queues.remove(&key);
                continue;
            }
            match older {
                NONE => self.ends(key).older = newer,
                _ => self.nodes[older as usize].links[way].newer = newer,
            }
            match newer {
                NONE => self.ends(key).newer = older,
                _ => self.nodes[newer as usize].links[way].older = older,
            }
        }
        item
    }

    fn ends(&mut self, key: Key) -> &mut Ends {
        self.queues.get_mut(&key).expect("a linked node has a queue")
    }
}
