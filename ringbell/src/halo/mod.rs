//! Many transfers out of and into one array at once.
#![allow(unsafe_code)]

mod staging;

use std::marker::PhantomData;
use std::ptr::NonNull;

use ringbell_transport::Envelope;
use ringbell_typecache::RawBuffer;
use staging::Staging;

use crate::address::Senders;
use crate::buffer::Content;
use crate::raw_request::RawRequest;
use crate::{
    Communicator, Datatype, Destination, Error, ErrorKind, LayoutError, Plain, Result, Scope,
};

/// The plan of a halo exchange. It lists the parts of an array of `T` that are sent to other ranks,
/// and the parts that are received from them.
///
/// Each part is checked as it is added. It must lie within the array, and a part that is received
/// must share no byte with any other. Parts that are sent may overlap each other.
///
/// ```
/// use ringbell::{Halo, Plain};
///
/// let world = ringbell::init()?;
/// let (rank, size) = (world.rank(), world.size());
/// let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
///
/// let mut line = [0, 1, 2, 3, 0];
/// let mut halo = Halo::new(line.len());
/// halo.send(1, &i32::datatype(), left, 0)?;
/// halo.recv(4, &i32::datatype(), right, 0)?;
/// halo.send(3, &i32::datatype(), right, 1)?;
/// halo.recv(0, &i32::datatype(), left, 1)?;
///
/// world.exchange(&halo, &mut line)?;
/// assert_eq!(line, [3, 1, 2, 3, 1]);
/// # Ok::<(), ringbell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Halo<T> {
    len: usize,
    sends: Vec<Part>,
    receives: Vec<Part>,
    staging: Staging,
    items: PhantomData<fn(T) -> T>,
}

#[derive(Clone, Debug)]
struct Part {
    origin: usize,
    layout: Datatype,
    peer: Option<usize>,
    tag: i32,
}

impl Part {
    fn envelope<T: Plain>(&self, communicator: &Communicator) -> Result<Option<Envelope>> {
        communicator.envelope(
            self.peer,
            self.tag,
            Content::of_layout::<T>(&self.layout).element_type,
        )
    }
}

/// The parts that move, which are those with a peer.
fn moving(parts: &[Part]) -> impl Iterator<Item = &Part> {
    parts.iter().filter(|part| part.peer.is_some())
}

fn packed_size(parts: &[Part]) -> usize {
    moving(parts).fold(0, |bytes, part| bytes.saturating_add(part.layout.size()))
}

/// Cuts `packed` into consecutive blocks, one for each part that moves.
fn packed<'a>(
    parts: &'a [Part],
    mut packed: &'a mut [u8],
) -> impl Iterator<Item = (&'a Part, &'a mut [u8])> {
    moving(parts).map(move |part| {
        (part, packed.split_off_mut(..part.layout.size()).expect("there is room for every part"))
    })
}

impl<T: Plain> Halo<T> {
    /// Makes an empty plan for arrays of `len` items.
    pub fn new(len: usize) -> Halo<T> {
        let (sends, receives, staging) = Default::default();
        Halo { len, sends, receives, staging, items: PhantomData }
    }

    /// Adds a part to send. The part is `layout`, whose displacements count from the item at index
    /// `origin`.
    pub fn send(
        &mut self,
        origin: usize,
        layout: &Datatype,
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        let part = Part { origin, layout: layout.clone(), peer: to.to_rank(), tag };
        self.refuse_overlap(&part, &self.receives, "received")?;
        self.sends.push(part);
        Ok(())
    }

    /// Adds a part to receive. The message must fill the part exactly. If the source is the null
    /// rank, `None`, the part is left unchanged.
    pub fn recv(
        &mut self,
        origin: usize,
        layout: &Datatype,
        from: impl Destination,
        tag: i32,
    ) -> Result<()> {
        let part = Part { origin, layout: layout.clone(), peer: from.to_rank(), tag };
        self.refuse_overlap(&part, &self.receives, "received")?;
        self.refuse_overlap(&part, &self.sends, "sent")?;
        if layout.overlaps_itself(1) {
            return Err(LayoutError::Overlap.into());
        }
        self.receives.push(part);
        Ok(())
    }

    fn refuse_overlap(&self, part: &Part, others: &[Part], role: &str) -> Result<()> {
        if std::alloc::Layout::array::<T>(self.len).is_err() {
            return Err(LayoutError::Overflow.into());
        }
        // What is disjoint at one address is so at every address.
        let anywhere = NonNull::dangling().as_ptr();
        let new = self.locate(part, anywhere)?;
        for other in others {
            if !new.is_disjoint(&self.locate(other, anywhere)?) {
                let reason = format!(
                    "this part of the halo overlaps the part {role} with tag {}: a part that is \
                     received must not overlap any other, so exchange edges and corners as \
                     separate parts",
                    other.tag
                );
                return Err(Error::new(ErrorKind::Layout, reason));
            }
        }
        Ok(())
    }

    /// Checks all the arguments of an exchange, so that no part starts if one would be refused.
    fn validate(&self, communicator: &Communicator, len: usize) -> Result<()> {
        if len != self.len {
            let reason = format!(
                "the halo was planned for an array of {} items, but this array has {len}: pass its \
                 length to `Halo::new`",
                self.len
            );
            return Err(Error::new(ErrorKind::Buffer, reason));
        }
        for part in self.receives.iter().chain(&self.sends) {
            part.envelope::<T>(communicator)?;
        }
        Ok(())
    }

    /// Whether an adapter moves a part by rendezvous, which stalls unless both ranks make progress.
    /// Where processors copy the data, a progress thread would only take time from the computation.
    fn has_offloaded_part(&self, communicator: &Communicator) -> bool {
        let endpoint = communicator.endpoint();
        let (costs, own) = (endpoint.link_costs(), endpoint.machine_of(endpoint.rank()));
        self.sends.iter().chain(&self.receives).any(|part| {
            part.peer.and_then(|peer| communicator.job_rank(peer).ok()).is_some_and(|peer| {
                let link = costs[usize::from(endpoint.machine_of(peer) != own)];
                link.offloads && part.layout.size() > link.eager_limit
            })
        })
    }

    fn locate(&self, part: &Part, array: *mut T) -> Result<RawBuffer> {
        Ok(RawBuffer::within(array, self.len, part.origin, 1, &part.layout)?)
    }
}

impl Communicator {
    /// Sends and receives all the parts of `array` that `halo` names, and waits for them.
    pub fn exchange<T: Plain>(&self, halo: &Halo<T>, array: &mut [T]) -> Result<()> {
        self.scope(|scope| scope.exchange(halo, array))
    }

    /// Does a halo [exchange](Self::exchange) while `compute` runs, and returns the result of
    /// `compute`.
    ///
    /// `compute` gets the whole array, and may read and write all of it. The parts that are sent
    /// are copied before it runs. The parts that are received keep their old items until it has
    /// returned, and are then overwritten. If the exchange fails, none is overwritten.
    ///
    /// On RDMA, ringbell's progress thread keeps long parts moving while `compute` runs. The halo
    /// keeps the memory for the copies, so only the first exchange allocates.
    ///
    /// ```
    /// use ringbell::{Halo, Plain};
    ///
    /// let world = ringbell::init()?;
    /// let mut line = [0, 1, 2, 3];
    /// let mut halo = Halo::new(line.len());
    /// halo.send(3, &i32::datatype(), world.rank(), 0)?;
    /// halo.recv(0, &i32::datatype(), world.rank(), 0)?;
    ///
    /// world.exchange_during(&halo, &mut line, |line| line[1..].fill(9))?;
    /// assert_eq!(line, [3, 9, 9, 9]);
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    pub fn exchange_during<T: Plain, R>(
        &self,
        halo: &Halo<T>,
        array: &mut [T],
        compute: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        halo.validate(self, array.len())?;
        let received = packed_size(&halo.receives);
        let mut staging = halo.staging.take(received.saturating_add(packed_size(&halo.sends)))?;
        let (incoming, outgoing) = staging.split_at_mut(received);
        let raw = |bytes: &mut [u8]| RawBuffer::contiguous(bytes.as_mut_ptr(), bytes.len());

        // Only the scope's operations use `staging` until the scope has ended, also in a panic.
        let result = self.scope(|scope| {
            for (part, bytes) in packed(&halo.receives, incoming) {
                // SAFETY: these bytes of `staging` belong to this part alone.
                unsafe { scope.recv_part::<T>(part, &raw(bytes)) }?;
            }
            for (part, bytes) in packed(&halo.sends, outgoing) {
                let items = halo.locate(part, array.as_mut_ptr())?;
                // SAFETY: the part lies within the array, and has as many bytes as `bytes`. Those
                // belong to this part alone.
                unsafe {
                    items.pack(0, bytes.as_mut_ptr(), bytes.len());
                    scope.send_part::<T>(part, &raw(bytes))?;
                }
            }
            // If the system refuses the thread, the end of the scope moves the parts.
            let _progress =
                halo.has_offloaded_part(self).then(|| self.endpoint().keep_progressing());
            Ok(compute(array))
        })?;

        for (part, bytes) in packed(&halo.receives, incoming) {
            let items = halo.locate(part, array.as_mut_ptr())?;
            // SAFETY: the part lies within the array, and has as many bytes as `bytes`. Any bits
            // are valid items.
            unsafe { items.unpack(0, bytes.as_ptr(), bytes.len()) };
        }
        halo.staging.put_back(staging);
        Ok(result)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a halo [exchange](Communicator::exchange). The end of the scope waits for it. If an
    /// argument is invalid, no part of the exchange starts.
    pub fn exchange<T: Plain>(&self, halo: &Halo<T>, array: &'scope mut [T]) -> Result<()> {
        halo.validate(self.communicator(), array.len())?;
        let array = array.as_mut_ptr();
        for part in moving(&halo.receives) {
            // SAFETY: the array is borrowed mutably for the scope, and no other part overlaps this.
            unsafe { self.recv_part::<T>(part, &halo.locate(part, array)?) }?;
        }
        for part in moving(&halo.sends) {
            // SAFETY: the array is borrowed for the scope, and no received part overlaps this.
            unsafe { self.send_part::<T>(part, &halo.locate(part, array)?) }?;
        }
        Ok(())
    }

    /// # Safety
    /// The memory of `buffer` stays valid, and nothing else uses it, until the scope ends.
    unsafe fn recv_part<T: Plain>(&self, part: &Part, buffer: &RawBuffer) -> Result<()> {
        let (communicator, Some(from)) = (self.communicator(), part.peer) else { return Ok(()) };
        let from = communicator.pattern(Senders::One(from), Some(part.tag))?;
        let content = Content::of_halo_part::<T>(&part.layout);
        // SAFETY: the caller's promise.
        self.requests.add(unsafe { RawRequest::recv(communicator, buffer, content, from) }?);
        Ok(())
    }

    /// # Safety
    /// The memory of `data` stays valid and unchanged until the scope ends.
    unsafe fn send_part<T: Plain>(&self, part: &Part, data: &RawBuffer) -> Result<()> {
        let to = part.envelope::<T>(self.communicator())?;
        // SAFETY: the caller's promise.
        self.requests.add(unsafe { RawRequest::send(self.communicator(), data, to) }?);
        Ok(())
    }
}
