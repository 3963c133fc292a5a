//! Ranks and tags as users write them, and as the transport wants them.

use ringbell_transport::{self as transport, Envelope, Pattern};

use crate::{Communicator, ElementType, Error, ErrorKind, Result};

/// The wildcard: a receive or a probe matches any source, or any tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Any;

/// The destination of a message: a rank as a `usize`, or an `Option<usize>`.
///
/// `None` is the null rank, as at the edge of a grid. A send to it does nothing.
pub trait Destination: Copy + sealed::ToRank {}
impl Destination for usize {}
impl Destination for Option<usize> {}

/// The source that a receive accepts: a rank as a `usize`, an `Option<usize>`, or [`Any`].
///
/// `None` is the null rank. A receive from it returns at once and leaves its buffer alone.
pub trait Origin: Copy + sealed::ToSenders {}
impl Origin for usize {}
impl Origin for Option<usize> {}
impl Origin for Any {}

/// The tags that a receive accepts: one non-negative `i32`, or [`Any`].
pub trait Tags: Copy + sealed::ToTag {}
impl Tags for i32 {}
impl Tags for Any {}

pub(crate) use sealed::Senders;

mod sealed {
    use super::{Any, Destination};

    #[derive(Clone, Copy, Debug)]
    pub enum Senders {
        Nobody,
        One(usize),
        All,
    }

    pub trait ToRank {
        fn to_rank(self) -> Option<usize>;
    }

    impl<R: Into<Option<usize>>> ToRank for R {
        #[inline]
        fn to_rank(self) -> Option<usize> {
            self.into()
        }
    }

    pub trait ToSenders {
        fn to_senders(self) -> Senders;
    }

    impl<R: Destination> ToSenders for R {
        #[inline]
        fn to_senders(self) -> Senders {
            self.to_rank().map_or(Senders::Nobody, Senders::One)
        }
    }

    impl ToSenders for Any {
        #[inline]
        fn to_senders(self) -> Senders {
            Senders::All
        }
    }

    pub trait ToTag {
        fn to_tag(self) -> Option<i32>;
    }

    impl ToTag for i32 {
        #[inline]
        fn to_tag(self) -> Option<i32> {
            Some(self)
        }
    }

    impl ToTag for Any {
        #[inline]
        fn to_tag(self) -> Option<i32> {
            None
        }
    }
}

impl Communicator {
    /// `None` for the null rank.
    #[inline]
    pub(crate) fn envelope(
        &self,
        to: Option<usize>,
        tag: i32,
        of: ElementType,
    ) -> Result<Option<Envelope>> {
        check_tag(tag)?;
        let Some(to) = to else { return Ok(None) };
        let (context, rank) = (self.inner().context(), self.job_rank(to)?);
        Ok(Some(Envelope { context, rank, tag, signature: of.0 }))
    }

    /// `None` for the null rank.
    #[inline]
    pub(crate) fn pattern(&self, from: Senders, tag: Option<i32>) -> Result<Option<Pattern>> {
        tag.map_or(Ok(()), check_tag)?;
        let rank = match from {
            Senders::Nobody => return Ok(None),
            Senders::One(rank) => Some(self.job_rank(rank)?),
            Senders::All => None,
        };
        Ok(Some(Pattern { context: self.inner().context(), rank, tag }))
    }

    #[inline]
    pub(crate) fn job_rank(&self, rank: usize) -> Result<usize> {
        self.inner().job_rank(rank).ok_or_else(|| no_such_rank(rank, self))
    }
}

#[cold]
fn no_such_rank(rank: usize, communicator: &Communicator) -> Error {
    let peers = if communicator.inner().is_inter() { "remote group" } else { "communicator" };
    let size = communicator.inner().peers().size();
    let reason = format!("there is no rank {rank}: the {peers} has {size}, numbered from 0");
    Error::new(ErrorKind::Rank, reason)
}

#[inline]
fn check_tag(tag: i32) -> Result<()> {
    if tag < 0 {
        return Err(transport::Error::Tag(tag).into());
    }
    Ok(())
}
