//! The protocol on the model link. All ranks run in one thread, with no clock, so that a hang is a failure.

mod closing;
mod costs;
mod one_sided;
mod scale;
mod traffic;

use std::sync::Arc;

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, RawBuffer};

use super::{Engine, Request};
use crate::base::{Envelope, Mode, Pattern, Settings};
use crate::link::Thresholds;
use crate::link::model::Nic;
use crate::link::rig::{self, buffer_ref};
use crate::link::ring::Shape;
use crate::memory::RegistrationCache;
use crate::verbs::Limits;

const BLANK: u8 = 0xEE;
const MOST_STEPS: usize = 3_000_000;

/// The sizes of a job on the model.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    limits: Limits,
    slots: usize,
    origin: u64,
    thresholds: Thresholds,
    locked_memory: usize,
    unexpected_limit: usize,
}

impl Sizes {
    const USUAL: Self = Self {
        limits: Limits { depth: 256, max_sge: 32, max_inline: 64, max_message: 1 << 30 },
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
                max_message: slots * 64 + 512,
            },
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
    nic: Nic,
    rng: Rng,
}

impl Job {
    fn new(seed: u64, size: usize, sizes: Sizes) -> Self {
        let (nic, mut rng) = (Nic::new(seed, sizes.limits), Rng::with_seed(!seed));
        let settings = Settings { unexpected_limit: sizes.unexpected_limit, ..Settings::default() };
        let links = |_| rig::links(settings.clone(), false, size - 1);
        let links: Vec<_> = (0..size).map(links).collect();
        let caches: Vec<Arc<RegistrationCache>> =
            links.iter().map(|links| nic.registration_cache(links, sizes.locked_memory)).collect();
        let mut ranks: Vec<_> =
            (0..size).map(|rank| Engine::for_tests(rank, size, links[rank].clone())).collect();
        for (low, high) in (0..size).flat_map(|high| (0..high).map(move |low| (low, high))) {
            let shapes = [(); 2].map(|()| Shape {
                slots: sizes.slots,
                key: rng.u64(..),
                origin: sizes.origin,
            });
            let [to_high, to_low] =
                nic.connect([&caches[low], &caches[high]], shapes, sizes.thresholds);
            ranks[low].on_opened(high, to_high, None);
            ranks[high].on_opened(low, to_low, None);
        }
        Self { ranks, nic, rng }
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
