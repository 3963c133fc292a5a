//! An open file, and the calls on it that move no data.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use ringbell_collectives::Communicator;

use crate::error::Verdict;
use crate::options::Tuning;
use crate::shared_counter::SharedCounter;
use crate::storage::Storage;
use crate::{Error, ErrorKind, Hints, Mode, Result, View, lock};

/// A file that the ranks of a communicator have opened together. A collective call on it that fails
/// on one rank fails on all.
pub struct File {
    /// A duplicate, whose messages are all the file's.
    pub(crate) communicator: Communicator,
    pub(crate) storage: Arc<Storage>,
    pub(crate) mode: Mode,
    /// The program may change its directory while the file is open.
    absolute: PathBuf,
    pub(crate) state: Mutex<State>,
    pub(crate) shared: Mutex<SharedCounter>,
    /// Each started access has a clone until it ends.
    pub(crate) started: Arc<()>,
    /// The first error of a started access whose outcome nobody asked for.
    pub(crate) unreported: Arc<OnceLock<Error>>,
}

pub(crate) struct State {
    pub view: View,
    /// The individual file pointer.
    pub position: u64,
    pub atomic: bool,
    pub tuning: Arc<Tuning>,
    /// How many collective accesses there have been.
    pub sequence: u32,
}

/// What a rank says in a collective call.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Vote {
    verdict: Verdict,
    same: u64,
    own: [u64; 2],
}

/// Gives every rank's numbers. Fails on all ranks if `own` has on any, or if they differ in `same`,
/// which is an argument's name and its value.
fn agree(
    communicator: &Communicator,
    path: &Path,
    (name, same): (&str, u64),
    own: Result<[u64; 2]>,
) -> Result<Vec<[u64; 2]>> {
    let vote = Vote { verdict: Verdict::of(&own), same, own: *own.as_ref().unwrap_or(&[0; 2]) };
    let votes = communicator.allgather_value(vote)?;
    own?;
    Verdict::check(votes.iter().map(|vote| vote.verdict), path)?;
    if let Some(rank) = votes.iter().position(|vote| vote.same != votes[0].same) {
        let cause = format!("ranks 0 and {rank} differ in the {name}; pass the same on all ranks");
        return Err(Error::new(ErrorKind::NotSame, path, cause));
    }
    Ok(votes.iter().map(|vote| vote.own).collect())
}

/// For a call with no argument that the ranks must agree on.
pub(crate) const ANY: (&str, u64) = ("call", 0);

/// Deletes a file. It is not collective.
pub fn delete(path: &Path) -> Result<()> {
    std::fs::remove_file(path).map_err(|error| Error::system("delete", path, error))
}

impl File {
    /// Opens a file, with a view of all its bytes. Collective.
    pub fn open(parent: &Communicator, path: &Path, mode: Mode, hints: Hints) -> Result<File> {
        parent.check_intra()?;
        let communicator = parent.dup()?;
        let endpoint = communicator.endpoint();
        let own = match mode.contradiction() {
            Some(cause) => Err(Error::new(ErrorKind::Mode, path, cause)),
            None => Ok([endpoint.machine_of(endpoint.rank()) as u64, 0]),
        };
        let machines = agree(&communicator, path, ("mode", mode.bits()), own)?;
        let tuning = Tuning::new(&Vec::from_iter(machines.iter().map(|[machine, _]| *machine)));

        // Only rank 0 creates the file, and it does so before any other looks for it.
        let mut storage = None;
        let mut open = |mode: Mode| {
            let opened = storage.insert(Storage::open(path, mode)?);
            Ok([if mode.append { opened.size()? } else { 0 }, fastrand::u64(..)])
        };
        let is_first = communicator.rank() == 0;
        let own = if is_first { open(mode) } else { Ok([0; 2]) };
        let [position, nonce] = agree(&communicator, path, ANY, own)?[0];
        let existing = Mode { create: false, append: false, ..mode };
        agree(&communicator, path, ANY, if is_first { Ok([0; 2]) } else { open(existing) })?;

        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        // Ranks may reach the file through different links, and must all find one counter beside it.
        let resolved = path.canonicalize().unwrap_or_else(|_| absolute.clone());
        let (view, tuning) = (View::default(), Arc::new(tuning));
        let file = File {
            storage: Arc::new(storage.expect("every rank has opened it")),
            mode,
            state: Mutex::new(State { view, position, atomic: false, tuning, sequence: 0 }),
            shared: SharedCounter::new(&resolved, nonce, communicator.size(), position).into(),
            started: Arc::default(),
            unreported: Arc::default(),
            absolute,
            communicator,
        };
        file.set_hints(hints).map(|()| file)
    }

    pub(crate) fn agree(&self, same: (&str, u64), own: Result<[u64; 2]>) -> Result<Vec<[u64; 2]>> {
        agree(&self.communicator, self.path(), same, own)
    }

    /// Returns once all ranks have come, and fails on all if `result` has on any.
    fn confirm(&self, same: (&str, u64), result: Result<()>) -> Result<()> {
        self.agree(same, result.map(|()| [0; 2])).map(drop)
    }

    /// Has rank 0 alone do something for all.
    fn on_first_rank(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.confirm(ANY, if self.communicator.rank() == 0 { act() } else { Ok(()) })
    }

    /// An error that names this file.
    pub fn refuse<T>(&self, kind: ErrorKind, cause: impl Display) -> Result<T> {
        Err(Error::new(kind, self.path(), cause))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.mode.write {
            true => Ok(()),
            false => self.refuse(ErrorKind::ReadOnly, "it is read-only; open it for writing"),
        }
    }

    pub(crate) fn check_not_sequential(&self) -> Result<()> {
        let cause = "it is open in sequential mode; read or write at the shared file pointer";
        if self.mode.sequential { self.refuse(ErrorKind::Unsupported, cause) } else { Ok(()) }
    }

    /// Waits for this rank's started accesses, and then for all ranks. Collective, and the last call.
    /// It also fails if a started access has, and its outcome was dropped unread.
    pub fn close(&self) -> Result<()> {
        let is_idle = || Arc::strong_count(&self.started) == 1;
        self.communicator.endpoint().wait_until(|_| is_idle().then_some(()));
        let flushed = self
            .confirm(ANY, self.unreported.get().cloned().map_or_else(|| self.storage.flush(), Err));
        lock(&self.shared).remove();
        match self.mode.delete_on_close {
            true => flushed.and(self.on_first_rank(|| delete(&self.absolute))),
            false => flushed,
        }
    }

    /// The name under which this rank opened it.
    pub fn path(&self) -> &Path {
        &self.storage.path
    }

    /// The ranks that opened it.
    pub fn communicator(&self) -> &Communicator {
        &self.communicator
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    /// Cuts it off, or extends it with zeros. Collective.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.check_resize(size)?;
        self.on_first_rank(|| self.storage.set_size(size))
    }

    /// Reserves disk space for its first `size` bytes, and extends it if it is shorter. Collective.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.check_resize(size)?;
        self.on_first_rank(|| self.storage.preallocate(size))
    }

    fn check_resize(&self, size: u64) -> Result<()> {
        let allowed = match i64::try_from(size) {
            Ok(_) => self.check_writable().and(self.check_not_sequential()),
            Err(_) => self.refuse(ErrorKind::Argument, "pass a size from 0 to 2^63 - 1"),
        };
        self.confirm(("size", size), allowed)
    }

    /// Returns once all ranks' writes are on the storage device. Collective.
    pub fn sync(&self) -> Result<()> {
        self.confirm(ANY, self.storage.sync())
    }

    /// Whether accesses that overlap take effect one after the other.
    pub fn is_atomic(&self) -> bool {
        lock(&self.state).atomic
    }

    /// Turns atomic mode on or off. Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.confirm(("atomicity", atomic.into()), Ok(()))?;
        lock(&self.state).atomic = atomic;
        Ok(())
    }

    /// The hints in effect, none of which is `None`.
    pub fn hints(&self) -> Hints {
        lock(&self.state).tuning.hints()
    }

    /// Tunes later collective accesses. Collective.
    pub fn set_hints(&self, hints: Hints) -> Result<()> {
        let first = self.communicator.allgather_value(hints.encode())?[0];
        Arc::make_mut(&mut lock(&self.state).tuning).apply(first);
        Ok(())
    }
}
