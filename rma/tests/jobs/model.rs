//! Random accesses in every kind of epoch, against a model that moves one element at a time.

use super::*;
use fastrand::Rng;

/// The bytes of each target that one origin uses in a round.
const SLICE: usize = 96 << 10;

const ELEMENTS: [Element; 8] = [
    Element::U8,
    Element::I32,
    Element::U64,
    Element::F64,
    Element::I128,
    Element::ComplexF32,
    Element::I16I32,
    Element::F64I32,
];

/// Blocks of elements, which may run backwards from `origin`.
struct Layout {
    datatype: Datatype,
    origin: usize,
    /// Where each packed byte lies.
    places: Vec<usize>,
}

impl Layout {
    fn new(rng: &mut Rng, element: Element, count: usize) -> Layout {
        let block = [1, 4, count][rng.usize(..3)];
        let block = if count.is_multiple_of(block) { block } else { count };
        let (blocks, extent) = (count / block, element.extent());
        let step = block + rng.usize(..=block.min(3));
        let backwards = rng.u8(..4) == 0;
        let stride = if backwards { -(step as isize) } else { step as isize };
        let origin = [0, 16, rng.usize(..16)][rng.usize(..3)]
            + if backwards { (blocks - 1) * step * extent } else { 0 };
        let within: Vec<usize> = match element.fields() {
            Some(fields) => fields.iter().flat_map(|&(of, at)| at..at + of.size()).collect(),
            None => (0..extent).collect(),
        };
        let mut places = Vec::new();
        for index in 0..count {
            let elements = (index / block) as isize * stride + (index % block) as isize;
            let start = origin.strict_add_signed(elements * extent as isize);
            places.extend(within.iter().map(|byte| start + byte));
        }
        let datatype = Datatype::vector(blocks, block, stride, &Datatype::of(element)).unwrap();
        Layout { datatype, origin, places }
    }

    fn memory(&self, rng: &mut Rng) -> Vec<u8> {
        let mut memory = vec![0; self.places.iter().max().unwrap() + 9];
        rng.fill(&mut memory);
        memory
    }

    fn data(&self, memory: &mut [u8]) -> Data<'_> {
        Data {
            base: memory.as_mut_ptr().wrapping_add(self.origin),
            count: 1,
            datatype: &self.datatype,
        }
    }

    fn pack(&self, memory: &[u8]) -> Vec<u8> {
        self.places.iter().map(|&place| memory[place]).collect()
    }

    fn unpack(&self, packed: &[u8], memory: &mut [u8]) {
        self.places.iter().zip(packed).for_each(|(&place, &byte)| memory[place] = byte);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Put,
    Get,
    Update(Update, bool),
}

struct Step {
    verb: Verb,
    /// Of the origin, the result and the target.
    layouts: [Layout; 3],
    given: Vec<u8>,
    fetched: Vec<u8>,
    expected: Vec<u8>,
}

impl Step {
    /// Invents one, and does it to the model's slice.
    fn new(rng: &mut Rng, verb: Verb, element: Element, slice: &mut [u8]) -> Step {
        let most = [2, 64, SLICE / 3 / element.extent()][rng.usize(..3)];
        let count = rng.usize(1..=most).next_multiple_of([1, 4][rng.usize(..2)]);
        let layouts = [(); 3].map(|()| Layout::new(rng, element, count));
        let (given, fetched) = (layouts[0].memory(rng), layouts[1].memory(rng));
        let (old, mut new) = (layouts[2].pack(slice), layouts[0].pack(&given));
        let mut expected = fetched.clone();
        if matches!(verb, Verb::Get | Verb::Update(_, true)) {
            layouts[1].unpack(&old, &mut expected);
        }
        match verb {
            Verb::Get | Verb::Update(Update::Keep, _) => new = old,
            Verb::Put | Verb::Update(Update::Replace, _) => {}
            Verb::Update(Update::Reduce(op), _) => {
                let (kernel, size) = (op.kernel(element).unwrap(), element.size());
                for (new, old) in new.chunks_mut(size).zip(old.chunks(size)) {
                    reduce_element(kernel, old, new);
                }
            }
        }
        layouts[2].unpack(&new, slice);
        Step { verb, layouts, given, fetched, expected }
    }

    /// What one origin may do to one slice in an epoch: a put, a get, or updates in their order.
    fn series(rng: &mut Rng, slice: &mut [u8]) -> Vec<Step> {
        let element = ELEMENTS[rng.usize(..ELEMENTS.len())];
        let defined = Op::ALL.iter().filter(|&&op| op != Op::Average && op.kernel(element).is_ok());
        let mut updates: Vec<_> = defined.map(|&op| Update::Reduce(op)).collect();
        updates.extend([Update::Replace, Update::Keep]);
        let verbs = match rng.u8(..4) {
            0 => vec![Verb::Put],
            1 => vec![Verb::Get],
            _ => (0..3).map(|_| Verb::Update(*rng.choice(&updates).unwrap(), rng.bool())).collect(),
        };
        verbs.into_iter().map(|verb| Step::new(rng, verb, element, slice)).collect()
    }

    fn issue(&mut self, window: &Zeroed, rank: usize, offset: usize) -> Result<()> {
        let [origin, result, theirs] = &self.layouts;
        let (origin, result) = (origin.data(&mut self.given), result.data(&mut self.fetched));
        let displacement = window.at(rank, offset + theirs.origin);
        let target = Target { rank, displacement, count: 1, datatype: &theirs.datatype };
        match self.verb {
            Verb::Put => put(window, origin, target),
            Verb::Get => get(window, result, target),
            Verb::Update(update, fetches) => {
                accumulate(window, Some(origin), fetches.then_some(result), target, update)
            }
        }
    }
}

/// Every rank draws the same numbers, and so knows what all do.
pub fn agrees(world: &Communicator, kind: Kind, seed: u64, rounds: usize) -> Result<()> {
    let (me, size, rng) = (world.rank(), world.size(), &mut Rng::with_seed(seed));
    let bytes = |rank: usize| size * SLICE + 8 * rank;
    let window = Zeroed::new(world, kind, bytes(me));
    let mut model: Vec<_> = (0..size).map(|rank| vec![0u8; bytes(rank)]).collect();
    for round in 0..rounds {
        let slice = |origin: usize| (origin + round) % size * SLICE;
        let mut steps = Vec::new();
        for (target, origin) in (0..size * size).map(|pair| (pair / size, pair % size)) {
            let series = Step::series(rng, &mut model[target][slice(origin)..][..SLICE]);
            steps.extend(series.into_iter().filter(|_| origin == me).map(|step| (target, step)));
        }
        let mut issue = || {
            steps.iter_mut().try_for_each(|(target, step)| step.issue(&window, *target, slice(me)))
        };
        match round % 4 {
            0 => window.fence(false).and_then(|()| issue()).and_then(|()| window.fence(true))?,
            1 => {
                window.post(world.group())?;
                window.start(world.group()).and_then(|()| issue())?;
                window.complete()?;
                while !window.test()? {}
            }
            2 => {
                (0..size).try_for_each(|rank| window.lock(rank, Some(LockKind::Shared)))?;
                issue()?;
                (0..size).try_for_each(|rank| window.unlock(rank))?;
                world.barrier()?;
            }
            _ => {
                window.lock_all(true).and_then(|()| issue()).and_then(|()| window.flush_all())?;
                world.barrier()?;
            }
        }
        let context = format!("{kind:?}, seed {seed}, round {round}");
        assert!(steps.iter().all(|(_, step)| step.fetched == step.expected), "{context}");
        window.sync().unwrap();
        let part = snapshot(window.base, bytes(me));
        assert!(part == model[me], "{context}");
        if round % 4 == 3 {
            window.unlock_all()?;
        }
        world.barrier()?;
    }
    window.close()
}

#[test]
fn random_accesses_agree_with_the_model() {
    for (size, seed) in [(1, 0), (3, 10)] {
        on_every_path(size, |world, kind| agrees(world, kind, seed + kind as u64, 12).unwrap());
    }
}

#[test]
fn they_do_so_through_tiny_rings_to_a_congested_target() {
    let cramped = [("RING_SIZE", "16k"), ("UNEXPECTED_LIMIT", "0")];
    job_with(3, &cramped, |world| agrees(world, Kind::Dynamic, 3, 8).unwrap());
}

#[test]
fn shared_parts_follow_one_another_and_keep_their_units() {
    job(4, |world| {
        let (me, bytes) = (world.rank(), |rank: usize| [24, 0, 10, 64][rank]);
        let storage = Storage::Shared { bytes: bytes(me), contiguous: true };
        let window = new_window(world, storage, me + 1).unwrap();
        let parts: Vec<_> = (0..4).map(|rank| window.part(rank).unwrap()).collect();
        let start = parts[0].base.unwrap();
        for (rank, part) in parts.iter().enumerate() {
            let base = Some(start.wrapping_add((0..rank).map(bytes).sum()));
            assert_eq!((part.base, part.bytes, part.unit), (base, bytes(rank), rank + 1));
        }
        window.fence(false).unwrap();
        let target = Target { rank: 3, displacement: 2 * me, count: 1, datatype: &U64 };
        let mut word = [me as u64 + 1];
        put(&window, data(&mut word), target).unwrap();
        window.fence(true).unwrap();
        let words = snapshot(parts[3].base.unwrap(), 40);
        assert_eq!(words, [1, 2, 3, 4, 0].map(u64::to_ne_bytes).concat());
        window.close().unwrap();
    });
}
