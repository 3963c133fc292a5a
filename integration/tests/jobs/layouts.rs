//! Random nested layouts between ranks, against their naive type maps, and what long rows cost.

#[path = "../../../typecache/tests/layouts/model.rs"]
#[allow(dead_code, reason = "the tests of the layouts alone use the rest")]
mod model;

use std::iter;

use fastrand::Rng;
use ringbell::{Communicator, Datatype, Element, Order, Plain, Result, View};
use ringbell_integration::{Link, argument, on_every_link};

use model::Layout;

on_every_link!(
    random_layouts_are_packed,
    random_layouts_are_gathered,
    long_rows_are_not_packed,
    layouts_still_held_are_reported_on_request,
);

/// One side of a message.
struct Side {
    datatype: Datatype,
    count: usize,
    origin: usize,
    memory: Vec<u8>,
    /// Where each byte of the stream lies in the memory.
    places: Vec<usize>,
}

impl Side {
    /// Copies of a random layout that hold at least `bytes`, and do not overlap if `apart`.
    fn random(rng: &mut Rng, bytes: usize, apart: bool) -> Side {
        loop {
            let (depth, budget) = (rng.usize(1..5), [6, 40, 300][rng.usize(..3)]);
            let Layout { datatype, map } = Layout::random(rng, Element::ALL, depth, budget);
            let count = bytes.div_ceil(datatype.size().max(1));
            let width = count * datatype.extent().unsigned_abs() + map.reach().len();
            if datatype.size() == 0 || width > 8 * bytes + 4096 {
                continue;
            }
            if apart && datatype.overlaps_itself(count) {
                continue;
            }
            let map = map.times(count);
            let origin = 64 + map.reach().start.min(0).unsigned_abs();
            let mut memory = vec![0; origin + map.reach().end.max(0) as usize + 64];
            rng.fill(&mut memory);
            let places = map.bytes().into_iter().map(|at| origin.strict_add_signed(at)).collect();
            return Side { datatype, count, origin, memory, places };
        }
    }

    fn view<Storage>(&self, storage: Storage) -> View<Storage> {
        View::new(storage, &self.datatype).at(self.origin).repeat(self.count)
    }
}

/// Both ranks draw both layouts from the seed. They take turns to send.
fn transfer(world: &Communicator, seed: u64, longest: usize) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let bytes = [rng.usize(1..100), rng.usize(100..20_000), rng.usize(longest / 2..longest)];
    let bytes = bytes[rng.usize(..3)];
    let from = Side::random(rng, bytes, false);
    let to = Side::random(rng, from.places.len(), true);
    let (peer, sends) = (1 - world.rank(), world.rank() as u64 == seed % 2);

    // Memory from the library's allocator takes another path than any other.
    let own = if sends { &from.memory } else { &to.memory };
    let (mut allocated, mut plain) = (world.allocate::<u8>(own.len())?, own.clone());
    allocated.copy_from_slice(own);
    let allocates = [rng.bool(), rng.bool()][world.rank()];
    let memory: &mut [u8] = if allocates { &mut allocated } else { &mut plain };
    if sends {
        let view = from.view(&*memory);
        return world.scope(|scope| {
            scope.send(&view, peer, 0)?;
            // Inside a machine, only a sender that computes has its buffer read.
            std::thread::sleep(std::time::Duration::from_millis(20 * (seed / 2 % 2)));
            Ok(())
        });
    }
    if rng.bool() {
        // Then the message has arrived unexpected.
        world.probe(peer, 0)?;
    }
    let status = world.recv(&mut to.view(&mut *memory), peer, 0)?;
    let mut expected = to.memory.clone();
    for (&source, &target) in iter::zip(&from.places, &to.places) {
        expected[target] = from.memory[source];
    }
    assert_eq!(status.bytes, from.places.len(), "seed {seed}");
    assert!(*memory == expected, "seed {seed}: {} into {}", from.datatype, to.datatype);
    Ok(())
}

/// The arguments are the first seed, and whether some bytes must go without packing.
fn transfers(link: Link) {
    let (world, first) = (ringbell::init().unwrap(), argument::<u64>(0));
    for seed in first..first + link.pick(48, 12) {
        transfer(&world, seed, 120_000).unwrap();
    }
    let counters = world.counters();
    assert!(!argument::<bool>(1) || counters.packed_bytes < counters.bytes_sent);
}

fn random_layouts_are_packed(link: Link) {
    link.job(2).arg(0).arg(false).run(transfers);
    // A small ring cuts messages at other bytes.
    let job = link.job(2).env("RINGBELL_RING_SIZE", "16k");
    job.arg(1000).arg(false).run(transfers);
}

fn random_layouts_are_gathered(link: Link) {
    for (first_seed, max_sge) in [(2000, "32"), (3000, "3")] {
        let job = link.job(2).env("RINGBELL_MAX_SGE", max_sge);
        let job = job.env("RINGBELL_GATHER_MIN", link.pick("1", "48"));
        job.arg(first_seed).arg(link == Link::Shm).run(transfers);
    }
}

fn long_rows_are_not_packed(link: Link) {
    const ROWS: usize = 64;
    const ROW: usize = 16 << 10;
    let job = link.job(2);
    job.run(|link| {
        let world = ringbell::init().unwrap();
        let mut matrix = vec![0u8; 2 * ROWS * ROW];
        Rng::with_seed(1).fill(&mut matrix);
        let rows = Datatype::vector(ROWS, ROW, 2 * ROW as isize, &u8::datatype()).unwrap();
        world.barrier().unwrap();
        let before = world.counters();
        if world.rank() == 0 {
            world.send(&View::new(&matrix, &rows), 1, 0).unwrap();
            let after = world.counters();
            // Shared memory finds its ring the faster.
            assert!(link == Link::Shm || after.packed_bytes == before.packed_bytes);
            let requests = after.data_work_requests - before.data_work_requests;
            assert!(!link.is_verbs() || (1..=4).contains(&requests), "{requests} work requests");
        } else {
            let mut received = vec![0u8; ROWS * ROW];
            world.recv(&mut received, 0, 0).unwrap();
            assert!(received.chunks(ROW).eq(matrix.chunks(ROW).step_by(2)));
        }
    });
}

fn layouts_still_held_are_reported_on_request(link: Link) {
    for (report, lines) in [("on", 1), ("off", 0)] {
        let outcome = link.job(1).env("RINGBELL_TYPE_REPORT", report).run(|_| {
            let held = Datatype::vector(77, 1, 2, &f64::datatype()).unwrap();
            drop(Datatype::vector(88, 1, 2, &f64::datatype()));
            ringbell::init().unwrap().finish().unwrap();
            drop(held);
        });
        let named = outcome.stderr.lines().filter(|line| line.contains("still holds"));
        assert_eq!(
            named.map(|line| line.contains("77")).collect::<Vec<_>>(),
            vec![true; lines],
            "{outcome}"
        );
    }
}
