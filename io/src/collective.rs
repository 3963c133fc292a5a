//! A collective access, by two-phase I/O.
//!
//! The file is cut into *stripes* of one buffer's length, which go to the aggregators in turn. One
//! turn of them all is a *cycle*. For each stripe a rank sends the aggregator a header, the layout of
//! its bytes there, and those bytes, or it receives them. The header says where the rank's next byte
//! lies. So both sides know in which stripe they meet again, empty ranges cost nothing, and the ranks
//! are not held in step. Every rank takes its cycles in rising order, so none can deadlock.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::RawBuffer;

use crate::access::Transfer;
use crate::aggregator::Aggregator;
use crate::channel::{Channel, Role, Tag, raw};
use crate::error::Verdict;
use crate::options::Tuning;
use crate::storage::Storage;
use crate::{Direction, Error, ErrorKind, Result, independent};

/// A rank whose pieces have this length on average gains nothing from an aggregator. Stripes are
/// shortened down to it, where that gives more aggregators work.
const LARGE_PIECE: usize = 1 << 20;
/// The room for a layout that is tried first, and the least that one may take.
const SHORT_LAYOUT: usize = 256;

/// The offsets between which a rank has bytes left for an aggregator.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
pub(crate) struct Remaining {
    pub next: usize,
    end: usize,
}

#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Announcement {
    remaining: Remaining,
    direction: usize,
}

#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
pub(crate) struct Header {
    /// The offset of the rank's next byte after this part. It is in the same stripe if the layout of
    /// the whole was too long.
    pub next: usize,
    /// The length of the encoded layout, or 0 if the part is empty.
    pub layout_bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Stripes {
    pub width: usize,
    aggregators: usize,
}

impl Stripes {
    fn new(tuning: &Tuning, span: usize) -> Stripes {
        let (aggregators, mut width) = (tuning.aggregators().len(), tuning.buffer_bytes);
        while width / 2 >= LARGE_PIECE && width / 2 * aggregators >= span {
            width /= 2;
        }
        Stripes { width, aggregators }
    }

    /// The offsets of an aggregator's stripe in a cycle.
    pub fn range(self, aggregator: usize, cycle: usize) -> Range<usize> {
        let start = (cycle * self.aggregators + aggregator) * self.width;
        start..start + self.width
    }

    /// The cycle in which a rank next meets an aggregator.
    pub fn due(self, aggregator: usize, Remaining { next, end }: Remaining) -> Option<usize> {
        let stripe = (next < end).then(|| next / self.width)?;
        let cycle = stripe.saturating_sub(aggregator).div_ceil(self.aggregators);
        (self.range(aggregator, cycle).start < end).then_some(cycle)
    }
}

/// Returns the bytes that this rank has moved, or an error on every rank.
pub(crate) async fn run(
    channel: &Channel,
    storage: &Storage,
    tuning: &Tuning,
    direction: Direction,
    transfer: Result<Transfer>,
) -> Result<usize> {
    let gains = |it: &&Transfer| {
        let is_small = it.file.len() < it.file.piece_count().saturating_mul(LARGE_PIECE);
        tuning.buffering && !it.atomic && is_small && it.file.ascends()
    };
    let mut buffered = transfer.as_ref().ok().filter(gains);
    let span = buffered.map_or(0..0, |it| it.file.span(0..it.file.len()));
    let remaining = Remaining { next: span.start, end: span.end };
    let all = channel.allgather(Announcement { remaining, direction: direction as usize }).await;
    if all.iter().any(|other| other.direction != direction as usize) {
        let cause = "some ranks read while others write; make the same collective calls on all";
        return Err(Error::new(ErrorKind::NotSame, &storage.path, cause));
    }
    let all = Vec::from_iter(all.into_iter().map(|it| it.remaining));
    let mut result = Ok(0);
    match all.iter().filter(|it| it.next < it.end).count() {
        0 | 1 => buffered = None,
        _ => result = exchange(channel, storage, tuning, direction, buffered, all).await,
    }
    if let (Ok(transfer), None, Ok(_)) = (&transfer, buffered, &result) {
        result = independent::run(channel, storage, transfer).await;
    }
    let result = transfer.and_then(|transfer| transfer.check(result?, &storage.path));
    let verdicts = channel.allgather(Verdict::of(&result)).await;
    result.and_then(|moved| Verdict::check(verdicts, &storage.path).map(|()| moved))
}

/// Moves the bytes of the ranks that use aggregators. After an error of the file this rank goes on
/// with its messages, so that no other is left waiting.
async fn exchange(
    channel: &Channel,
    storage: &Storage,
    tuning: &Tuning,
    direction: Direction,
    transfer: Option<&Transfer>,
    all: Vec<Remaining>,
) -> Result<usize> {
    let start = all.iter().filter(|it| it.next < it.end).map(|it| it.next).min();
    let end = all.iter().map(|it| it.end).max();
    let stripes = Stripes::new(tuning, end.unwrap_or(0) - start.unwrap_or(0));
    let length = match transfer {
        Some(it) if direction == Direction::Read => {
            storage.end().map(|end| it.file.bytes_below(end))
        }
        _ => Ok(transfer.map_or(0, |it| it.file.len())),
    };
    let mut member = transfer.map(|transfer| Member {
        transfer,
        length: *length.as_ref().unwrap_or(&0),
        stripes,
        aggregators: tuning.aggregators(),
        remaining: vec![all[channel.rank]; stripes.aggregators],
        max_layout: (tuning.buffer_bytes / stripes.aggregators).max(SHORT_LAYOUT),
        max_part: usize::MAX,
        sent: Vec::new(),
    });
    let index = tuning.aggregators().iter().position(|&rank| rank == channel.rank);
    let mut aggregator =
        index.map(|index| Aggregator::new(storage, direction, stripes, index, all));
    loop {
        let serves = aggregator.as_ref().and_then(Aggregator::due);
        let Some(cycle) = member.iter().filter_map(Member::due).chain(serves).min() else { break };
        // SAFETY: the wait follows.
        let own = member.as_mut().and_then(|member| unsafe { member.post(channel, cycle) });
        let mut serving = aggregator.as_mut().filter(|_| serves == Some(cycle));
        if let Some(aggregator) = &mut serving {
            aggregator.serve(channel, cycle, own.as_ref()).await;
        }
        // Other aggregators need this rank until then, so it writes only afterwards.
        channel.wait(Role::Member).await;
        if let Some(aggregator) = serving {
            aggregator.write_if_complete(cycle);
            channel.pause(std::time::Duration::ZERO).await;
        }
    }
    aggregator.map_or(Ok(()), Aggregator::finish).and(length)
}

/// A rank whose bytes go through the aggregators.
struct Member<'a> {
    transfer: &'a Transfer,
    /// The bytes of the transfer that move: a read stops at the end of the file.
    length: usize,
    stripes: Stripes,
    aggregators: &'a [usize],
    /// What each aggregator has been told.
    remaining: Vec<Remaining>,
    max_layout: usize,
    /// The longest part to try. It follows what has fitted, so that not every part slices a whole list.
    max_part: usize,
    /// The headers and layouts that are on their way.
    sent: Vec<Vec<u8>>,
}

impl Member<'_> {
    fn due(&self) -> Option<usize> {
        let each = self.remaining.iter().enumerate();
        each.filter_map(|(index, &remaining)| self.stripes.due(index, remaining)).min()
    }

    /// Lists the messages for the aggregators that are due in this cycle. If this rank is one of them,
    /// it gives the memory of that part, which needs no message.
    ///
    /// # Safety
    /// The members' messages are waited for before the next call, and before `self` is dropped.
    unsafe fn post(&mut self, channel: &Channel, cycle: usize) -> Option<RawBuffer> {
        let Transfer { direction, file, memory, .. } = self.transfer;
        let mut own = None;
        self.sent.clear();
        for (index, &rank) in self.aggregators.iter().enumerate() {
            let remaining = self.remaining[index];
            if self.stripes.due(index, remaining) != Some(cycle) {
                continue;
            }
            let stripe = self.stripes.range(index, cycle);
            let [start, end] = [stripe.start.max(remaining.next), stripe.end]
                .map(|offset| file.bytes_below(offset).min(self.length));
            let tried = end.min(start.saturating_add(self.max_part));
            let (end, mut layout) = encode_start(file, start..tried, self.max_layout);
            self.max_part =
                (if end < tried { end - start } else { self.max_part }).saturating_mul(2);
            let next = if end < self.length { file.span(end..end + 1).start } else { usize::MAX };
            self.remaining[index].next = next;
            let mut header =
                bytemuck::bytes_of(&Header { next, layout_bytes: layout.len() }).to_vec();
            // SAFETY: `sent` keeps the header and the layout. A transfer's memory is valid, and no two
            // messages have the same part of it.
            unsafe {
                channel.send(Role::Member, rank, Tag::Layout, raw(&mut header));
                if start < end {
                    channel.send(Role::Member, rank, Tag::Layout, raw(&mut layout));
                    let data = memory.slice(start..end);
                    match direction {
                        _ if rank == channel.rank => own = Some(data),
                        Direction::Read => channel.receive(Role::Member, rank, Tag::Data, data),
                        Direction::Write => channel.send(Role::Member, rank, Tag::Data, data),
                    }
                }
            }
            self.sent.extend([header, layout]);
        }
        own
    }
}

/// Encodes the layout of as much of `part` as fits in `limit` bytes, and gives the end of that.
fn encode_start(file: &RawBuffer, mut part: Range<usize>, limit: usize) -> (usize, Vec<u8>) {
    if part.is_empty() {
        return (part.end, Vec::new());
    }
    let (mut layout, mut encoded) = (file.slice(part.clone()), vec![0; SHORT_LAYOUT]);
    loop {
        if let Some(bytes) = layout.encode(&mut encoded) {
            encoded.truncate(bytes);
            return (part.end, encoded);
        }
        if encoded.len() < limit {
            encoded = vec![0; limit.min(8 * encoded.len())];
        } else {
            part.end = part.start + part.len() / 2;
            layout = file.slice(part.clone());
        }
    }
}
