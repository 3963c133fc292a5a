//! Messages that a receive has passed over, found by any pattern in constant time.

use std::collections::hash_map::Entry;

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
    neighbours: [Ends; WAYS],
}

/// The oldest item of one queue.
#[derive(Clone, Copy)]
pub(super) struct Front {
    node: u32,
    pub(super) item: u32,
}

/// Each item stands in the queue of its key and in those of its three widenings.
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
        let neighbours = std::array::from_fn(|way| match self.queues.entry(key.widened(way)) {
            Entry::Vacant(queue) => {
                queue.insert(Ends { older: node, newer: node });
                Ends { older: NONE, newer: NONE }
            }
            Entry::Occupied(queue) => {
                let last = std::mem::replace(&mut queue.into_mut().newer, node);
                self.nodes[last as usize].neighbours[way].newer = node;
                Ends { older: last, newer: NONE }
            }
        });
        self.nodes.insert(Node { key, item, neighbours });
    }

    pub(super) fn push_front(&mut self, key: Key, item: u32) {
        let node = self.nodes.vacant_key() as u32;
        let neighbours = std::array::from_fn(|way| {
            let queue = self.queues.entry(key.widened(way));
            let ends = queue.or_insert(Ends { older: NONE, newer: node });
            let first = std::mem::replace(&mut ends.older, node);
            if first != NONE {
                self.nodes[first as usize].neighbours[way].older = node;
            }
            Ends { older: NONE, newer: first }
        });
        self.nodes.insert(Node { key, item, neighbours });
    }

    #[inline]
    pub(super) fn front(&self, key: Key) -> Option<Front> {
        let node = self.queues.get(&key)?.older;
        let item = self.nodes[node as usize].item;
        Some(Front { node, item })
    }

    /// Removes an item from all its queues.
    pub(super) fn pop(&mut self, front: Front) {
        let Node { key, neighbours, .. } = self.nodes.remove(front.node as usize);
        for (way, Ends { older, newer }) in neighbours.into_iter().enumerate() {
            let key = key.widened(way);
            if (older, newer) == (NONE, NONE) {
                self.queues.remove(&key);
                continue;
            }
            match older {
                NONE => self.ends(key).older = newer,
                _ => self.nodes[older as usize].neighbours[way].newer = newer,
            }
            match newer {
                NONE => self.ends(key).newer = older,
                _ => self.nodes[newer as usize].neighbours[way].older = older,
            }
        }
    }

    fn ends(&mut self, key: Key) -> &mut Ends {
        self.queues.get_mut(&key).expect("a linked node has a queue")
    }
}
