//! Random accesses in every kind of epoch, against plain arrays that each rank keeps for all.

use std::ops::Range;

use fastrand::Rng;
use ringbell::op::*;
use ringbell::{Communicator, Datatype, Plain, Region, Result, View, Window};
use ringbell_integration::{Link, on_every_link};

use super::super::as_rank;
use super::{flush_and_sync, jobs, with_each_window};

on_every_link!(every_access_in_every_epoch_does_what_the_model_does);

/// Each origin has a lane of so many items in each part, and all share one more.
const LANE: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Combine {
    Replace,
    NoOp,
    Sum,
    Product,
    Max,
    Min,
    BitAnd,
    BitOr,
    BitXor,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
}

/// Runs `$body` with the type that a `Combine` stands for.
macro_rules! typed {
    ($combine:expr, |$op:ident| $body:expr) => {
        typed!($combine, $op, $body, Replace NoOp Sum Product Max Min BitAnd BitOr BitXor LogicalAnd LogicalOr LogicalXor)
    };
    ($combine:expr, $op:ident, $body:expr, $($name:ident)*) => {
        match $combine { $(Combine::$name => { let $op = $name; $body })* }
    };
}

impl Combine {
    /// The first two depend on the order of the ranks.
    const ALL: [Combine; 12] = {
        use Combine::*;
        [
            Replace, NoOp, Sum, Product, Max, Min, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr,
            LogicalXor,
        ]
    };

    fn apply(self, old: i64, new: i64) -> i64 {
        match self {
            Self::Replace => new,
            Self::NoOp => old,
            Self::Sum => old.wrapping_add(new),
            Self::Product => old.wrapping_mul(new),
            Self::Max => old.max(new),
            Self::Min => old.min(new),
            Self::BitAnd => old & new,
            Self::BitOr => old | new,
            Self::BitXor => old ^ new,
            Self::LogicalAnd => (old != 0 && new != 0).into(),
            Self::LogicalOr => (old != 0 || new != 0).into(),
            Self::LogicalXor => ((old != 0) != (new != 0)).into(),
        }
    }
}

/// Blocks of items, a stride apart.
#[derive(Clone, Copy, Debug)]
struct Picked {
    first: usize,
    blocks: usize,
    len: usize,
    stride: usize,
}

impl Picked {
    fn random(rng: &mut Rng, blocks: usize, len: usize, room: Range<usize>) -> Picked {
        let (blocks, len) = if rng.bool() { (blocks, len) } else { (len, blocks) };
        let stride = len + rng.usize(..=len.min(2));
        Picked { first: rng.usize(room.start..=room.end - blocks * stride), blocks, len, stride }
    }

    fn indices(self) -> impl Iterator<Item = usize> {
        (0..self.blocks * self.len)
            .map(move |i| self.first + i / self.len * self.stride + i % self.len)
    }

    fn layout(self) -> Datatype {
        Datatype::vector(self.blocks, self.len, self.stride as isize, &i64::datatype()).unwrap()
    }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Put,
    ScopedPut,
    OwnedPut,
    Get,
    ScopedGet,
    OwnedGet,
    Accumulate(Combine),
    GetAccumulate(Combine),
}

#[derive(Debug)]
struct Access {
    origin: usize,
    target: usize,
    kind: Kind,
    here: Picked,
    there: Picked,
    seed: u64,
}

impl Access {
    fn random(rng: &mut Rng, origin: usize, target: usize, lane: usize, kind: Kind) -> Access {
        let most = rng.choice([1, 8, 200, LANE / 2]).unwrap();
        let blocks = rng.usize(1..=most.min(12));
        let len = rng.usize(usize::from(most != 8)..=most / blocks);
        let here = Picked::random(rng, blocks, len, 0..LANE);
        let there = Picked::random(rng, blocks, len, lane * LANE..(lane + 1) * LANE);
        Access { origin, target, kind, here, there, seed: rng.u64(..) }
    }

    /// The origin's buffer. Zeros give the logical operations something to tell apart.
    fn data(&self) -> Vec<i64> {
        let mut rng = Rng::with_seed(self.seed);
        (0..LANE).map(|_| if rng.u8(..4) == 0 { 0 } else { rng.i64(..) }).collect()
    }

    /// Returns what the origin's buffer must hold afterwards.
    fn model(&self, part: &mut [i64]) -> Vec<i64> {
        let mut buffer = self.data();
        for (here, there) in self.here.indices().zip(self.there.indices()) {
            let (ours, theirs) = (buffer[here], part[there]);
            (buffer[here], part[there]) = match self.kind {
                Kind::Put | Kind::ScopedPut | Kind::OwnedPut => (ours, ours),
                Kind::Get | Kind::ScopedGet | Kind::OwnedGet => (theirs, theirs),
                Kind::Accumulate(combine) => (ours, combine.apply(theirs, ours)),
                Kind::GetAccumulate(combine) => (theirs, combine.apply(theirs, ours)),
            };
        }
        buffer
    }

    fn perform<M>(&self, world: &Communicator, window: &Window<i64, M>) -> Result<Vec<i64>> {
        let (ours, theirs, rank) = (self.here.layout(), self.there.layout(), self.target);
        let mut view = View::new(self.data(), &ours).at(self.here.first);
        let at = Region::new(&theirs).at(self.there.first);
        match self.kind {
            Kind::Put if self.there.stride == self.there.len => {
                window.put(&view, rank, self.there.first)?
            }
            Kind::Get if self.there.stride == self.there.len => {
                window.get(&mut view, rank, self.there.first)?
            }
            Kind::Put => window.put(&view, rank, at)?,
            Kind::Get => window.get(&mut view, rank, at)?,
            Kind::ScopedPut => world.scope(|scope| scope.put(window, &view, rank, at).map(drop))?,
            Kind::ScopedGet => {
                world.scope(|scope| scope.get(window, &mut view, rank, at).map(drop))?
            }
            Kind::OwnedPut => view = window.start_put(view, rank, at)?.wait()?.0,
            Kind::OwnedGet => view = window.start_get(view, rank, at)?.wait()?.0,
            Kind::Accumulate(combine) => {
                typed!(combine, |op| window.accumulate(&view, rank, at, op))?
            }
            Kind::GetAccumulate(combine) => {
                let data = view.clone();
                typed!(combine, |op| window.get_accumulate(&data, &mut view, rank, at, op))?;
            }
        }
        Ok(view.into_inner())
    }
}

/// Every pair of ranks gets an access in the origin's lane, and an accumulation in the common one.
fn plan(rng: &mut Rng, size: usize) -> Vec<Access> {
    use Kind::*;
    let common = Accumulate(*rng.choice(&Combine::ALL[2..]).unwrap());
    let mut accesses = Vec::new();
    for (origin, target) in (0..size * size).map(|pair| (pair / size, pair % size)) {
        let combine = rng.choice(Combine::ALL).unwrap();
        let (plain, fetching) = (Accumulate(combine), GetAccumulate(combine));
        let kinds = [Put, ScopedPut, OwnedPut, Get, ScopedGet, OwnedGet, plain, fetching, fetching];
        let kind = rng.choice(kinds).unwrap();
        accesses.push(Access::random(rng, origin, target, origin, kind));
        accesses.push(Access::random(rng, origin, target, size, common));
    }
    accesses
}

/// Calls `visit` for each target inside an epoch, and returns when all ranks' epochs are over.
fn in_epoch<M>(
    round: usize,
    world: &Communicator,
    window: &Window<i64, M>,
    mut visit: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let all = Vec::from_iter(0..world.size());
    match round % 4 {
        0 => {
            window.fence()?;
            all.into_iter().try_for_each(visit)?;
            window.fence()
        }
        1 => {
            window.post(&all)?;
            window.start(&all)?;
            all.into_iter().try_for_each(visit)?;
            window.complete()?;
            window.wait()
        }
        2 => {
            for target in all {
                let exclusive = (target + world.rank()).is_multiple_of(2);
                let lock =
                    if exclusive { window.lock(target) } else { window.lock_shared(target) }?;
                visit(target)?;
                lock.unlock()?;
            }
            world.barrier()
        }
        _ => {
            let lock = window.lock_all()?;
            all.into_iter().try_for_each(visit)?;
            flush_and_sync(world, window)?;
            lock.unlock()
        }
    }
}

fn follow_the_model<M>(
    world: &Communicator,
    window: Window<i64, M>,
    rng: &mut Rng,
    rounds: usize,
) -> Result<()> {
    let (rank, len) = (world.rank(), window.local().len());
    let mut random_part = || Vec::from_iter((0..len).map(|_| rng.i64(..)));
    let mut parts = Vec::from_iter((0..world.size()).map(|_| random_part()));
    window.local().write(0, &parts[rank]);
    for round in 0..rounds {
        world.barrier()?;
        let accesses = plan(rng, world.size());
        let expected =
            Vec::from_iter(accesses.iter().map(|access| access.model(&mut parts[access.target])));
        in_epoch(round, world, &window, |target| {
            for (access, expected) in accesses.iter().zip(&expected) {
                if (access.origin, access.target) == (rank, target) {
                    assert!(
                        access.perform(world, &window)? == *expected,
                        "round {round}: {access:?}"
                    );
                }
            }
            Ok(())
        })?;
        assert!(window.local().to_vec() == parts[rank], "round {round}: {accesses:#?}");
    }
    window.free().map(drop)
}

fn every_access_in_every_epoch_does_what_the_model_does(link: Link) {
    for job in link.pick(&[1, 2, 4][..], &[3]).iter().flat_map(|&ranks| jobs(link, ranks)) {
        job.run(|link| {
            as_rank(|world| {
                let (rng, rounds) = (&mut Rng::with_seed(world.size() as u64), link.pick(8, 4));
                with_each_window!(
                    world,
                    i64,
                    (world.size() + 1) * LANE,
                    follow_the_model,
                    rng,
                    rounds
                )?;
                let machine = world.split_by_machine()?;
                let shared = machine.shared_window((machine.size() + 1) * LANE)?;
                follow_the_model(&machine, shared, rng, 4)
            })
        });
    }
}
