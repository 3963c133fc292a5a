//! Random views, ranks and hints, against a file that is a `Vec`.

use std::os::unix::fs::FileExt;

use fastrand::Rng;

use super::*;

const BLANK: u8 = 0;

/// A datatype, and the offset of each of its bytes.
struct Layout {
    datatype: Datatype,
    offsets: Vec<usize>,
}

impl Layout {
    /// Its offsets rise.
    fn random(random: &mut Rng, depth: usize) -> Layout {
        if depth == 0 {
            let len = if random.bool() { random.usize(1..4) } else { random.usize(1..40) };
            let datatype = Datatype::contiguous(len, &BYTE).unwrap();
            return Layout { datatype, offsets: (0..len).collect() };
        }
        let part = |random: &mut Rng| {
            let depth = random.usize(..depth);
            Layout::random(random, depth)
        };
        let (kind, first) = (random.usize(..3), part(random));
        let count = random.usize(1..if first.offsets.len() < 4 { 80 } else { 7 });
        let others = Vec::from_iter((1..count.min(5)).map(|_| part(random)));
        let parts = match kind {
            0 | 1 => vec![&first; count],
            _ => Vec::from_iter([&first].into_iter().chain(&others)),
        };
        let (mut starts, mut offsets, mut next) = (Vec::new(), Vec::new(), 0);
        let mut gap = random.usize(..9);
        for part in &parts {
            starts.push(next as isize);
            offsets.extend(part.offsets.iter().map(|offset| next + offset));
            gap = if kind == 0 { gap } else { random.usize(..3) * random.usize(..20) };
            next += part.end() + gap;
        }
        let types = Vec::from_iter(parts.iter().map(|part| part.datatype.clone()));
        let datatype = match kind {
            0 => Datatype::hvector(count, 1, (first.end() + gap) as isize, &types[0]),
            1 => Datatype::hindexed_block(1, &starts, &types[0]),
            _ => Datatype::structure(&vec![1; types.len()], &starts, &types),
        };
        Layout { datatype: datatype.unwrap(), offsets }
    }

    fn end(&self) -> usize {
        self.offsets.last().unwrap() + 1
    }

    fn with_extent(self, extent: usize) -> Layout {
        Layout { datatype: Datatype::resized(0, extent as isize, &self.datatype).unwrap(), ..self }
    }

    /// Where a byte of a stream of copies lies.
    fn offset(&self, byte: usize) -> usize {
        let size = self.offsets.len();
        byte / size * self.datatype.extent() as usize + self.offsets[byte % size]
    }
}

/// One rank's part in a step.
struct Part {
    displacement: usize,
    view: Layout,
    position: usize,
    memory: Layout,
    count: usize,
    started: bool,
}

impl Part {
    fn random(random: &mut Rng, writes: bool) -> Part {
        let view = Layout::random(random, 3);
        // Now and then the copies reach into one another, so the stream's offsets do not rise.
        let extent = match random.usize(..8) {
            0 if !writes => view.end().div_ceil(2),
            0..4 => view.end(),
            _ => view.end() + random.usize(..300),
        };
        let depth = random.usize(..3);
        let memory = Layout::random(random, depth);
        let memory_extent = memory.end() + random.usize(..2);
        Part {
            displacement: random.usize(..200),
            position: random.usize(..2 * view.offsets.len()),
            view: view.with_extent(extent),
            count: random.usize(..5).min(1) * random.usize(1..2 + 200 / memory.offsets.len()),
            memory: memory.with_extent(memory_extent),
            started: random.bool(),
        }
    }

    /// The offset in memory and in the file of each byte of the access.
    fn bytes(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count * self.memory.offsets.len()).map(|byte| {
            (self.memory.offset(byte), self.displacement + self.view.offset(self.position + byte))
        })
    }

    fn perform(&self, file: &File, direction: Direction, collective: bool, at: &mut [u8]) -> usize {
        let access = Access { direction, position: Position::At(self.position as u64), collective };
        let data =
            data(RawBuffer::new(at.as_mut_ptr(), self.count, &self.memory.datatype).unwrap());
        if !self.started {
            // SAFETY: the memory holds the items, and is borrowed until the access has ended.
            return unsafe { file.run(access, data) }.unwrap();
        }
        // SAFETY: as above.
        let (request, outcome) = unsafe { file.start(access, data) }.unwrap();
        file.communicator().endpoint().wait(request).unwrap();
        outcome.get().unwrap()
    }
}

/// Every rank draws all ranks' parts, and so keeps the same model. Ranks that write the same byte in
/// a step write the same value, and no other step does.
fn follow_the_model(world: &Communicator, path: &Path, seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let base = if random.bool() { 0 } else { (4 << 30) - 1000 };
    let buffer_bytes = [61, 256, 1000, 1 << 20][random.usize(..4)];
    let file = create(world, path, tuned(random.usize(1..=world.size()), buffer_bytes));
    file.set_size(base as u64).unwrap();
    let (plain, mut model) = (std::fs::File::open(path).unwrap(), Vec::new());
    for step in 0..8 {
        let (writes, collective) = (step == 0 || random.bool(), random.usize(..4) > 0);
        let parts = Vec::from_iter((0..world.size()).map(|_| Part::random(random, writes)));
        let value = |offset: usize| (step << 5 | (1 + offset % 31)) as u8;
        let own = &parts[world.rank()];
        file.set_atomic(random.usize(..8) == 0).unwrap();
        let (displacement, filetype) =
            ((base + own.displacement) as u64, own.view.datatype.clone());
        file.set_view(Ok(View { displacement, unit: 1, filetype })).unwrap();

        let mut memory = vec![BLANK; own.count * own.memory.datatype.extent() as usize];
        let mut expected = memory.clone();
        let within = own.bytes().take_while(|&(_, offset)| writes || offset < model.len());
        let within = Vec::from_iter(within);
        for &(at, offset) in &within {
            expected[at] = if writes { value(offset) } else { model[offset] };
        }
        if writes {
            memory.clone_from(&expected);
            for (_, offset) in parts.iter().flat_map(Part::bytes) {
                model.resize(model.len().max(offset + 1), 0);
                model[offset] = value(offset);
            }
        }
        let moved = own.perform(&file, if writes { Write } else { Read }, collective, &mut memory);
        assert_eq!((moved, &memory), (within.len(), &expected), "seed {seed}, step {step}");

        world.barrier().unwrap();
        let mut actual = vec![0; file.size().unwrap() as usize - base];
        plain.read_exact_at(&mut actual, base as u64).unwrap();
        assert_eq!(actual, model, "seed {seed}, step {step}");
    }
    file.close().unwrap();
}

fn seeds(ranks: usize, settings: &[(&str, &str)]) {
    let count = std::env::var("SEEDS").map_or(8, |count| count.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    job_with(ranks, settings, |world| {
        for seed in (0..count).map(|index| index * 8 + ranks as u64) {
            follow_the_model(world, &folder.path().join(seed.to_string()), seed);
        }
    });
}

#[test]
fn on_one_machine() {
    [1, 2, 3, 5].into_iter().for_each(|ranks| seeds(ranks, &[]));
}

#[test]
fn on_two_machines() {
    seeds(4, &[("LINK", "tcp+shm"), ("RANKS_PER_MACHINE", "2")]);
}
