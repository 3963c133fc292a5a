//! Messages between random pairs of ranks.

use fastrand::Rng;
use ringbell::{Any, Communicator, Datatype, Operation, Plain, Result, Status, View};

use super::data::{Check, MIB, Memory, length, memory, words};

const MOST: i32 = 10;

/// One end of a message: runs of `run` words, with `gap` words after each.
#[derive(Debug)]
struct End {
    rank: usize,
    gap: usize,
    allocated: bool,
    blocking: bool,
}

#[derive(Clone, Copy, Debug)]
enum Matching {
    Exact,
    AnySource,
    AnyTag,
}

#[derive(Debug)]
struct Transfer {
    from: End,
    to: End,
    /// No other message has it, so a wildcard source leaves no choice.
    tag: i32,
    runs: usize,
    run: usize,
    seed: u64,
    synchronous: bool,
    matching: Matching,
}

impl Transfer {
    fn random(rng: &mut Rng, size: usize, tag: i32) -> Transfer {
        let [from, mut to] = [(); 2].map(|()| End {
            rank: rng.usize(..size),
            gap: [0, 0, 1, 5][rng.usize(..4)],
            allocated: rng.u8(..4) == 0,
            blocking: rng.bool(),
        });
        to.blocking &= to.rank != from.rank;
        let run = [1, 7, 1024][rng.usize(..3)];
        let runs = length(rng, MIB / 2).div_ceil(run);
        let matching = [Matching::Exact, Matching::AnySource, Matching::AnyTag][rng.usize(..3)];
        let (seed, synchronous) = (rng.u64(..), rng.u8(..5) == 0);
        Transfer { from, to, tag, runs, run, seed, synchronous, matching }
    }

    fn layout(&self, end: &End) -> Result<Datatype> {
        let stride = (self.run + end.gap) as isize;
        Ok(Datatype::vector(self.runs, self.run, stride, &u64::datatype())?)
    }

    /// An end's memory before the transfer.
    fn background(&self, end: &End) -> Vec<u64> {
        words(!self.seed, self.runs * (self.run + end.gap) + 1)
    }

    /// An end's memory with the message in it.
    fn filled(&self, end: &End) -> Vec<u64> {
        let (mut all, message) = (self.background(end), words(self.seed, self.runs * self.run));
        for (place, run) in all.chunks_mut(self.run + end.gap).zip(message.chunks(self.run)) {
            place[..self.run].copy_from_slice(run);
        }
        all
    }

    fn send<'a>(&self, data: &'a [u64]) -> Result<Operation<View<&'a [u64]>>> {
        let send = if self.synchronous { Operation::send_synchronous } else { Operation::send };
        Ok(send(View::new(data, &self.layout(&self.from)?), self.to.rank, self.tag))
    }

    fn recv<'a>(&self, room: &'a mut [u64]) -> Result<Operation<View<&'a mut [u64]>>> {
        let view = View::new(room, &self.layout(&self.to)?);
        Ok(match self.matching {
            Matching::Exact => Operation::recv(view, self.from.rank, self.tag),
            Matching::AnySource => Operation::recv(view, Any, self.tag),
            Matching::AnyTag => Operation::recv(view, self.from.rank, Any),
        })
    }

    fn check_status(&self, status: Status) {
        let expected = (Some(self.from.rank), self.tag, self.runs * self.run);
        assert_eq!((status.source, status.tag, status.count::<u64>()), expected, "{self:?}");
    }
}

/// All ranks begin the transfers in one order, so none that blocks can deadlock.
pub fn exchange(ranks: &Communicator, rng: &mut Rng, step: i32) -> Result<Vec<Check>> {
    let tags = step * MOST..step * MOST + rng.i32(1..=MOST);
    let transfers: Vec<_> = tags.map(|tag| Transfer::random(rng, ranks.size(), tag)).collect();
    let own = |end: &End, content: &dyn Fn(&End) -> Vec<u64>| -> Result<Option<Memory>> {
        (end.rank == ranks.rank()).then(|| memory(ranks, content(end), end.allocated)).transpose()
    };
    let mut buffers = Vec::new();
    for transfer in &transfers {
        let data = own(&transfer.from, &|end| transfer.filled(end))?;
        let room = own(&transfer.to, &|end| transfer.background(end))?;
        buffers.push((transfer, data, room));
    }
    ranks.scope(|scope| {
        let mut receives = Vec::new();
        for (transfer, data, room) in &mut buffers {
            match room {
                Some(room) if transfer.to.blocking => {
                    transfer.check_status(ranks.run(transfer.recv(room)?)?);
                }
                Some(room) => receives.push((*transfer, scope.start(transfer.recv(room)?)?)),
                None => {}
            }
            match data {
                Some(data) if transfer.from.blocking => _ = ranks.run(transfer.send(data)?)?,
                Some(data) => _ = scope.start(transfer.send(data)?)?,
                None => {}
            }
        }
        rng.shuffle(&mut receives);
        for (transfer, receive) in receives {
            transfer.check_status(receive.wait()?.1);
        }
        Ok(())
    })?;
    let check = |(transfer, data, room): (&Transfer, Option<Memory>, Option<Memory>)| {
        // A peer that still reads the data after the send is done gets wrong bytes.
        data.into_iter().for_each(|mut data| data.fill(0));
        let (what, got) = (format!("{transfer:?}"), room?);
        Some(Check { what, got, expected: transfer.filled(&transfer.to) })
    };
    Ok(buffers.into_iter().filter_map(check).collect())
}
