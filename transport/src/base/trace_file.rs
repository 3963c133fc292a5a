//! The one file of a job's timeline, in the JSON array form of the Trace Event Format.
//!
//! Each event has a line, and so has the closing bracket. A rank locks the file, and writes over the
//! last line. So the file is whole between writes, and a line that a crash has torn is dropped by
//! the next rank to write.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const FIRST_LINE: &str = r#"[{"ph":"M","name":"ringbell","pid":1,"args":{"epoch_ns":""#;
const LONGEST_LINE: usize = 1024;

pub(super) struct TraceFile {
    file: File,
    path: PathBuf,
}

/// The time of day, which is the one clock that machines have in common.
pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Removes what an earlier job wrote.
pub(crate) fn empty_trace(path: &Path) -> Result<(), String> {
    open(path).and_then(|file| file.set_len(0)).map_err(|error| unwritable(path, &error))
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file =
        options.read(true).write(true).create(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("RINGBELL_TRACE is {path:?}, which cannot be written ({error}): name another file")
}

impl TraceFile {
    /// Opens the file, and returns the epoch of its events, which the first rank to open it has
    /// chosen.
    pub(super) fn open(path: &Path) -> Result<(Self, Duration), String> {
        let file = open(path).map_err(|error| unwritable(path, &error))?;
        let file = Self { file, path: path.into() };
        let epoch = file.locked(|file, len| {
            if len == 0 {
                file.write_all_at(
                    format!("{FIRST_LINE}{}\"}}}}\n]", now().as_nanos()).as_bytes(),
                    0,
                )?;
            }
            let mut digits = [0; 24];
            file.read_at(&mut digits, FIRST_LINE.len() as u64)?;
            let nanos = String::from_utf8_lossy(&digits)
                .split('"')
                .next()
                .and_then(|text| text.parse().ok());
            nanos.ok_or_else(|| io::Error::other("something else writes to it"))
        })?;
        Ok((file, Duration::from_nanos(epoch)))
    }

    /// Appends events, each of which is preceded by a newline and a comma.
    pub(super) fn append(&self, mut events: Vec<u8>) -> Result<(), String> {
        events.extend(b"\n]");
        self.locked(|file, len| {
            let start = len.saturating_sub(LONGEST_LINE as u64);
            let tail = &mut [0; LONGEST_LINE][..(len - start) as usize];
            file.read_exact_at(tail, start)?;
            let last_line = tail.iter().rposition(|&byte| byte == b'\n');
            let at = start
                + last_line.ok_or_else(|| io::Error::other("something else writes to it"))? as u64;
            if len - at > events.len() as u64 {
                file.set_len(at)?;
            }
            file.write_all_at(&events, at).inspect_err(|_| {
                let _ = file.set_len(at).and_then(|()| file.write_all_at(b"\n]", at));
            })
        })
    }

    /// Runs `work` with the file locked, and passes it the length. On NFS, the lock is also what
    /// makes the length current.
    fn locked<T>(&self, work: impl FnOnce(&File, u64) -> io::Result<T>) -> Result<T, String> {
        let file = &self.file;
        let locked = rustix::io::retry_on_intr(|| {
            rustix::fs::flock(file, rustix::fs::FlockOperation::LockExclusive)
        });
        let result =
            locked.map_err(io::Error::from).and_then(|()| work(file, file.metadata()?.len()));
        let _ = file.unlock();
        result.map_err(|error| unwritable(&self.path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_writer_drops_a_torn_line() {
        let memory = rustix::fs::memfd_create("trace", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let path =
            PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&memory)));
        let [(first, epoch), (second, same)] = [(); 2].map(|()| TraceFile::open(&path).unwrap());
        assert_eq!(epoch, same);
        first.append(b"\n,{\"a\":1}\n,{\"a long one that is torn\":2}".into()).unwrap();
        first.file.set_len(first.file.metadata().unwrap().len() - 6).unwrap();
        second.append(b"\n,{\"b\":3}".into()).unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.ends_with("\"}}\n,{\"a\":1}\n,{\"b\":3}\n]"), "{text}");
    }
}
