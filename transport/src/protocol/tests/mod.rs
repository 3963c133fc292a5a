//! The protocol on the model link. All ranks run in one thread, with no clock, so that a hang is a failure.

mod closing;
mod congestion;
mod costs;
mod one_sided;
mod rails;
mod regions;
mod scale;
mod traffic;
mod wake_ups;

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, RawBuffer};

use super::{Engine, Request};
use crate::base::{Envelope, Mode, Pattern, Settings};
use crate::link::Thresholds;
use crate::link::model::Fabric;
use crate::link::rig::{self, buffer_ref};
use crate::link::ring::SLOT;
use crate::verbs::Limits;

const BLANK: u8 = 0xEE;
const MOST_STEPS: usize = 3_000_000;

/// The sizes of a job on the model.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    limits: Limits,
    /// The network of each of a rank's ports.
    networks: &'static [u8],
    is_always_relaxed: bool,
    slots: usize,
    origin: u64,
    thresholds: Thresholds,
    /// Of rank 0. The others have no limit.
    locked_memory: usize,
    unexpected_limit: usize,
}

impl Sizes {
    const USUAL: Self = Self {
        limits: Limits { max_inline: 64, max_message: 1 << 30, ..Limits::MOST },
        networks: &[0],
        is_always_relaxed: false,
        slots: 4096,
        origin: 0,
        thresholds: Thresholds {
            eager: 8 << 10,
            fragments: [8 << 10; 2],
            zero_copy: 8 << 10,
            piece: 1 << 10,
        },
        locked_memory: usize::MAX,
        unexpected_limit: 1 << 20,
    };

    /// So small that every limit is met all the time.
    fn tight(rng: &mut Rng) -> Self {
        let slots = 16 << rng.usize(..3);
        let near_end = |end: u64, rng: &mut Rng| end - rng.u64(..200);
        Self {
            limits: Limits {
                depth: 8 << rng.usize(..3),
                max_sge: [1, 3, 32][rng.usize(..3)],
                max_inline: [0, 64][rng.usize(..2)],
                max_read_sge: [1, 2][rng.usize(..2)],
                max_reads: 1 + rng.usize(..4),
                max_message: slots * 64 + 512,
            },
            networks: [&[0][..], &[0, 1]][rng.usize(..2)],
            is_always_relaxed: rng.u8(..4) == 0,
            slots,
            origin: [0, near_end(u32::MAX.into(), rng), near_end(u64::MAX, rng)][rng.usize(..3)],
            thresholds: Thresholds {
                eager: rng.usize(..1000),
                fragments: [64, 64 << rng.usize(..3)],
                zero_copy: 300,
                piece: 16,
            },
            locked_memory: [usize::MAX, 128 << 10, 32 << 10][rng.usize(..3)],
            unexpected_limit: [0, 2000, 1 << 20][rng.usize(..3)],
        }
    }
}

struct Job {
    ranks: Vec<Engine>,
    nic: Fabric,
    rng: Rng,
}

impl Job {
    fn new(seed: u64, size: usize, sizes: Sizes) -> Self {
        let nic = Fabric::new(seed, sizes.limits, sizes.is_always_relaxed);
        let (unexpected_limit, ring_size) = (sizes.unexpected_limit, Some(sizes.slots * SLOT));
        let settings = Settings { unexpected_limit, ring_size, ..Settings::default() };
        let engine = |rank| {
            let rails = nic.rails(sizes.networks);
            let limit = if rank == 0 { sizes.locked_memory } else { usize::MAX };
            let locked_memory = limit.saturating_mul(rails.len());
            let links = rig::rdma_links(settings.clone(), rails, locked_memory, size - 1);
            Engine::for_tests(rank, size, links)
        };
        let mut ranks: Vec<_> = (0..size).map(engine).collect();
        for (low, high) in (0..size).flat_map(|high| (0..high).map(move |low| (low, high))) {
            let links = [low, high].map(|rank| &*ranks[rank].core.links);
            let (ends, _) = rig::connections(links, sizes.origin);
            for (mut end, (rank, peer)) in ends.into_iter().zip([(low, high), (high, low)]) {
                end.thresholds = sizes.thresholds.adjusted(&settings, end.rings.theirs());
                ranks[rank].on_opened(peer, end, None);
            }
        }
        Self { ranks, nic, rng: Rng::with_seed(!seed) }
    }

    /// The fabric moves, and so does one rank.
    fn step(&mut self) {
        self.nic.tick();
        let rank = self.rng.usize(..self.ranks.len());
        self.ranks[rank].poll(1);
    }

    fn run_until(&mut self, mut done: impl FnMut(&mut [Engine]) -> bool) {
        for _ in 0..MOST_STEPS {
            if done(&mut self.ranks) {
                return;
            }
            self.step();
        }
        panic!("the job hangs");
    }

    fn wait(&mut self, rank: usize, request: Request) -> crate::base::Result<crate::base::Status> {
        self.run_until(|ranks| ranks[rank].test(&request));
        self.ranks[rank].requests_mut().take(request)
    }

    /// Sends a message between ranks 0 and 1, and checks it.
    fn transfer(&mut self, from: usize, source: &Buffer, target: &Buffer) {
        let send = self.send(from, 1 - from, 0, source, Mode::Standard).unwrap();
        let receive = self.receive(1 - from, Some(from), Some(0), target).unwrap();
        self.wait(1 - from, receive).unwrap();
        assert!(target.holds(source));
        self.wait(from, send).unwrap();
    }

    /// Gives the buffer a cached registration while the result lives.
    fn pin(&self, rank: usize, buffer: &Buffer) -> crate::memory::PinGuard {
        self.ranks[rank].core.links.pinned.insert(buffer.raw.span(0..buffer.len()), None)
    }

    /// The buffer must outlive the request, or the job.
    fn send(
        &mut self,
        from: usize,
        to: usize,
        tag: i32,
        buffer: &Buffer,
        mode: Mode,
    ) -> crate::base::Result<Request> {
        self.ranks[from].send(buffer_ref(&buffer.raw), Envelope::untyped(0, to, tag), mode)
    }

    fn receive(
        &mut self,
        rank: usize,
        from: Option<usize>,
        tag: Option<i32>,
        buffer: &Buffer,
    ) -> crate::base::Result<Request> {
        self.ranks[rank].receive(buffer_ref(&buffer.raw), Pattern { context: 0, rank: from, tag })
    }
}

/// Rows of bytes with gaps between them.
struct Buffer {
    memory: Vec<u8>,
    raw: RawBuffer,
    row: usize,
    stride: usize,
}

impl Buffer {
    fn rows(rows: usize, row: usize, gap: usize) -> Self {
        let mut memory = vec![BLANK; rows * (row + gap) + 8];
        let layout =
            Datatype::vector(rows, row, (row + gap) as isize, &Datatype::of(Element::Byte))
                .unwrap();
        let raw = RawBuffer::new(memory.as_mut_ptr(), 1, &layout).unwrap();
        Self { memory, raw, row, stride: row + gap }
    }

    fn plain(len: usize) -> Self {
        Self::rows(1, len, 0)
    }

    fn len(&self) -> usize {
        self.raw.len()
    }

    fn index(&self, at: usize) -> usize {
        at / self.row * self.stride + at % self.row
    }

    fn filled(mut self, rng: &mut Rng) -> Self {
        for at in 0..self.len() {
            let index = self.index(at);
            self.memory[index] = rng.u8(..);
        }
        self
    }

    /// It has as much of `sent` as fits, and is otherwise untouched.
    fn holds(&self, sent: &Self) -> bool {
        let mut expected = vec![BLANK; self.memory.len()];
        for at in 0..self.len().min(sent.len()) {
            expected[self.index(at)] = sent.memory[sent.index(at)];
        }
        self.memory == expected
    }
}
