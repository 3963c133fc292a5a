//! Context ids, which keep the messages of communicators apart.
//!
//! Ids come in windows of 64. To make a communicator, every member offers the ids of one window
//! that it has free, and all take the lowest that everyone offered. An offer reserves its ids, so
//! that threads which make communicators at once never take the same.

use crate::enter;
use foldhash::HashMap;
use std::sync::{Arc, Mutex};

/// Each id stands for the transport contexts of [`Context`]'s four methods.
const CONTEXTS_PER_ID: u32 = 4;
const WINDOW: u32 = u64::BITS;
/// The world's offspring take the lower half of 2³¹ contexts, and those of `alone` the upper.
const WINDOWS: u32 = (1 << 30) / CONTEXTS_PER_ID / WINDOW;

/// The ids that a rank has in use, among the communicators that stem from one.
struct Ids {
    first: u32,
    taken: Mutex<HashMap<u32, u64>>,
}

impl Ids {
    fn free(&self, window: u32, ids: u64) {
        let mut taken = enter(&self.taken);
        if let Some(mask) = taken.get_mut(&window) {
            *mask &= !ids;
            if *mask == 0 {
                taken.remove(&window);
            }
        }
    }
}

/// An id in use. Dropping it frees the id.
pub(crate) struct Context {
    id: u32,
    ids: Arc<Ids>,
}

impl Context {
    pub fn world() -> Context {
        Self::founder(0)
    }

    pub fn alone() -> Context {
        Self::founder(WINDOWS * WINDOW)
    }

    fn founder(first: u32) -> Context {
        let taken = Mutex::new(HashMap::from_iter([(0, 1)]));
        Context { id: 0, ids: Arc::new(Ids { first, taken }) }
    }

    pub fn point_to_point(&self) -> u32 {
        (self.ids.first + self.id) * CONTEXTS_PER_ID
    }

    pub fn collective(&self) -> u32 {
        self.point_to_point() + 1
    }

    /// Where some ranks agree on an id, under the user's tag.
    pub fn for_groups(&self) -> u32 {
        self.point_to_point() + 2
    }

    /// Where the members of a strided group agree on an id.
    pub fn for_strides(&self) -> u32 {
        self.point_to_point() + 3
    }

    pub fn offer(&self, window: u32) -> Offer {
        let mask = !enter(&self.ids.taken).insert(window, u64::MAX).unwrap_or(0);
        Offer { ids: self.ids.clone(), window, mask }
    }
}

/// Set in the contexts of partitioned messages, above all others.
const PARTITIONED: u32 = 1 << 31;

/// For a point-to-point context, where its partitioned messages pair up, and where they travel.
pub(crate) fn partitioned(context: u32) -> [u32; 2] {
    [context | PARTITIONED, (context + 1) | PARTITIONED]
}

/// What a hang report calls the place of a message with this transport context.
pub(crate) fn describe(context: u32) -> String {
    if context & PARTITIONED != 0 {
        let own = describe(context & !PARTITIONED & !(CONTEXTS_PER_ID - 1));
        return format!("a partitioned message of {own}");
    }
    let communicator = match context / CONTEXTS_PER_ID {
        0 => "the world".into(),
        id if id < 2 * WINDOWS * WINDOW => format!("communicator {id}"),
        _ => return format!("context {context}"),
    };
    match context % CONTEXTS_PER_ID {
        0 => communicator,
        1 => format!("a collective of {communicator}"),
        _ => format!("the making of a communicator from {communicator}"),
    }
}

/// Where to try after a window had no id for all. The members draw `lots`, so that calls which
/// compete part ways, and none walks through the windows that earlier ones filled.
pub(crate) fn next_window(lots: impl Iterator<Item = u64>) -> u32 {
    lots.fold(0, u64::wrapping_add) as u32 % WINDOWS
}

/// Reserved ids. Dropping it frees those that were not taken.
pub(crate) struct Offer {
    ids: Arc<Ids>,
    window: u32,
    pub mask: u64,
}

impl Offer {
    /// `common` is what all members offered, and is not empty.
    pub fn take(mut self, common: u64) -> Context {
        let bit = common.trailing_zeros();
        self.mask &= !(1 << bit);
        Context { id: self.window * WINDOW + bit, ids: self.ids.clone() }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.ids.free(self.window, self.mask);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.ids.free(self.id / WINDOW, 1 << (self.id % WINDOW));
    }
}
