//! Context ids, which keep the messages of communicators apart.
//!
//! No id is ever used twice, so a message left in a freed communicator can reach no later one. To
//! make a communicator, every member proposes an id, and all take that of its first member. Rank
//! `r` of a job of `n` proposes `r + n`, `r + 2n` and so on, which no other rank does. So the parts
//! of a split have different ids, and a revocation, which goes to the whole job, hits only one.
//!
//! An inter-communicator may join two jobs, which know nothing of each other's ids. So it, and all
//! that is made from it, has an id of 57 random bits, in a range of its own.

use ringbell_transport::{COLLECTIVE_CONTEXT as COLLECTIVE, SHARED_CONTEXT as UNIQUE};
use std::hash::{BuildHasher, RandomState};
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// The low bits of a transport context, which say what a communicator uses it for.
const USE_BITS: u32 = 4;
/// For the members of a group to agree on an id, under the user's tag.
pub(crate) const GROUPS: u64 = 2;
/// For the members of a strided group to agree on an id.
pub(crate) const STRIDES: u64 = 4;
const PARTITIONED: [u64; 2] = [6, 8];
const AGREEMENT: u64 = 10;
/// For the leaders of two groups that make an inter-communicator, under the user's tag.
pub(crate) const LEADERS: u64 = 12;
/// Tells an inter-communicator from the intra-communicator of its two groups.
const INTER: u64 = 1 << USE_BITS;
/// Set in the ids of the communicators that stem from `alone`.
const ALONE: u64 = 1 << 63;

/// A communicator's id, and the source of its proposals.
#[derive(Clone)]
pub(crate) struct Context {
    id: u64,
    /// This rank's last proposal, among the communicators that stem from the same first one.
    proposed: Arc<AtomicU64>,
    step: u64,
}

impl Context {
    pub fn world(rank: usize, size: usize) -> Context {
        let [first, step] = [rank, size].map(|ranks| (ranks as u64) << USE_BITS);
        Context { id: 0, proposed: AtomicU64::new(first).into(), step }
    }

    pub fn alone() -> Context {
        Context { id: ALONE, proposed: AtomicU64::new(ALONE).into(), step: 1 << USE_BITS }
    }

    /// With an id from [`unique_id`].
    pub fn unique(id: u64) -> Context {
        Context { id, proposed: Arc::default(), step: 0 }
    }

    /// That of an inter-communicator, from that of its two groups.
    pub fn inter(&self) -> Context {
        self.derive(self.id | INTER)
    }

    /// An id that no communicator of the job has had.
    pub fn propose(&self) -> u64 {
        if self.step == 0 {
            return unique_id();
        }
        self.proposed.fetch_add(self.step, Relaxed) + self.step
    }

    /// The context of a communicator that is made from this one, with a member's proposal as id.
    pub fn derive(&self, id: u64) -> Context {
        Context { id, ..self.clone() }
    }

    #[inline]
    pub fn point_to_point(&self) -> u64 {
        self.id
    }

    pub fn collective(&self) -> u64 {
        self.id | COLLECTIVE
    }

    pub fn agreement(&self) -> u64 {
        self.id | AGREEMENT
    }

    /// All its transport contexts but that of agreements.
    pub fn revocable(&self) -> [u64; 7] {
        [0, COLLECTIVE, GROUPS, STRIDES, LEADERS, PARTITIONED[0], PARTITIONED[1]]
            .map(|it| self.id | it)
    }
}

/// An id that no communicator of any job has had. The hasher's key comes from the kernel.
pub(crate) fn unique_id() -> u64 {
    UNIQUE | RandomState::new().hash_one(()) & (UNIQUE - 2 * INTER)
}

/// For a point-to-point context, those of its partitioned messages: for handshakes, and for data.
pub(crate) fn partitioned(context: u64) -> [u64; 2] {
    PARTITIONED.map(|purpose| context | purpose)
}

/// Describes a transport context for the hang report.
pub(crate) fn describe(context: u64) -> String {
    let communicator = match context >> USE_BITS {
        0 => "the world".into(),
        _ if context & ALONE != 0 => "a communicator of one rank".into(),
        id if context & (UNIQUE | INTER) == UNIQUE | INTER => format!("inter-communicator {id}"),
        id => format!("communicator {id}"),
    };
    match context % (1 << USE_BITS) {
        0 => communicator,
        COLLECTIVE => format!("a collective of {communicator}"),
        AGREEMENT => format!("an agreement of {communicator}"),
        GROUPS | STRIDES | LEADERS => format!("the making of a communicator from {communicator}"),
        purpose if PARTITIONED.contains(&purpose) => {
            format!("a partitioned message of {communicator}")
        }
        _ => format!("context {context}"),
    }
}
