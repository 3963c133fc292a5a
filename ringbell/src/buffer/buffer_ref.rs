//! Buffer references: where the data is. Users cannot name these traits, so every implementation is
//! in this folder, and the crate's `unsafe` code relies on what they promise.

use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::{Content, Division, refusal};
use crate::{Datatype, ElementType, Error, ErrorKind, Plain, Result};

/// `count` copies of `datatype` at `base`. They lie within their buffer and touch no padding. If
/// they came from [`Write`], no two of their bytes coincide. The same holds for `blocks`.
pub struct BufferRef {
    pub base: *mut u8,
    pub count: usize,
    pub datatype: Datatype,
    pub element_type: ElementType,
    /// False for a plain slice, whose `datatype` is that of its items.
    pub laid_out: bool,
    pub blocks: Option<Arc<Division>>,
}

impl BufferRef {
    #[inline]
    pub fn of_slice<T: Plain>(start: *mut T, len: usize) -> BufferRef {
        BufferRef {
            base: start.cast(),
            count: len,
            datatype: T::datatype(),
            element_type: T::element_type(),
            laid_out: false,
            blocks: None,
        }
    }

    /// The start and length of the plain slice that `buffer` must be.
    #[inline]
    pub fn slice<T: Plain>(buffer: Option<&BufferRef>) -> Result<(*mut T, usize)> {
        match buffer {
            Some(buffer) if !buffer.laid_out && buffer.blocks.is_none() => {
                Ok((buffer.base.cast(), buffer.count))
            }
            _ => Err(refusal(
                "a layout or a window needs a plain slice, array or `Vec`: to combine two \
                 layouts, nest their datatypes and make one `View`",
            )),
        }
    }

    /// `buffer`, which must be the data of one message.
    #[inline]
    pub fn single(buffer: Option<&BufferRef>) -> Result<&BufferRef> {
        let fault = match buffer {
            Some(buffer) if buffer.blocks.is_none() => return Ok(buffer),
            Some(_) => {
                "this argument is a single message, not a block for each rank: pass the buffer \
                 without `Blocks`"
            }
            None => "`InPlace` is not allowed for this argument: pass a buffer",
        };
        Err(refusal(fault))
    }

    /// Checks that data can move between this buffer and one of `theirs`. Two layouts over the same
    /// type of struct may pick different fields.
    pub fn check_same_elements(&self, theirs: ElementType) -> Result<()> {
        let ours = self.element_type;
        if ours.matches(theirs) {
            return Ok(());
        }
        let reason = format!(
            "one side of this call has elements of type {ours}, and the other of type {theirs}: \
             use layouts of the same elements"
        );
        Err(Error::new(ErrorKind::Type, reason))
    }

    #[inline]
    pub fn raw(&self) -> Result<RawBuffer> {
        Ok(RawBuffer::new(self.base, self.count, &self.datatype)?)
    }
}

/// Memory that may be read for as long as the buffer is borrowed. If the buffer is `Owned` or
/// `Borrowed`, that memory stays where it is when the buffer moves.
pub trait Read<T: Plain> {
    /// Whether it is `Blocks`.
    const UNEVEN: bool = false;

    /// `None` for `InPlace`.
    fn buffer_ref(&self) -> Result<Option<BufferRef>>;

    #[inline]
    fn content(&self) -> Content {
        Content::of_items::<T>()
    }

    #[inline]
    fn raw(&self) -> Result<RawBuffer> {
        BufferRef::single(self.buffer_ref()?.as_ref())?.raw()
    }
}

/// As [`Read`], for memory that may also be written.
pub trait Write<T: Plain>: Read<T> {
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>>;

    #[inline]
    fn raw_mut(&mut self) -> Result<RawBuffer> {
        BufferRef::single(self.buffer_mut()?.as_ref())?.raw()
    }
}

pub trait Sealed {}
