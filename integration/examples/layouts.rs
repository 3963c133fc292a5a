//! Times nine layouts against packing by hand, as a ping-pong between two ranks.
//!
//! ```sh
//! cargo build --release -p ringbell-cli -p ringbell-integration --bins --example layouts
//! target/release/ringbell run -n 2 target/release/examples/layouts
//! ```
//!
//! The loops by hand have the advantage of sizes that the compiler knows. The two ways take turns,
//! since the speed of a machine drifts. It fails if a layout is the slower.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ringbell::{Communicator, Datatype, Order, Plain, Result, View};

const BATCH: Duration = Duration::from_millis(4);
const BATCHES: usize = 31;
const EDGE: usize = 96;

/// A layout over an array, and the loops that a careful user would write in its place.
struct Case<'a, T> {
    name: &'a str,
    array: Vec<T>,
    datatype: Datatype,
    count: usize,
    pack: &'a dyn Fn(&[T], &mut [u8]),
    unpack: &'a dyn Fn(&[u8], &mut [T]),
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Layout,
    Hand,
}

impl<T: Plain + Default + PartialEq> Case<'_, T> {
    /// Prints the case's line, and returns the layout's speed-up.
    fn run(self, world: &Communicator) -> Result<f64> {
        let mut packed = vec![0; self.count * self.datatype.size()];
        let mut returned = [Way::Layout, Way::Hand].map(|_| vec![T::default(); self.array.len()]);
        let mut batch = |way: Way, trips: u32| -> Result<Duration> {
            world.barrier()?;
            let start = Instant::now();
            for _ in 0..trips {
                self.round_trip(world, way, &mut returned[way as usize], &mut packed)?;
            }
            Ok(start.elapsed() / (2 * trips))
        };
        batch(Way::Hand, 4)?;
        batch(Way::Layout, 4)?;
        let mut trips = [BATCH.div_duration_f64(2 * batch(Way::Layout, 4)?).ceil() as u32];
        world.broadcast(&mut trips, 0)?;
        let mut times = [Vec::new(), Vec::new()];
        for way in [Way::Layout, Way::Hand].repeat(BATCHES) {
            batch(way, 1)?;
            times[way as usize].push(batch(way, trips[0])?);
        }
        assert!(returned[0] == returned[1], "the two ways differ in {}", self.name);
        let stream = |array| self.datatype.pack(array, self.count);
        assert!(stream(&returned[0])? == stream(&self.array)?, "wrong data in {}", self.name);

        let [layout, hand] = times.map(|mut times| {
            times.sort();
            times[BATCHES / 2].as_secs_f64() * 1e6
        });
        if world.rank() == 0 {
            println!("{:14}{layout:10.2}{hand:10.2}{:10.2}", self.name, hand / layout);
        }
        Ok(hand / layout)
    }

    /// Rank 1 returns what it got, so the data crosses between the cores both ways.
    fn round_trip(
        &self,
        world: &Communicator,
        way: Way,
        returned: &mut [T],
        packed: &mut [u8],
    ) -> Result<()> {
        let peer = 1 - world.rank();
        let send = |array: &[T], packed: &mut [u8]| match way {
            Way::Layout => {
                world.send(&View::new(array, &self.datatype).repeat(self.count), peer, 0)
            }
            Way::Hand => {
                (self.pack)(array, packed);
                world.send(&*packed, peer, 0)
            }
        };
        if world.rank() == 0 {
            send(&self.array, packed)?;
        }
        if way == Way::Layout {
            world.recv(
                &mut View::new(&mut *returned, &self.datatype).repeat(self.count),
                peer,
                0,
            )?;
        } else {
            world.recv(&mut *packed, peer, 0)?;
            (self.unpack)(packed, returned);
        }
        if world.rank() == 1 {
            send(returned, packed)?;
        }
        Ok(())
    }
}

/// One copy of a layout of doubles, which by hand is a run of `RUN` of them at each of `starts`.
fn runs<const RUN: usize>(
    world: &Communicator,
    name: &str,
    datatype: Datatype,
    starts: impl Iterator<Item = usize> + Clone,
) -> Result<f64> {
    let len = (datatype.true_lower_bound() + datatype.true_extent()) as usize / 8;
    let pack = |array: &[f64], packed: &mut [u8]| {
        let mut runs = bytemuck::cast_slice_mut(packed).as_chunks_mut::<RUN>().0.iter_mut();
        let mut next = || runs.next().expect("room for every run");
        starts.clone().for_each(|start| next().copy_from_slice(&array[start..start + RUN]));
    };
    let unpack = |packed: &[u8], array: &mut [f64]| {
        let mut runs = bytemuck::cast_slice(packed).as_chunks::<RUN>().0.iter();
        let mut next = || runs.next().expect("every run");
        starts.clone().for_each(|start| array[start..start + RUN].copy_from_slice(next()));
    };
    let array = (0..len).map(|index| index as f64).collect();
    Case { name, array, datatype, count: 1, pack: &pack, unpack: &unpack }.run(world)
}

fn vector<const COUNT: usize, const RUN: usize, const STRIDE: usize>(
    world: &Communicator,
    name: &str,
) -> Result<f64> {
    let datatype = Datatype::vector(COUNT, RUN, STRIDE as isize, &f64::datatype())?;
    runs::<RUN>(world, name, datatype, (0..COUNT).map(|block| block * STRIDE))
}

/// A box of a cube, two cells in from its corner.
fn face<const X: usize, const Y: usize, const Z: usize>(
    world: &Communicator,
    name: &str,
) -> Result<f64> {
    let datatype = Datatype::subarray(&[EDGE; 3], &[X, Y, Z], &[2; 3], Order::C, &f64::datatype())?;
    let starts = (2..2 + X).flat_map(|x| (2..2 + Y).map(move |y| (x * EDGE + y) * EDGE + 2));
    runs::<Z>(world, name, datatype, starts)
}

fn transpose(world: &Communicator) -> Result<f64> {
    const SIDE: usize = 256;
    let column = Datatype::vector(SIDE, 1, SIDE as isize, &f64::datatype())?;
    let columns = Datatype::contiguous(SIDE, &Datatype::resized(0, 8, &column)?)?;
    let starts = (0..SIDE).flat_map(|column| (0..SIDE).map(move |row| row * SIDE + column));
    runs::<1>(world, "transpose", columns, starts)
}

/// The coordinates of one atom in every eight.
fn atoms(world: &Communicator) -> Result<f64> {
    let chosen = |group: u32| 8 * group + (group.wrapping_mul(2_654_435_761) >> 13) % 8;
    let starts: Vec<isize> = (0..5000).map(|group| 3 * chosen(group) as isize).collect();
    let datatype = Datatype::indexed_block(3, &starts, &f64::datatype())?;
    runs::<3>(world, "atoms", datatype, starts.iter().map(|&start| start as usize))
}

#[derive(Clone, Copy, Default, PartialEq, Datatype)]
#[repr(C)]
struct Particle {
    position: [f64; 3],
    velocity: [f64; 3],
    id: i32,
    kind: u8,
}

/// Every field but the velocity.
fn particles(world: &Communicator) -> Result<f64> {
    const COUNT: usize = 4096;
    let fields = [f64::datatype(), i32::datatype(), u8::datatype()];
    let datatype = Datatype::structure(&[3, 1, 1], &[0, 48, 52], &fields)?;
    let pack = |particles: &[Particle], packed: &mut [u8]| {
        for (particle, record) in particles.iter().zip(packed.as_chunks_mut::<29>().0) {
            record[..24].copy_from_slice(bytemuck::bytes_of(&particle.position));
            record[24..28].copy_from_slice(&particle.id.to_ne_bytes());
            record[28] = particle.kind;
        }
    };
    let unpack = |packed: &[u8], particles: &mut [Particle]| {
        for (particle, record) in particles.iter_mut().zip(packed.as_chunks::<29>().0) {
            particle.position = bytemuck::pod_read_unaligned(&record[..24]);
            particle.id = bytemuck::pod_read_unaligned(&record[24..28]);
            particle.kind = record[28];
        }
    };
    let particle = |id| Particle {
        position: [f64::from(id), 1.0, 2.0],
        velocity: [3.0; 3],
        id,
        kind: id as u8,
    };
    let array = (0..COUNT as i32).map(particle).collect();
    Case { name: "particles", array, datatype, count: COUNT, pack: &pack, unpack: &unpack }
        .run(world)
}

fn main() -> Result<ExitCode> {
    const INNER: usize = EDGE - 4;
    let world = &ringbell::init()?;
    if world.size() != 2 {
        eprintln!("this needs two ranks: start it with `ringbell run -n 2`");
        return Ok(ExitCode::FAILURE);
    }
    if world.rank() == 0 {
        println!("{:14}{:>10}{:>10}{:>10}", "microseconds", "layout", "by hand", "speed-up");
    }
    let speedups = [
        vector::<1024, 1, 1026>(world, "column")?,
        vector::<65536, 1, 2>(world, "every-other")?,
        vector::<64, 2048, 4096>(world, "long-rows")?,
        face::<2, INNER, INNER>(world, "face-x")?,
        face::<INNER, 2, INNER>(world, "face-y")?,
        face::<INNER, INNER, 2>(world, "face-z")?,
        transpose(world)?,
        atoms(world)?,
        particles(world)?,
    ];
    let lost = world.rank() == 0 && speedups.iter().any(|&speedup| speedup < 1.0);
    Ok(ExitCode::from(u8::from(lost)))
}
