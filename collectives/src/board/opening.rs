//! When a communicator gets a board, and who keeps its memory.

use super::{Board, Fold, Turns, fold::GRAIN, turns::POST_BYTES};
use crate::{Result, execute::Bytes, history::History};
use ringbell_transport::{Endpoint, SharedMemory};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A board costs about as much to open as it saves in this many calls.
const CALLS_BEFORE_OPENING: u32 = 8;
/// The boards that one process hosts. Further communicators use messages.
const MAX_BOARDS: usize = 64;
/// A post must hold a grain for each peer.
const MAX_RANKS: usize = POST_BYTES / GRAIN + 1;
/// Holds a word that peers try to reach, and keeps what follows aligned.
const PREFIX: usize = 128;

static HOSTED: AtomicUsize = AtomicUsize::new(0);

/// One rank's use of a board's memory.
pub(super) struct Region {
    start: *mut u8,
    memory: SharedMemory,
}

// SAFETY: `start` only points into `memory`.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    fn new(memory: SharedMemory) -> Region {
        Region { start: memory.as_ptr(), memory }
    }

    fn host(endpoint: &Endpoint, size: usize) -> Option<Region> {
        if HOSTED.load(Relaxed) >= MAX_BOARDS {
            return None;
        }
        let memory = endpoint.allocate_shared(PREFIX + Turns::region_bytes(size), size - 1).ok()?;
        HOSTED.fetch_add(1, Relaxed);
        Some(Region::new(memory))
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.wrapping_add(PREFIX)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.memory.handle().is_some() {
            HOSTED.fetch_sub(1, Relaxed);
        }
    }
}

/// Tells every peer two words, and returns what each rank said.
pub(crate) type Tell<'a> = &'a mut dyn FnMut([u64; 2]) -> Result<Vec<[u64; 2]>>;

/// A communicator's board. It is in the same state on all ranks, until one fails.
pub(crate) enum Access {
    Wanted,
    Open(Box<Board>),
    Closed,
}

impl Access {
    /// Whether to open the board now, in a call that could use it.
    #[inline]
    pub fn is_due(&self, sequence: u32, insists: bool) -> bool {
        matches!(self, Access::Wanted) && (insists || sequence > CALLS_BEFORE_OPENING)
    }

    /// Collective. Where a rank cannot map the board, all go on with messages.
    pub fn open(endpoint: &Endpoint, history: &Arc<History>, tell: Tell) -> Result<Access> {
        let (job_ranks, rank) = (Vec::from_iter(history.group.job_ranks()), history.rank);
        let size = job_ranks.len();
        if size > MAX_RANKS {
            return Ok(Access::Closed);
        }
        let hosted = (rank == 0).then(|| Region::host(endpoint, size)).flatten();
        let handle = hosted.as_ref().and_then(|region| region.memory.handle());
        let handle = tell(handle.unwrap_or_default())?[0];
        let region = hosted.or_else(|| {
            let memory = (handle != [0; 2]).then(|| endpoint.lock().map(job_ranks[0], handle))?;
            memory.ok().map(Region::new)
        });

        let start = region.as_ref().map_or(0, |region| region.start.expose_provenance());
        let starts = tell([start as u64, endpoint.oversubscribed().into()])?;
        let Some(region) = region.filter(|_| starts.iter().all(|&[start, _]| start != 0)) else {
            return Ok(Access::Closed);
        };
        let reaches = |peer: usize| {
            // The second word of the prefix is there to be read and written to no effect.
            let (address, mut word) = (starts[peer][0] as usize + size_of::<u64>(), [0u8; 8]);
            let mut worker = endpoint.lock();
            // SAFETY: the peer has mapped the word, and `word` is as long.
            unsafe {
                worker.read_peer(job_ranks[peer], address, word.as_mut_ptr(), word.len())
                    && worker.write_peer(job_ranks[peer], address, word.as_ptr(), word.len())
            }
        };
        let reaches_all = (0..size).filter(|&peer| peer != rank).all(reaches);
        let direct = tell([reaches_all.into(), 0])?.iter().all(|&[reaches, _]| reaches == 1);
        let oversubscribed = starts.iter().any(|&[_, oversubscribed]| oversubscribed == 1);
        Ok(Access::Open(Box::new(Board {
            turns: Turns::new(region, history.clone(), oversubscribed),
            fold: Fold::new(size, rank),
            spare: Bytes::default(),
            direct,
        })))
    }
}
