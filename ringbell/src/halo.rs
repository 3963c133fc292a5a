//! Many transfers out of and into one array at once.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;

use ringbell_transport::Envelope;
use ringbell_typecache::RawBuffer;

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

impl<T: Plain> Halo<T> {
    /// Makes an empty plan for arrays of `len` items.
    pub fn new(len: usize) -> Halo<T> {
        Halo { len, sends: Vec::new(), receives: Vec::new(), items: PhantomData }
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

    fn locate(&self, part: &Part, array: *mut T) -> Result<RawBuffer> {
        Ok(RawBuffer::within(array, self.len, part.origin, 1, &part.layout)?)
    }
}

impl Communicator {
    /// Sends and receives all the parts of `array` that `halo` names, and waits for them.
    pub fn exchange<T: Plain>(&self, halo: &Halo<T>, array: &mut [T]) -> Result<()> {
        self.scope(|scope| scope.exchange(halo, array))
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a halo [exchange](Communicator::exchange). The end of the scope waits for it. If an
    /// argument is invalid, no part of the exchange starts.
    pub fn exchange<T: Plain>(&self, halo: &Halo<T>, array: &'scope mut [T]) -> Result<()> {
        if array.len() != halo.len {
            let reason = format!(
                "the halo was planned for an array of {} items, but this array has {}: pass its \
                 length to `Halo::new`",
                halo.len,
                array.len()
            );
            return Err(Error::new(ErrorKind::Buffer, reason));
        }
        let communicator = self.communicator();
        for part in halo.receives.iter().chain(&halo.sends) {
            part.envelope::<T>(communicator)?;
        }
        let array = array.as_mut_ptr();
        for part in &halo.receives {
            let Some(from) = part.peer else { continue };
            let from = communicator.pattern(Senders::One(from), Some(part.tag))?;
            let content = Content::of_halo_part::<T>(&part.layout);
            // SAFETY: the array is borrowed mutably for the scope, and no other part overlaps this.
            let receive = unsafe {
                RawRequest::recv(communicator, &halo.locate(part, array)?, content, from)
            }?;
            self.requests.add(receive);
        }
        for part in halo.sends.iter().filter(|part| part.peer.is_some()) {
            let to = part.envelope::<T>(communicator)?;
            // SAFETY: the array is borrowed for the scope, and no received part overlaps this.
            self.requests
                .add(unsafe { RawRequest::send(communicator, &halo.locate(part, array)?, to) }?);
        }
        Ok(())
    }
}
