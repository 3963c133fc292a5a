//! Checks of the arguments of an access, made at its origin.

use crate::{Target, Window};
use ringbell_collectives::{Data, Error, Result};
use ringbell_typecache::{Datatype, Element, RawBuffer};
use std::ptr;

static SIGNAL: Datatype = Datatype::of(Element::U64);

pub(crate) fn buffer(data: Data) -> Result<RawBuffer> {
    Ok(RawBuffer::new(data.base, data.count, data.datatype)?)
}

/// The length of an access, if both sides are contiguous and equally long.
#[inline(always)]
pub(crate) fn plain_length(data: &Data, target: &Target) -> Option<usize> {
    let plain = data.datatype.is_dense() && target.datatype.is_dense();
    let bytes = data.count.checked_mul(data.datatype.size())?;
    (plain && target.count.checked_mul(target.datatype.size())? == bytes).then_some(bytes)
}

pub(crate) fn check_fit(from: (&str, &RawBuffer), to: (&str, &RawBuffer)) -> Result<()> {
    let ((from, has), (to, takes)) = ((from.0, from.1.len()), (to.0, to.1.len()));
    if has <= takes {
        return Ok(());
    }
    Err(Error::Count(format!(
        "the {from} has {has} bytes and the {to} only {takes}: give both sides the same length"
    )))
}

pub(crate) fn check_writable(count: usize, datatype: &Datatype) -> Result<()> {
    if datatype.overlaps_itself(count) {
        let remedy = "names some bytes twice: write through a layout that does not overlap itself";
        return Err(Error::Buffer(format!("{count} of {datatype} {remedy}")));
    }
    Ok(())
}

/// The element type of an atomic update, which all its sides must have in common.
pub(crate) fn common_element(target: &Target, local: [Option<Data>; 2]) -> Result<Element> {
    let is_common = |&element: &Element| {
        local.iter().flatten().all(|data| data.datatype.element() == Some(element))
    };
    target.datatype.element().filter(is_common).ok_or_else(|| {
        let remedy = "build the layouts of all its sides from one element type";
        Error::Reduction(format!("an atomic update mixes element types: {remedy}"))
    })
}

impl Window {
    /// The bytes that a target names, at the addresses of `Member::address`. Fails unless they lie
    /// within the rank's part.
    pub(crate) fn locate(&self, target: &Target) -> Result<RawBuffer> {
        let &Target { rank, displacement, count, datatype } = target;
        let member = self.member(rank)?;
        let outside = |what: std::fmt::Arguments| {
            Error::OutsideWindow(format!(
                "an access at displacement {displacement} {what}, and rank {rank} exposes {} bytes \
                 in units of {}: keep it inside the window",
                member.bytes, member.unit
            ))
        };
        let too_far = || outside(format_args!("goes past the end of the address space"));
        let reach = datatype.reach(count).map_err(|_| too_far())?;
        if reach.is_empty() {
            return Ok(RawBuffer::contiguous(ptr::null_mut(), 0));
        }
        let offset = displacement.checked_mul(member.unit).ok_or_else(too_far)?;
        let [start, end] = [reach.start, reach.end].map(|edge| offset as i128 + edge as i128);
        if start < 0 || end > member.bytes as i128 {
            return Err(outside(format_args!("touches bytes {start}..{end}")));
        }
        let base = ptr::with_exposed_provenance_mut(member.address.wrapping_add(offset));
        Ok(RawBuffer::new(base, count, datatype)?)
    }

    /// Like [`Window::locate`], for an aligned word of 8 bytes.
    pub(crate) fn locate_signal(&self, rank: usize, displacement: usize) -> Result<RawBuffer> {
        let word = self.locate(&Target { rank, displacement, count: 1, datatype: &SIGNAL })?;
        if word.span(0..word.len()).start.is_multiple_of(size_of::<u64>()) {
            return Ok(word);
        }
        Err(Error::Buffer(format!(
            "the signal at displacement {displacement} of rank {rank} is not aligned: put it at a \
             multiple of 8 bytes"
        )))
    }
}
