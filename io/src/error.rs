//! What can go wrong with a file, and how the other ranks of a collective call learn of it.

use std::path::Path;
use std::{fmt, io};

use bytemuck::{Pod, Zeroable};
use ringbell_collectives as collectives;

/// The result of a call on a file.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call on a file failed.
#[derive(Clone, Debug)]
pub enum Error {
    /// The call or the system refused.
    File {
        /// The sort of the refusal.
        kind: ErrorKind,
        /// The system's error number, or 0.
        errno: i32,
        /// Names the file and the cause.
        message: String,
    },
    /// A message between the file's ranks could not be sent or received.
    Communication(collectives::Error),
}

macro_rules! kinds {
    ($($kind:ident $summary:literal,)*) => {
        /// The sorts of [`Error::File`], which are MPI's classes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorKind {
            $(#[doc = concat!("In short: ", $summary, ".")] $kind,)*
        }

        const KINDS: &[(ErrorKind, &str)] = &[$((ErrorKind::$kind, $summary)),*];
    };
}

kinds! {
    Access "access was denied",
    Argument "an argument was refused",
    BadName "the name is not that of a file",
    EndOfFile "it ends before the read does",
    Exists "the file exists already",
    InUse "the file is in use",
    Io "input or output failed",
    Mode "the open modes contradict one another",
    NoSpace "the disk is full",
    NotFound "there is no such file",
    NotSame "the ranks' arguments differ",
    Quota "the quota is used up",
    ReadOnly "the file is read-only",
    Type "a datatype does not fit the view",
    Unsupported "the file's mode does not allow the call",
}

impl Error {
    /// An error about the file at `path`.
    pub fn new(kind: ErrorKind, path: &Path, cause: impl fmt::Display) -> Error {
        Error::File { kind, errno: 0, message: format!("file {path:?}: {cause}") }
    }

    /// The system has refused to `verb` the file.
    pub(crate) fn system(verb: &str, path: &Path, error: io::Error) -> Error {
        let errno = error.raw_os_error().unwrap_or(0);
        let (kind, remedy) = match errno {
            libc::EACCES | libc::EPERM => (ErrorKind::Access, "; check the permissions"),
            libc::EEXIST => (ErrorKind::Exists, "; delete it, or choose another name"),
            libc::ENOENT => (ErrorKind::NotFound, "; check the path on every machine"),
            libc::EISDIR | libc::ELOOP | libc::ENAMETOOLONG | libc::ENOTDIR => {
                (ErrorKind::BadName, "; check the path")
            }
            libc::EBUSY | libc::ETXTBSY => (ErrorKind::InUse, "; wait until it is free"),
            libc::ENOSPC => (ErrorKind::NoSpace, "; free some space"),
            libc::EDQUOT => (ErrorKind::Quota, "; free some space"),
            libc::EROFS => (ErrorKind::ReadOnly, "; write to another file system"),
            libc::EFBIG => (ErrorKind::Io, "; check the offset and `ulimit -f`"),
            libc::ENOLCK | libc::ENOSYS => (ErrorKind::Io, "; mount its file system with locks"),
            _ => (ErrorKind::Io, ""),
        };
        Error::File { kind, errno, message: format!("cannot {verb} {path:?}: {error}{remedy}") }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::File { message, .. } => f.write_str(message),
            Error::Communication(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<collectives::Error> for Error {
    fn from(error: collectives::Error) -> Error {
        Error::Communication(error)
    }
}

/// How one rank's part of a collective call went, in the form in which it is sent.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
pub(crate) struct Verdict {
    /// An index of `KINDS`, or past its end for a success.
    kind: u32,
    errno: i32,
}

impl Verdict {
    pub fn of<T>(result: &Result<T>) -> Verdict {
        match *result {
            Ok(_) => Verdict { kind: u32::MAX, errno: 0 },
            Err(Error::File { kind, errno, .. }) => Verdict { kind: kind as u32, errno },
            Err(Error::Communication(_)) => Verdict { kind: ErrorKind::Io as u32, errno: 0 },
        }
    }

    /// Fails with the error of the first rank that had one.
    pub fn check(verdicts: impl IntoIterator<Item = Verdict>, path: &Path) -> Result<()> {
        for (rank, Verdict { kind, errno }) in verdicts.into_iter().enumerate() {
            let Some(&(kind, summary)) = KINDS.get(kind as usize) else { continue };
            let cause = match errno {
                0 => summary.into(),
                _ => io::Error::from_raw_os_error(errno).to_string(),
            };
            let message = format!("file {path:?}: the call failed on its rank {rank}: {cause}");
            return Err(Error::File { kind, errno, message });
        }
        Ok(())
    }
}
