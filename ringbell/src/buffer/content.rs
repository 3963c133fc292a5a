//! What a buffer holds, and whether a message fits that.

use ringbell_transport::Status;

use crate::{Communicator, Datatype, ElementType, Error, ErrorKind, Plain, Result};

/// What a message must be, to be received into a buffer.
#[derive(Clone, Copy, Default)]
pub struct Content {
    pub element_type: ElementType,
    /// The packed size of an item. A message is a whole number of them.
    unit: usize,
    /// The message must be exactly one unit.
    exact: bool,
}

impl Content {
    #[inline]
    pub fn of_items<T: Plain>() -> Content {
        let unit = if T::DENSE { size_of::<T>() } else { T::datatype().size() };
        Content { element_type: T::element_type(), unit, exact: false }
    }

    /// A layout over a slice of `T`. Over bytes it only says where they lie, and they stay untyped.
    #[inline]
    pub fn of_layout<T: Plain>(layout: &Datatype) -> Content {
        if T::element_type() == ElementType::BYTES {
            return Content { element_type: ElementType::BYTES, unit: 1, exact: false };
        }
        Content { element_type: layout.element_type(), unit: layout.unit(), exact: false }
    }

    /// A part of a halo, whose message must fill it.
    #[inline]
    pub fn of_halo_part<T: Plain>(layout: &Datatype) -> Content {
        Content { unit: layout.size(), exact: true, ..Content::of_layout::<T>(layout) }
    }

    pub const VALUE: Content = Content { element_type: ElementType::VALUE, unit: 1, exact: false };

    #[inline]
    pub fn check(self, message: Status, communicator: &Communicator) -> Result<()> {
        let bytes = message.bytes;
        let whole = if self.exact { bytes == self.unit } else { bytes.is_multiple_of(self.unit) };
        if whole && self.has_type_of(message) || message.cancelled {
            return Ok(());
        }
        Err(self.refusal(message, communicator))
    }

    /// Checks a received message, and gives its status.
    #[inline]
    pub fn accept(self, message: Status, communicator: &Communicator) -> Result<crate::Status> {
        self.check(message, communicator)?;
        Ok(crate::Status::of_receive(message, communicator))
    }

    /// An empty message has no elements that could differ.
    #[inline]
    fn has_type_of(self, message: Status) -> bool {
        self.element_type.matches(ElementType(message.signature)) || message.bytes == 0
    }

    #[cold]
    fn refusal(self, message: Status, communicator: &Communicator) -> Error {
        let Content { element_type: wanted, unit, exact } = self;
        let Status { source, tag, bytes, signature, .. } = message;
        let source = communicator.inner().rank_of(source).unwrap_or(source);
        let sent = ElementType(signature);
        let fault = if !self.has_type_of(message) {
            format!("holds {sent}, but is received as {wanted}: use the same type at both ends")
        } else if exact {
            format!(
                "has {bytes} bytes, but its part of the halo has {unit}: give both ends layouts of \
                 the same size"
            )
        } else {
            format!(
                "holds {sent} and has {bytes} bytes, but is received as {wanted} in items of \
                 {unit} bytes: send whole items"
            )
        };
        Error::new(
            ErrorKind::Type,
            format!("the message from rank {source} with tag {tag} {fault}"),
        )
    }
}
