//! Puts, gets and atomic updates: their checks, and the way that each takes.

use crate::{
    Member, Target, Update, Window,
    control::{Watch, gone_with_lock},
    update::{Action, Effect, Operands, Stage},
};
use ringbell_collectives::{Data, Error, Result};
use ringbell_transport::{Direction, racy_copy_between};
use ringbell_typecache::{Datatype, Element, RawBuffer};
use std::{ops::Range, ptr};

/// Every piece of the target costs the link a request of its own. So a layout of many short ones is
/// packed, and scattered by the target.
const FEW_PIECES: usize = 64;
const LONG_PIECE: usize = 256;
/// Most updates are over within this many looks.
const SPINS: usize = 200;

/// An access that has passed its checks.
pub(crate) struct Access<'a> {
    pub effect: Effect,
    pub given: Option<&'a RawBuffer>,
    pub fetched: Option<&'a RawBuffer>,
    pub theirs: &'a RawBuffer,
    /// The packed bytes of `theirs` that it covers.
    pub bytes: usize,
}

impl Access<'_> {
    pub fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let (bytes, chunk) = (self.bytes, self.effect.chunk());
        (0..bytes).step_by(chunk).map(move |start| start..bytes.min(start + chunk))
    }
}

fn buffer(data: Data) -> Result<RawBuffer> {
    Ok(RawBuffer::new(data.base, data.count, data.datatype)?)
}

/// The length of both sides, if they are the same run.
#[inline(always)]
fn plain_length(data: &Data, target: &Target) -> Option<usize> {
    let plain = data.datatype.is_dense() && target.datatype.is_dense();
    let bytes = data.count.checked_mul(data.datatype.size())?;
    (plain && target.count.checked_mul(target.datatype.size())? == bytes).then_some(bytes)
}

fn check_fit(from: (&str, &RawBuffer), to: (&str, &RawBuffer)) -> Result<()> {
    let ((from, has), (to, takes)) = ((from.0, from.1.len()), (to.0, to.1.len()));
    if has <= takes {
        return Ok(());
    }
    Err(Error::Count(format!(
        "the {from} has {has} bytes and the {to} only {takes}: give both sides the same length"
    )))
}

fn check_writable(count: usize, datatype: &Datatype) -> Result<()> {
    if datatype.overlaps_itself(count) {
        let remedy = "names some bytes twice: write through a layout that does not overlap itself";
        return Err(Error::Buffer(format!("{count} of {datatype} {remedy}")));
    }
    Ok(())
}

impl Window {
    /// The bytes of a member's part that a target names, at the addresses of [`Member::address`].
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

    /// # Safety
    /// The origin can be read, and is not written, until it is released.
    #[inline]
    pub unsafe fn put(&self, origin: Data, target: Target) -> Result<()> {
        let Target { rank, displacement, .. } = target;
        // SAFETY: the caller's promise.
        unsafe {
            match plain_length(&origin, &target) {
                Some(bytes) if self.try_put(origin.base, bytes, rank, displacement) => Ok(()),
                _ => self.copy(Direction::ToPeer, origin, target),
            }
        }
    }

    /// # Safety
    /// The result can be written, and is not otherwise used, until it is released.
    #[inline]
    pub unsafe fn get(&self, result: Data, target: Target) -> Result<()> {
        let Target { rank, displacement, .. } = target;
        // SAFETY: the caller's promise.
        unsafe {
            match plain_length(&result, &target) {
                Some(bytes) if self.try_get(result.base, bytes, rank, displacement) => Ok(()),
                _ => self.copy(Direction::FromPeer, result, target),
            }
        }
    }

    /// # Safety
    /// As for `put` or `get`.
    unsafe fn copy(&self, direction: Direction, data: Data, target: Target) -> Result<()> {
        let (ours, theirs) = (&buffer(data)?, &self.locate(&target)?);
        let (access, from, to) = if direction == Direction::ToPeer {
            check_fit(("origin", ours), ("target", theirs))?;
            check_writable(target.count, target.datatype)?;
            let (effect, bytes) = (Effect::PUT, ours.len());
            (Access { effect, given: Some(ours), fetched: None, theirs, bytes }, ours, theirs)
        } else {
            check_fit(("target", theirs), ("origin", ours))?;
            check_writable(data.count, data.datatype)?;
            let (effect, bytes) = (Effect::GET, theirs.len());
            (Access { effect, given: None, fetched: Some(ours), theirs, bytes }, theirs, ours)
        };
        let member = self.admit(target.rank)?;
        if member.mapped || access.bytes == 0 {
            // SAFETY: the caller's promise, and the other side lies in the window.
            unsafe { racy_copy_between(from, to, access.bytes) };
            self.note_store();
            return Ok(());
        }
        let direct =
            !self.dynamic && (theirs.piece_count() <= FEW_PIECES || theirs.gathers(LONG_PIECE));
        // SAFETY: as above.
        unsafe {
            if direct && self.transfer(member, direction, ours, &access)? {
                return Ok(());
            }
            self.delegate(member, &access)
        }
    }

    /// Updates each element of the target atomically, and fetches what it was.
    ///
    /// # Safety
    /// The origin can be read during the call. The result is as for `get`.
    pub unsafe fn accumulate(
        &self,
        origin: Option<Data>,
        result: Option<Data>,
        target: Target,
        update: Update,
    ) -> Result<()> {
        let origin = origin.filter(|_| update != Update::Keep);
        if origin.is_none() && update != Update::Keep {
            return Err(Error::Buffer("this update needs an origin: give one".into()));
        }
        let theirs = &self.locate(&target)?;
        let (given, fetched) = (origin.map(buffer).transpose()?, result.map(buffer).transpose()?);
        let (given, fetched) = (given.as_ref(), fetched.as_ref());
        if let Some(given) = given {
            check_fit(("origin", given), ("target", theirs))?;
            check_writable(target.count, target.datatype)?;
        }
        if let Some((result, fetched)) = result.zip(fetched) {
            check_fit(("target", theirs), ("result", fetched))?;
            check_fit(("target", theirs), ("origin", given.unwrap_or(theirs)))?;
            check_writable(result.count, result.datatype)?;
        }
        let bytes = given.unwrap_or(theirs).len();
        if bytes == 0 {
            return self.admit(target.rank).map(drop);
        }
        let mut ours = [origin, result].into_iter().flatten();
        let element = (target.datatype.element())
            .filter(|&element| ours.all(|data| data.datatype.element() == Some(element)))
            .ok_or_else(|| {
                let remedy = "build the layouts of all its sides from one element type";
                Error::Reduction(format!("an atomic update mixes element types: {remedy}"))
            })?;
        let access =
            Access { effect: Effect::new(update, element)?, given, fetched, theirs, bytes };
        // SAFETY: the caller's promise, and the other side lies in the window.
        unsafe { self.update(self.admit(target.rank)?, &access) }
    }

    /// Stores `new` if the target has the bytes of `expected`, and fetches what it had.
    ///
    /// # Safety
    /// Each is valid for one element: `result` as for `get`, the others during the call.
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        element: Element,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let (datatype, bytes) = (&Datatype::of(element), element.size());
        let theirs = &self.locate(&Target { rank, displacement, count: 1, datatype })?;
        let one = |base: *const u8| RawBuffer::new(base.cast_mut(), 1, datatype);
        // No element is longer than two long doubles.
        let mut both = [0u8; 2 * 32];
        let given = RawBuffer::contiguous(both[..2 * bytes].as_mut_ptr(), 2 * bytes);
        let packed = given.as_contiguous().expect("one run");
        let (effect, fetched) = (Effect { action: Action::Swap, element }, one(result)?);
        let access = Access { effect, given: Some(&given), fetched: Some(&fetched), theirs, bytes };
        // SAFETY: the caller's promise, and the other side lies in the window.
        unsafe {
            one(new)?.pack(0, packed, bytes);
            one(expected)?.pack(0, packed.add(bytes), bytes);
            self.update(self.admit(rank)?, &access)
        }
    }

    /// # Safety
    /// As for `accumulate`, and `theirs` lies in the member's part.
    pub(crate) unsafe fn update(&self, member: &Member, access: &Access) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if member.mapped {
                access.chunks().try_for_each(|chunk| self.update_in_place(member, access, chunk))
            } else {
                self.delegate(member, access)
            }
        }
    }

    /// # Safety
    /// As for `update`, and the member's part is mapped.
    unsafe fn update_in_place(
        &self,
        member: &Member,
        access: &Access,
        chunk: Range<usize>,
    ) -> Result<()> {
        let mut stages = [Stage::uninit(); 2];
        let [given_stage, fetched_stage] = stages.each_mut().map(|s| s.as_mut_ptr().cast::<u8>());
        let packed = |buffer: Option<&RawBuffer>, stage| match buffer.map(RawBuffer::as_contiguous)
        {
            None => ptr::null_mut(),
            Some(None) => stage,
            Some(Some(start)) => start.wrapping_add(chunk.start),
        };
        let (given, fetched) =
            (packed(access.given, given_stage), packed(access.fetched, fetched_stage));
        if let Some(buffer) = access.given.filter(|_| given == given_stage) {
            // SAFETY: the chunk lies in the buffer, and fits the stage.
            unsafe { buffer.pack(chunk.start, given, chunk.len()) };
        }

        let control = member.control.as_ref().expect("a mapped part is on this machine");
        let (pieces, updater) = (access.theirs.pieces(chunk.clone()), self.endpoint().rank());
        // SAFETY: the caller's promise.
        let attempt = || unsafe {
            access.effect.apply(pieces.clone(), Operands { given, fetched }, (control, updater))
        };
        if !(0..SPINS).any(|_| attempt().map_err(|_| std::hint::spin_loop()).is_ok()) {
            let mut watch = Watch::default();
            self.endpoint().wait_until(|worker| match attempt() {
                Ok(()) => Some(Ok(())),
                Err(other) => (watch.is_due() && control.has_lost(other, worker))
                    .then(|| Err(gone_with_lock(other, worker))),
            })?;
        }

        self.note_store();
        if let Some(buffer) = access.fetched.filter(|_| fetched == fetched_stage) {
            // SAFETY: the chunk lies in the buffer, and the stage holds it.
            unsafe { buffer.unpack(chunk.start, fetched, chunk.len()) };
        }
        Ok(())
    }
}
