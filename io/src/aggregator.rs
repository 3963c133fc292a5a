//! An aggregator's side of a collective access: it holds one stripe of the file at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Zeroable;
use ringbell_typecache::{self as typecache, RawBuffer};

use crate::channel::{Channel, Role, Tag, raw};
use crate::collective::{Header, Remaining, Stripes};
use crate::coverage::Coverage;
use crate::independent::SHORT_HOLE;
use crate::storage::Storage;
use crate::{Direction, Error, ErrorKind, Result};

pub(crate) struct Aggregator<'a> {
    storage: &'a Storage,
    direction: Direction,
    stripes: Stripes,
    /// Its place among the aggregators.
    index: usize,
    /// What each rank has told it.
    remaining: Vec<Remaining>,
    buffer: Vec<u8>,
    coverage: Coverage,
    /// After an error it leaves the file alone.
    result: Result<()>,
}

impl<'a> Aggregator<'a> {
    pub fn new(
        storage: &'a Storage,
        direction: Direction,
        stripes: Stripes,
        index: usize,
        remaining: Vec<Remaining>,
    ) -> Self {
        let (buffer, coverage) = (storage.take_buffer(stripes.width), Coverage::new(stripes.width));
        Aggregator {
            storage,
            direction,
            stripes,
            index,
            remaining,
            buffer,
            coverage,
            result: Ok(()),
        }
    }

    /// The next cycle in which a rank meets it.
    pub fn due(&self) -> Option<usize> {
        self.remaining.iter().filter_map(|&it| self.stripes.due(self.index, it)).min()
    }

    /// Moves one part for each rank that is due in this cycle. `own` is the memory of this rank's,
    /// which is a part of its transfer.
    pub async fn serve(&mut self, channel: &Channel, cycle: usize, own: Option<&RawBuffer>) {
        let is_due =
            |&rank: &usize| self.stripes.due(self.index, self.remaining[rank]) == Some(cycle);
        let mut parts =
            Vec::from_iter((0..channel.size).filter(is_due).map(|it| (it, Header::zeroed())));
        for (rank, header) in &mut parts {
            let header = raw(std::slice::from_mut(header));
            // SAFETY: the wait follows.
            unsafe { channel.receive(Role::Aggregator, *rank, Tag::Layout, header) };
        }
        channel.wait(Role::Aggregator).await;

        // The layouts that it holds at once are no longer than its buffer, but for a single one.
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (rank, Header { next, layout_bytes }) in parts {
            self.remaining[rank].next = next;
            if layout_bytes == 0 {
                continue;
            }
            if bytes + layout_bytes > self.stripes.width {
                self.serve_batch(channel, cycle, own, std::mem::take(&mut batch)).await;
                bytes = 0;
            }
            batch.push((rank, vec![0; layout_bytes]));
            bytes += layout_bytes;
        }
        self.serve_batch(channel, cycle, own, batch).await;
    }

    /// `batch` has ranks, and room for their layouts.
    async fn serve_batch(
        &mut self,
        channel: &Channel,
        cycle: usize,
        own: Option<&RawBuffer>,
        mut batch: Vec<(usize, Vec<u8>)>,
    ) {
        for (rank, encoded) in &mut batch {
            // SAFETY: the wait follows.
            unsafe { channel.receive(Role::Aggregator, *rank, Tag::Layout, raw(encoded)) };
        }
        channel.wait(Role::Aggregator).await;

        let (stripe, mut parts) = (self.stripes.range(self.index, cycle), Vec::new());
        for (rank, encoded) in batch {
            let layout = match decode(&encoded, &stripe) {
                Ok(layout) => layout,
                Err(error) => channel.fail(error.into()).await,
            };
            for piece in layout.pieces(0..layout.len()) {
                let start = piece.address - stripe.start;
                self.coverage.insert(start..start + piece.len);
            }
            parts.push((rank, layout));
        }
        if self.direction == Direction::Read {
            self.result = self.result.clone().and_then(|()| self.read(stripe.start));
            self.coverage.clear();
        }
        for (rank, layout) in parts {
            let part = layout.moved(stripe.start, self.buffer.as_mut_ptr());
            // SAFETY: the layout lies within the stripe, which the buffer holds, and the wait follows.
            // Where ranks write the same byte, it gets the value of either. This rank's own layout
            // and memory have the same length.
            unsafe {
                match (self.direction, own.filter(|_| rank == channel.rank)) {
                    (Direction::Read, None) => {
                        channel.send(Role::Aggregator, rank, Tag::Data, part)
                    }
                    (Direction::Write, None) => {
                        channel.receive(Role::Aggregator, rank, Tag::Data, part)
                    }
                    (Direction::Read, Some(own)) => own.copy_from(&part, part.len()),
                    (Direction::Write, Some(own)) => part.copy_from(own, part.len()),
                }
            }
        }
        channel.wait(Role::Aggregator).await;
    }

    fn read(&mut self, offset: usize) -> Result<()> {
        for run in self.coverage.runs(SHORT_HOLE) {
            if self.storage.read(offset + run.start, &mut self.buffer[run.clone()])? < run.len() {
                let cause = "it is shorter than another rank found it; sync it before reading";
                return Err(Error::new(ErrorKind::Io, &self.storage.path, cause));
            }
        }
        Ok(())
    }

    /// Writes what the ranks have sent for this cycle, unless more is to come. Holes are left alone.
    pub fn write_if_complete(&mut self, cycle: usize) {
        if self.due() == Some(cycle) {
            return;
        }
        let offset = self.stripes.range(self.index, cycle).start;
        let write = |run: Range<usize>| self.storage.write(offset + run.start, &self.buffer[run]);
        if self.result.is_ok() {
            self.result = self.coverage.runs(0).try_for_each(write);
        }
        self.coverage.clear();
    }

    pub fn finish(self) -> Result<()> {
        self.storage.return_buffer(self.buffer);
        self.result
    }
}

fn decode(
    encoded: &[u8],
    stripe: &Range<usize>,
) -> std::result::Result<RawBuffer, typecache::Error> {
    let layout = RawBuffer::decode(encoded)?;
    let span = layout.span(0..layout.len());
    if span.start < stripe.start || stripe.end < span.end {
        return Err(typecache::Error::Malformed("it leaves its stripe of the file"));
    }
    Ok(layout)
}
