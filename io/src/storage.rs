//! One rank's descriptor of a file, and the system calls on it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fs, io};

use crate::{Direction, Error, Mode, Result, lock};

pub(crate) struct Storage {
    file: fs::File,
    pub path: PathBuf,
    /// The locks of one descriptor merge, so it holds one at a time.
    locked: AtomicBool,
    /// Whether this rank has changed the file since it last synced it.
    dirty: AtomicBool,
    /// The last access's buffer, whose pages are mapped and may be registered.
    spare: Mutex<Vec<u8>>,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode) -> Result<Storage> {
        let mut options = fs::OpenOptions::new();
        options.read(mode.read).write(mode.write);
        options.create(mode.create).create_new(mode.create && mode.exclusive);
        let opened = options.open(path).and_then(|file| match file.metadata()?.is_dir() {
            true => Err(io::Error::from_raw_os_error(libc::EISDIR)),
            false => Ok(file),
        });
        let file = opened.map_err(|error| Error::system("open", path, error))?;
        let (locked, dirty, spare) = Default::default();
        Ok(Storage { file, path: path.into(), locked, dirty, spare })
    }

    fn explain<T>(&self, verb: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| Error::system(verb, &self.path, error))
    }

    /// For a call that has changed the file, or may have before it failed.
    fn changed(&self, verb: &str, result: io::Result<()>) -> Result<()> {
        self.dirty.store(true, Release);
        self.explain(verb, result)
    }

    /// At least `bytes` of any value.
    pub fn take_buffer(&self, bytes: usize) -> Vec<u8> {
        let spare = std::mem::take(&mut *lock(&self.spare));
        if spare.len() >= bytes { spare } else { vec![0; bytes] }
    }

    pub fn return_buffer(&self, buffer: Vec<u8>) {
        *lock(&self.spare) = buffer;
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.explain("measure", self.file.metadata())?.len())
    }

    /// Where reads end. A device has no size, and is taken to have no end.
    pub fn end(&self) -> Result<usize> {
        let metadata = self.explain("measure", self.file.metadata())?;
        Ok(if metadata.is_file() { metadata.len() as usize } else { usize::MAX })
    }

    /// Returns the bytes read, which are fewer only at the end of the file.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.file.read_at(&mut buffer[done..], (offset + done) as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => done += self.explain("read", result)?,
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.changed("write", self.file.write_all_at(data, offset as u64))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        match self.file.set_len(size) {
            // A device such as `/dev/null` is empty already.
            Err(error) if size == 0 && error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => self.changed("resize", result),
        }
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: it takes only numbers.
        match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as libc::off_t) } {
            0 => self.changed("preallocate", Ok(())),
            libc::EINTR => self.preallocate(size),
            errno => self.explain("preallocate", Err(io::Error::from_raw_os_error(errno))),
        }
    }

    pub fn sync(&self) -> Result<()> {
        if !self.dirty.swap(false, Acquire) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as `/dev/null` has nothing to store.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => self.explain("sync", result).inspect_err(|_| self.dirty.store(true, Release)),
        }
    }

    /// Closes a copy of the descriptor. NFS sends its writes then, and only then finds a full disk.
    pub fn flush(&self) -> Result<()> {
        let copy = self.explain("close", self.file.try_clone())?.into_raw_fd();
        // SAFETY: nothing else owns the copy.
        self.explain("close", succeeded(unsafe { libc::close(copy) }))
    }

    /// Locks bytes against other descriptors, on any machine. `None` if they are locked already.
    pub fn try_lock(&self, range: Range<usize>, direction: Direction) -> Result<Option<Lock<'_>>> {
        if self.locked.swap(true, Acquire) {
            return Ok(None);
        }
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        let result = self.set_lock(libc::F_OFD_SETLK, kind, range);
        let Err(error) = result else { return Ok(Some(Lock(self))) };
        self.locked.store(false, Release);
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::EACCES | libc::EINTR) => Ok(None),
            _ => self.explain("lock", Err(error)),
        }
    }

    /// Waits for a lock of the whole file. The caller keeps this rank's other threads out.
    pub fn lock(&self) -> Result<Lock<'_>> {
        loop {
            match self.set_lock(libc::F_OFD_SETLKW, libc::F_WRLCK, WHOLE_FILE) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return self.explain("lock", result).map(|()| Lock(self)),
            }
        }
    }

    fn set_lock(&self, command: c_int, kind: c_int, range: Range<usize>) -> io::Result<()> {
        let lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as _,
            l_len: range.len() as _,
            l_pid: 0,
        };
        // SAFETY: these commands read one `flock`.
        succeeded(unsafe { libc::fcntl(self.file.as_raw_fd(), command, &lock) })
    }
}

/// For `fcntl`, a length of 0 has no end.
const WHOLE_FILE: Range<usize> = 0..0;

fn succeeded(status: c_int) -> io::Result<()> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Unlocks the file when it is dropped.
pub(crate) struct Lock<'a>(&'a Storage);

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // If this fails, closing the file unlocks it.
        let _ = self.0.set_lock(libc::F_OFD_SETLK, libc::F_UNLCK, WHOLE_FILE);
        self.0.locked.store(false, Release);
    }
}
