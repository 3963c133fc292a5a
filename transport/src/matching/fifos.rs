//! Many queues, found by key in constant time.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slab::Slab;

use super::Key;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Ends {
    older: u32,
    newer: u32,
}

struct Node<const WAYS: usize> {
    key: Key,
    item: u32,
    age: u64,
    neighbours: [Ends; WAYS],
}

/// The oldest item of one queue.
#[derive(Clone, Copy)]
pub(super) struct Front {
    node: u32,
    pub(super) item: u32,
    /// Lower for an item that was pushed earlier, to whichever queue.
    pub(super) age: u64,
}

/// Each item stands in the queue of its key and, with 4 ways, in those of its three widenings.
#[derive(Default)]
pub(super) struct Fifos<const WAYS: usize> {
    nodes: Slab<Node<WAYS>>,
    queues: HashMap<Key, Ends>,
    pushed: u64,
}

impl<const WAYS: usize> Fifos<WAYS> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn push(&mut self, key: Key, item: u32) {
        let node = self.nodes.vacant_key() as u32;
        let neighbours = std::array::from_fn(|way| match self.queues.entry(key.widened(way)) {
            Entry::Vacant(queue) => {
                queue.insert(Ends {
                    older: node,
                    newer: node,
                });
                Ends {
                    older: NONE,
                    newer: NONE,
                }
            }
            Entry::Occupied(queue) => {
                let last = std::mem::replace(&mut queue.into_mut().newer, node);
                self.nodes[last as usize].neighbours[way].newer = node;
                Ends {
                    older: last,
                    newer: NONE,
                }
            }
        });
        self.pushed += 1;
        self.nodes.insert(Node {
            key,
            item,
            age: self.pushed,
            neighbours,
        });
    }

    #[inline]
    pub(super) fn front(&self, key: Key) -> Option<Front> {
        let node = self.queues.get(&key)?.older;
        let Node { item, age, .. } = self.nodes[node as usize];
        Some(Front { node, item, age })
    }

    /// Removes an item from all its queues, and returns its key.
    pub(super) fn pop(&mut self, front: Front) -> Key {
        self.unlink(front.node)
    }

    /// Removes an item from anywhere in the queue of `key`.
    pub(super) fn remove(&mut self, key: Key, item: u32) {
        let mut node = self.queues[&key].older;
        while self.nodes[node as usize].item != item {
            node = self.nodes[node as usize].neighbours[0].newer;
        }
        self.unlink(node);
    }

    fn unlink(&mut self, node: u32) -> Key {
        let Node {
            key, neighbours, ..
        } = self.nodes.remove(node as usize);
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
        key
    }

    fn ends(&mut self, key: Key) -> &mut Ends {
        self.queues
            .get_mut(&key)
            .expect("a linked node has a queue")
    }
}
