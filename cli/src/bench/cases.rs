//! What is measured, and the data that each rank must end up with.

use std::fmt;
use std::iter::successors;
use std::ops::Range;

use ringbell::op::Sum;
use ringbell::{Communicator, Datatype, Operation, Plain, Result, View};

use super::buffers::Buffers;
use super::report::size_name;
use super::trial::Trial;

const WORD: usize = size_of::<u64>();
/// Odd, so that multiplying by it keeps words distinct.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
/// How many messages of a stream are under way at once, as far as [`WINDOW_BYTES`] allows.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 16 << 20;
const LONGEST_FOR_RATE: usize = 2 << 10;
const LAYOUT_BYTES: usize = 128 << 10;
/// Bounds a buffer with a block for each rank, so that a large job fits in memory.
const BLOCKS_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Suite {
    /// Half the time of a round trip between two ranks
    Latency,
    /// Bytes per second in a one-way stream of messages
    Bandwidth,
    /// Short messages per second
    Rate,
    /// Non-contiguous data, for several lengths of its contiguous pieces
    Layouts,
    /// Barrier, broadcast, allreduce, allgather and alltoall on all ranks
    Collectives,
}

type Prepare = for<'a> fn(&Case, &'a Communicator) -> Result<Trial<'a>>;

pub(super) struct Case {
    pub(super) suite: Suite,
    pub(super) name: &'static str,
    /// The length of a message, or of one rank's block.
    pub(super) bytes: usize,
    /// The length of a layout's contiguous runs.
    pub(super) run_bytes: Option<usize>,
    prepare: Prepare,
}

impl Suite {
    pub(super) fn cases(self, longest: usize, ranks: usize) -> Vec<Case> {
        let case = move |name, prepare: Prepare, bytes| Case {
            suite: self,
            name,
            bytes,
            run_bytes: None,
            prepare,
        };
        let series = |name, prepare: Prepare, factor, limit: usize| {
            sizes(factor, limit.min(longest)).map(move |bytes| case(name, prepare, bytes))
        };
        let layouts = |name, prepare: Prepare| {
            let bytes = 1 << LAYOUT_BYTES.min(longest).ilog2();
            sizes(4, bytes)
                .map(move |run| Case { run_bytes: Some(run), ..case(name, prepare, bytes) })
        };
        let block = 1 << (BLOCKS_BYTES / ranks).max(WORD).ilog2();
        match self {
            Suite::Latency => series("ping-pong", ping_pong, 4, longest).collect(),
            Suite::Bandwidth => series("stream", stream, 4, longest).collect(),
            Suite::Rate => series("stream", stream, 4, LONGEST_FOR_RATE).collect(),
            Suite::Layouts => layouts("both-ends", |case, pair| strided(case, pair, [2, 2]))
                .chain(layouts("one-end", |case, pair| strided(case, pair, [2, 1])))
                .collect(),
            Suite::Collectives => [case("barrier", barrier, 0)]
                .into_iter()
                .chain(series("broadcast", broadcast, 8, longest))
                .chain(series("allreduce", allreduce, 8, longest))
                .chain(series("allgather", allgather, 8, block))
                .chain(series("alltoall", alltoall, 8, block))
                .collect(),
        }
    }
}

/// One word, its multiples by powers of `factor`, and last the limit in whole words.
fn sizes(factor: usize, limit: usize) -> impl Iterator<Item = usize> {
    let limit = limit / WORD * WORD;
    successors(Some(WORD), move |&bytes| (bytes < limit).then(|| limit.min(bytes * factor)))
}

impl Case {
    pub(super) fn trial<'a>(&self, members: &'a Communicator) -> Result<Trial<'a>> {
        (self.prepare)(self, members)
    }

    fn words(&self) -> usize {
        self.bytes / WORD
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, size_name(self.run_bytes.unwrap_or(self.bytes)))
    }
}

/// Part of what a rank sends. No word is zero or like another, and all their bytes vary.
fn data(rank: usize, words: Range<usize>) -> impl Iterator<Item = u64> {
    words.map(move |index| ((rank as u64) << 32 | (index as u64 + 1)).wrapping_mul(SCRAMBLE))
}

fn trial<'a>(
    sent: impl Iterator<Item = u64>,
    expected: impl Iterator<Item = u64>,
    operations: usize,
    step: impl Fn(&mut Buffers) -> Result<()> + 'a,
) -> Result<Trial<'a>> {
    let buffers = Buffers::new(sent.collect(), expected.collect());
    Ok(Trial { buffers, operations, step: Box::new(step) })
}

/// Rank 0 sends first, and rank 1 answers once it has read the message.
fn round_trip(
    pair: &Communicator,
    buffers: &mut Buffers,
    send: impl FnOnce(&mut [u64]) -> Result<()>,
    receive: impl FnOnce(&mut [u64]) -> Result<()>,
) -> Result<()> {
    if pair.rank() == 0 {
        buffers.send(send)?;
        buffers.receive(receive)
    } else {
        buffers.receive(receive)?;
        buffers.send(send)
    }
}

fn ping_pong<'a>(case: &Case, pair: &'a Communicator) -> Result<Trial<'a>> {
    let (words, peer) = (case.words(), 1 - pair.rank());
    trial(data(pair.rank(), 0..words), data(peer, 0..words), 2, move |buffers| {
        round_trip(
            pair,
            buffers,
            |sent| pair.send(&*sent, peer, 0),
            |received| pair.recv(received, peer, 0).map(drop),
        )
    })
}

/// Each message of a window has a buffer of its own. The receiver answers each window, and reads it
/// while the sender writes the next.
fn stream<'a>(case: &Case, pair: &'a Communicator) -> Result<Trial<'a>> {
    let (words, window) = (case.words(), (WINDOW_BYTES / case.bytes).clamp(1, WINDOW));
    let (all, none) = (data(0, 0..words * window), data(0, 0..0));
    if pair.rank() == 0 {
        trial(all, none, window, move |buffers| {
            buffers.exchange(|sent, answer| {
                pair.scope(|scope| {
                    sent.chunks(words).try_for_each(|message| scope.send(message, 1, 0).map(drop))
                })?;
                pair.recv(answer, 1, 0).map(drop)
            })
        })
    } else {
        trial(none, all, window, move |buffers| {
            buffers.exchange(|answer, received| {
                pair.scope(|scope| {
                    received.chunks_mut(words).try_for_each(|room| scope.recv(room, 0, 0).map(drop))
                })?;
                pair.send(answer, 0, 0)
            })
        })
    }
}

/// A ping-pong of every other run of an array. `spacings` says for each rank how many runs apart
/// its runs begin.
fn strided<'a>(case: &Case, pair: &'a Communicator, spacings: [usize; 2]) -> Result<Trial<'a>> {
    let (here, peer) = (pair.rank(), 1 - pair.rank());
    let spacing = spacings[here];
    let run = case.run_bytes.unwrap_or(case.bytes) / WORD;
    let runs = case.words() / run;
    let layout = Datatype::vector(runs, run, (spacing * run) as isize, &u64::datatype())?;
    let starts = (0..runs).map(|index| 2 * index * run);
    let sent = starts.clone().flat_map(|start| data(here, start..start + spacing * run));
    let gap = std::iter::repeat_n(0, (spacing - 1) * run);
    let expected = starts.flat_map(|start| data(peer, start..start + run).chain(gap.clone()));
    trial(sent, expected, 2, move |buffers| {
        round_trip(
            pair,
            buffers,
            |sent| pair.send(&View::new(&*sent, &layout), peer, 0),
            |received| pair.recv(&mut View::new(received, &layout), peer, 0).map(drop),
        )
    })
}

fn barrier<'a>(_: &Case, world: &'a Communicator) -> Result<Trial<'a>> {
    trial(data(0, 0..0), data(0, 0..0), 1, |_| world.barrier())
}

/// The first and the last rank are the root in turn, so that no root runs ahead of the others.
fn broadcast<'a>(case: &Case, world: &'a Communicator) -> Result<Trial<'a>> {
    let words = case.words();
    trial(data(0, 0..words), data(0, 0..words), 2, |buffers| {
        [0, world.size() - 1].into_iter().try_for_each(|root| {
            let call = |words: &mut [u64]| world.broadcast(words, root);
            if world.rank() == root { buffers.send(call) } else { buffers.receive(call) }
        })
    })
}

fn allreduce<'a>(case: &Case, world: &'a Communicator) -> Result<Trial<'a>> {
    let words = case.words();
    // A rank's words are rank 0's plus a constant, so the sums need no loop over ranks each.
    let offsets = (0..world.size() as u64).map(|rank| (rank << 32).wrapping_mul(SCRAMBLE));
    let offset = offsets.fold(0, u64::wrapping_add);
    let sums = data(0, 0..words).map(|word| word.wrapping_mul(world.size() as u64));
    let sums = sums.map(|sum| sum.wrapping_add(offset));
    trial(data(world.rank(), 0..words), sums, 1, |buffers| {
        buffers.exchange(|sent, received| {
            world.run(Operation::allreduce(sent, received, Sum)).map(drop)
        })
    })
}

fn allgather<'a>(case: &Case, world: &'a Communicator) -> Result<Trial<'a>> {
    let words = case.words();
    let all = (0..world.size()).flat_map(|rank| data(rank, 0..words));
    trial(data(world.rank(), 0..words), all, 1, |buffers| {
        buffers.exchange(|sent, received| world.run(Operation::allgather(sent, received)).map(drop))
    })
}

fn alltoall<'a>(case: &Case, world: &'a Communicator) -> Result<Trial<'a>> {
    let (words, here) = (case.words(), world.rank());
    let all = (0..world.size()).flat_map(|rank| data(rank, here * words..(here + 1) * words));
    trial(data(here, 0..words * world.size()), all, 1, |buffers| {
        buffers.exchange(|sent, received| world.run(Operation::alltoall(sent, received)).map(drop))
    })
}
