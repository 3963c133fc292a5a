//! Puts, gets and atomic updates: where callers vouch for their buffers, and which path each takes.
#![allow(unsafe_code)]

use crate::{
    Member, Signal, Target, Update, Window,
    command::StreamCommand,
    control::{LivenessTimer, Words, abandoned_lock_error},
    device::{RemoteWords, WordAccess},
    target_state::Mark,
    update::{Action, CHUNK, Effect, Operands, Stage, word_size},
    validate::{buffer, check_fit, check_writable, common_element, plain_length},
};
use ringbell_collectives::{Data, Error, Result};
use ringbell_transport::{
    self as transport, Atomic, Direction, Envelope, Mode, RemoteKey, Request, Started, Worker,
    racy_copy_between,
};
use ringbell_typecache::{Datatype, Element, Op, RawBuffer};
use std::{marker::PhantomData, ops::Range, ptr, sync::atomic::Ordering::SeqCst};

/// Each piece of the target costs a remote write or read of its own. So a layout of many short
/// pieces is packed, and scattered by the target.
const FEW_PIECES: usize = 64;
const LONG_PIECE: usize = 256;
/// Up to this length, two more copies of a put cost less than a system call.
const SHORT_PUT: usize = 8 << 10;
/// Attempts at a part's update lock before the wait loop takes over. Most updates end sooner.
const SPINS: usize = 200;

/// An access that has passed its checks. Only this module makes one, from buffers that a caller
/// has vouched for and from bytes that lie in the window. So the code that carries it out is safe.
pub(crate) struct Access<'a> {
    effect: Effect,
    operand: Option<&'a RawBuffer>,
    fetched: Option<&'a RawBuffer>,
    remote: &'a RawBuffer,
    /// The packed bytes of `remote` that it covers.
    bytes: usize,
}

impl<'a> Access<'a> {
    pub fn effect(&self) -> Effect {
        self.effect
    }

    pub fn target(&self) -> &RawBuffer {
        self.remote
    }

    pub fn fetches(&self) -> bool {
        self.fetched.is_some()
    }

    /// The access as a stream, if it is long and suits one. An update suits only a `borrowed` part,
    /// whose update lock no other process takes.
    pub fn as_stream(&self, borrowed: bool) -> Option<StreamCommand> {
        let suits = self.bytes > CHUNK
            && !self.fetches()
            && self.effect.streams()
            && (borrowed || matches!(self.effect.action, Action::Put));
        let target = suits.then(|| self.remote.pieces(0..self.bytes).next())??;
        (target.len == self.bytes).then_some(StreamCommand { effect: self.effect, target })
    }

    /// Starts to send the operand of a stream. The access must not be released before that is done.
    pub fn send_operand(&self, to: Envelope, worker: &mut Worker) -> transport::Result<Request> {
        let operand = self.operand.expect("a stream has an operand");
        // SAFETY: the buffer is lent until it is released. A window that is dropped early aborts its
        // connections.
        unsafe { worker.start_send(operand, to, Mode::Standard) }
    }

    /// The ranges of packed bytes that one command, or one hold of the update lock, covers.
    pub fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let (bytes, chunk) = (self.bytes, self.effect.chunk());
        (0..bytes).step_by(chunk).map(move |start| start..bytes.min(start + chunk))
    }

    /// Appends the packed operand of a chunk, if the access has an operand.
    pub fn pack_operand(&self, chunk: Range<usize>, out: &mut Vec<u8>) {
        if let Some(operand) = self.operand {
            let (at, len) = (out.len(), self.effect.operand_len(chunk.len()));
            assert!(chunk.start + len <= operand.len());
            out.resize(at + len, 0);
            // SAFETY: the operand can be read during the call, and `out` has the room.
            unsafe { operand.pack(chunk.start, out[at..].as_mut_ptr(), len) };
        }
    }

    /// Where the old bytes of a chunk go, if the access fetches them.
    pub fn result(&self, chunk: Range<usize>) -> Option<ResultBuffer> {
        self.fetched.map(|buffer| ResultBuffer { buffer: buffer.clone(), chunk })
    }

    /// Starts a put or a get as a remote write or read. The connection must be open.
    pub fn start_transfer(&self, to: &Member, worker: &mut Worker) -> transport::Result<Started> {
        let direction =
            if self.operand.is_some() { Direction::ToPeer } else { Direction::FromPeer };
        let local = self.operand.or(self.fetched).expect("a put or a get");
        // SAFETY: the buffer is lent until it is released, and `remote` lies in the member's part.
        // A window that is dropped early aborts its connections.
        unsafe {
            worker.start_transfer(to.job_rank, direction, local, self.remote, self.bytes, to.key)
        }
    }

    /// The update as an atomic on the part with that key, if a device has one for it.
    pub fn as_atomic(&self, key: RemoteKey) -> Option<DeviceAtomic<'_>> {
        if self.bytes != 8 || word_size(self.effect.element) != Some(8) {
            return None;
        }
        let word = |buffer: &RawBuffer| {
            buffer.pieces(0..8).next().filter(|piece| piece.len == 8).map(|piece| piece.address)
        };
        let address = word(self.remote).filter(|address| address.is_multiple_of(8))?;
        let old = self.fetched.map_or(Some(0), word)?;
        let mut operands = [0u64; 2];
        if let Some(operand) = self.operand {
            // SAFETY: the operand can be read during the call, and has at most two words.
            unsafe { operand.pack(0, operands.as_mut_ptr().cast(), self.effect.operand_len(8)) };
        }
        let atomic = match self.effect.action {
            // Adding 0 would not do for a read: its write could undo a store of the target's.
            Action::Reduce(Op::Sum, _) => Atomic::FetchAdd(operands[0]),
            Action::Swap => Atomic::CompareSwap { expected: operands[1], new: operands[0] },
            _ => return None,
        };
        let old = ptr::with_exposed_provenance_mut(old);
        Some(DeviceAtomic { atomic, address, key, old, access: PhantomData })
    }
}

/// An [`Access`] that the target's device can do.
pub(crate) struct DeviceAtomic<'a> {
    atomic: Atomic,
    address: usize,
    key: RemoteKey,
    /// The caller's result, or null.
    old: *mut u64,
    access: PhantomData<&'a RawBuffer>,
}

impl DeviceAtomic<'_> {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn start(&self, to: &Member, worker: &mut Worker) -> transport::Result<Started> {
        // SAFETY: as in `Access::start_transfer`.
        unsafe { worker.start_atomic(to.job_rank, self.atomic, self.address, self.key, self.old) }
    }
}

/// A chunk of a caller's buffer that awaits fetched bytes. Its holder drops it before the access
/// is released.
pub(crate) struct ResultBuffer {
    buffer: RawBuffer,
    chunk: Range<usize>,
}

impl ResultBuffer {
    pub fn len(&self) -> usize {
        self.chunk.len()
    }

    pub fn store(self, bytes: &[u8]) {
        assert!(bytes.len() == self.len() && self.chunk.end <= self.buffer.len());
        // SAFETY: the buffer is lent until the access is released, and has the room.
        unsafe { self.buffer.unpack(self.chunk.start, bytes.as_ptr(), bytes.len()) };
    }
}

impl Window {
    /// Copies the origin buffer to the target.
    ///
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

    /// Copies the target into the result buffer.
    ///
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
        let (local, remote) = (&buffer(data)?, &self.locate(&target)?);
        let (access, from, to) = if direction == Direction::ToPeer {
            check_fit(("origin", local), ("target", remote))?;
            check_writable(target.count, target.datatype)?;
            let (effect, bytes) = (Effect::PUT, local.len());
            (Access { effect, operand: Some(local), fetched: None, remote, bytes }, local, remote)
        } else {
            check_fit(("target", remote), ("origin", local))?;
            check_writable(data.count, data.datatype)?;
            let (effect, bytes) = (Effect::GET, remote.len());
            (Access { effect, operand: None, fetched: Some(local), remote, bytes }, remote, local)
        };
        let member = self.admit(target.rank)?;
        if member.mapped || access.bytes == 0 {
            // SAFETY: the caller's promise, and the other side lies in the window.
            unsafe { racy_copy_between(from, to, access.bytes) };
            self.note_store();
            return Ok(());
        }
        // On one machine, a transfer is a copy by the kernel, which is slower than two through the ring.
        let batches = direction == Direction::ToPeer
            && (access.bytes <= SHORT_PUT || remote.as_contiguous().is_some())
            && member.control.is_some()
            && !member.access.is_locked();
        let direct = !self.dynamic
            && !batches
            && (remote.piece_count() <= FEW_PIECES || remote.gathers(LONG_PIECE));
        if direct && self.transfer(member, &access)? {
            return Ok(());
        }
        self.delegate(member, &access)
    }

    /// Puts, and then updates a word of the same target. The word never changes before the data.
    ///
    /// # Safety
    /// As for `put`.
    pub unsafe fn put_signal(
        &self,
        origin: Data,
        target: Target,
        signal_at: usize,
        signal: Signal,
    ) -> Result<()> {
        let remote = &self.locate_signal(target.rank, signal_at)?;
        // SAFETY: the caller's promise.
        unsafe { self.put(origin, target)? };
        // The signal may go as a command. Commands keep their order, but may overtake a transfer.
        // And the target of a dynamic window may refuse the data.
        let member = &self.members[target.rank];
        if self.dynamic {
            self.send_batch(member)?;
        }
        self.await_completion(member, |target| {
            if self.dynamic { target.issued } else { Mark { commands: 0, ..target.issued } }
        })?;

        let (update, mut value) = match signal {
            Signal::Set(value) => (Update::Replace, value),
            Signal::Add(value) => (Update::Reduce(Op::Sum), value),
        };
        let (effect, operand) =
            (Effect::new(update, Element::U64)?, RawBuffer::of_slice(&raw mut value, 1));
        let access =
            Access { effect, operand: Some(&operand), fetched: None, remote, bytes: operand.len() };
        // Not by the device, which would not wake a target that waits.
        self.update_by_processor(member, &access)?;
        self.send_batch(member)?;
        if member.mapped && member.control.is_some_and(|words| words.listeners().load(SeqCst) > 0) {
            self.endpoint().with(|worker| worker.wake(member.job_rank));
        }
        Ok(())
    }

    /// Updates each element of the target atomically, and fetches the old values into any result.
    ///
    /// # Safety
    /// The origin is as for `put`, but is free on return if there is a result. That is as for `get`.
    pub unsafe fn accumulate(
        &self,
        origin: Option<Data>,
        result: Option<Data>,
        target: Target,
        update: Update,
    ) -> Result<()> {
        let origin = origin.filter(|_| update != Update::Keep);
        if origin.is_none() && update != Update::Keep {
            return Err(Error::Buffer("this update needs an origin buffer: pass one".into()));
        }
        let remote = &self.locate(&target)?;
        let (operand, fetched) = (origin.map(buffer).transpose()?, result.map(buffer).transpose()?);
        let (operand, fetched) = (operand.as_ref(), fetched.as_ref());
        if let Some(operand) = operand {
            check_fit(("origin", operand), ("target", remote))?;
            check_writable(target.count, target.datatype)?;
        }
        if let Some((result, fetched)) = result.zip(fetched) {
            check_fit(("target", remote), ("result", fetched))?;
            check_fit(("target", remote), ("origin", operand.unwrap_or(remote)))?;
            check_writable(result.count, result.datatype)?;
        }
        let bytes = operand.unwrap_or(remote).len();
        if bytes == 0 {
            return self.admit(target.rank).map(drop);
        }
        let element = common_element(&target, [origin, result])?;
        let access =
            Access { effect: Effect::new(update, element)?, operand, fetched, remote, bytes };
        self.update(self.admit(target.rank)?, &access)
    }

    /// Stores `new` if the target equals `expected` to the bit, and fetches the old value.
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
        let remote = &self.locate(&Target { rank, displacement, count: 1, datatype })?;
        let one = |base: *const u8| RawBuffer::new(base.cast_mut(), 1, datatype);
        // No element is longer than two long doubles.
        let mut both = [0u8; 2 * 32];
        let operand = RawBuffer::contiguous(both[..2 * bytes].as_mut_ptr(), 2 * bytes);
        let packed = operand.as_contiguous().expect("one run");
        let (effect, fetched) = (Effect { action: Action::Swap, element }, one(result)?);
        let access =
            Access { effect, operand: Some(&operand), fetched: Some(&fetched), remote, bytes };
        // SAFETY: the caller's promise, and `both` has room for two elements.
        unsafe {
            one(new)?.pack(0, packed, bytes);
            one(expected)?.pack(0, packed.add(bytes), bytes);
        }
        self.update(self.admit(rank)?, &access)
    }

    fn update(&self, member: &Member, access: &Access) -> Result<()> {
        if member.words.is_some() && self.update_by_device(member, access)? {
            return Ok(());
        }
        self.update_by_processor(member, access)
    }

    fn update_by_processor(&self, member: &Member, access: &Access) -> Result<()> {
        if !member.mapped {
            return self.update_by_command(member, access);
        }
        if member.is_guarded() && access.effect.updates_words() {
            self.exclude_device(member)?;
        }
        access.chunks().try_for_each(|chunk| self.update_mapped(member, access, chunk))
    }

    fn update_mapped(&self, member: &Member, access: &Access, chunk: Range<usize>) -> Result<()> {
        let mut stages = [Stage::uninit(); 2];
        let [operand_stage, fetched_stage] = stages.each_mut().map(|s| s.as_mut_ptr().cast::<u8>());
        let packed = |buffer: Option<&RawBuffer>, stage| match buffer.map(RawBuffer::as_contiguous)
        {
            None => ptr::null_mut(),
            Some(None) => stage,
            Some(Some(start)) => start.wrapping_add(chunk.start),
        };
        let (operand, fetched) =
            (packed(access.operand, operand_stage), packed(access.fetched, fetched_stage));
        if let Some(buffer) = access.operand.filter(|_| operand == operand_stage) {
            // SAFETY: the chunk lies in the buffer, and fits the stage.
            unsafe { buffer.pack(chunk.start, operand, chunk.len()) };
        }

        let control = member.control.as_ref().expect("a mapped part is on this machine");
        let (pieces, updater) = (access.remote.pieces(chunk.clone()), self.endpoint().rank());
        // SAFETY: the member's part is mapped, and the operands hold the chunk.
        let attempt = || unsafe {
            access.effect.apply(pieces.clone(), Operands { operand, fetched }, (control, updater))
        };
        if !(0..SPINS).any(|_| attempt().map_err(|_| std::hint::spin_loop()).is_ok()) {
            let mut timer = LivenessTimer::default();
            self.endpoint().wait_until(|worker| match attempt() {
                Ok(()) => Some(Ok(())),
                Err(other) => {
                    worker.poll_again();
                    (timer.is_due() && control.is_abandoned_by(other, worker))
                        .then(|| Err(abandoned_lock_error(other, worker)))
                }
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

/// Accesses to the lock words of a member that has [`RemoteWords`].
impl Window {
    /// Starts the accesses, waits for all, and returns the word that each has fetched. One that the
    /// transport refuses gives `None`.
    pub(crate) fn access_words<const N: usize>(
        &self,
        member: &Member,
        accesses: [WordAccess; N],
    ) -> Result<[Option<u64>; N]> {
        // A `Join` writes one of these bytes.
        let mut words = [u64::MAX; N];
        let (first, mut started) = (words.as_mut_ptr(), [false; N]);
        for (index, access) in accesses.into_iter().enumerate() {
            // SAFETY: the word outlives the wait below, and an error has waited too.
            started[index] = unsafe { self.start_word_access(member, access, first.add(index))? };
        }
        self.await_completion(member, |target| target.issued)?;
        Ok(std::array::from_fn(|index| started[index].then_some(words[index])))
    }

    /// Starts to add to `device_locks`. The transport refuses no atomic once it has taken one.
    pub(crate) fn add_to_locks(&self, member: &Member, weight: u64) -> Result<()> {
        // SAFETY: an atomic needs no room for its result.
        unsafe { self.start_word_access(member, WordAccess::AddLocks(weight), ptr::null_mut()) }
            .map(drop)
    }

    /// Returns false if the transport refuses.
    ///
    /// # Safety
    /// `word` is valid until the access is complete. For `AddLocks` it may be null.
    unsafe fn start_word_access(
        &self,
        member: &Member,
        access: WordAccess,
        word: *mut u64,
    ) -> Result<bool> {
        let RemoteWords { address, key } = member.words.expect("its device does atomics");
        let peer = member.job_rank;
        let start = |worker: &mut Worker| {
            let (direction, offset, bytes) = match access {
                WordAccess::Join => {
                    (Direction::ToPeer, Words::DEVICE_USERS + self.communicator.rank(), 1)
                }
                WordAccess::ReadMode => (Direction::FromPeer, Words::MODE, 8),
                WordAccess::ReadQueuedLocks => (Direction::FromPeer, Words::QUEUED_LOCKS, 8),
                WordAccess::AddLocks(weight) => {
                    let (add, locks) = (Atomic::FetchAdd(weight), address + Words::DEVICE_LOCKS);
                    // SAFETY: the caller's promise, and the member has exposed its lock words.
                    return unsafe { worker.start_atomic(peer, add, locks, key, word) };
                }
            };
            let [ours, theirs] = [word.cast(), ptr::without_provenance_mut(address + offset)]
                .map(|start| RawBuffer::contiguous(start, bytes));
            // SAFETY: as above.
            unsafe { worker.start_transfer(peer, direction, &ours, &theirs, bytes, Some(key)) }
        };
        self.with_room(member, |client, worker| {
            Some(start(worker).map(|started| client.activate(peer).add_transfer(started)))
        })
    }
}
