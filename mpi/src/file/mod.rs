//! Files: opening and closing them, their modes, sizes and hints, and the classes of their errors.

mod access;
mod datarep;
mod view;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use ringbell_collectives::Group;
use ringbell_io::{self as io, ErrorKind, Hints, Mode};

use crate::abi::*;
use crate::comm::Comm;
use crate::errhandler::{self, FindRecipient, Handler, MPI_ERRORS_RETURN, Recipient};
use crate::error::{Error, Result};
use crate::group;
use crate::info::{Info, MEMORY_KINDS};

constants! { Handle<File> as Handle::from_bits: MPI_FILE_NULL = 0x118 }

constants! { c_int:
    MPI_MODE_APPEND = 1,
    MPI_MODE_CREATE = 2,
    MPI_MODE_DELETE_ON_CLOSE = 4,
    MPI_MODE_EXCL = 8,
    MPI_MODE_RDONLY = 16,
    MPI_MODE_RDWR = 32,
    MPI_MODE_SEQUENTIAL = 64,
    MPI_MODE_UNIQUE_OPEN = 128,
    MPI_MODE_WRONLY = 256,
}

/// `MPI_Offset`. The file's calls take it as a `u64`, and refuse the values that were negative.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Offset(i64);

impl Argument for Offset {}

#[cfg(test)]
impl header::Declare for Offset {
    fn declare(name: &str) -> String {
        format!("MPI_Offset {name}")
    }
}

impl Out<Offset> {
    fn give_unsigned(self, value: io::Result<u64>) -> Result {
        self.give(Offset(value?.try_into().unwrap_or(i64::MAX)))
    }
}

/// `MPI_FILE_NULL` is one too, since it has an error handler.
pub(crate) struct File {
    open: Option<Open>,
    handler: Handler,
}

struct Open {
    file: io::File,
    /// The communicator that opened it, which its requests belong to.
    comm: Ref<Comm>,
    amode: c_int,
    view: Mutex<view::Types>,
    /// The split collective that has begun.
    split: Mutex<Option<access::Split>>,
}

impl Kind for File {
    const NAME: &str = "MPI_File";
    const CLASS: c_int = MPI_ERR_FILE;
    const NULL: Handle<Self> = MPI_FILE_NULL;
    const RECIPIENT: Option<FindRecipient> = Some(|bits| Some(recipient(Handle::from_bits(bits))));
}

static FILES: Table<File> = Table::new();

static NULL: LazyLock<File> = LazyLock::new(|| {
    let handler = Handler::default();
    handler.set(MPI_ERRORS_RETURN);
    File { open: None, handler }
});

impl Object for File {
    const TABLE: &Table<Self> = &FILES;

    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        if handle == MPI_FILE_NULL { Ok(&NULL) } else { Err(handle.invalid()) }
    }
}

errhandler_functions!(File, "MPI_File");
conversion_functions!(File, "MPI_File");

/// An error with no open file goes to the handler of `MPI_FILE_NULL`.
fn recipient(handle: Handle<File>) -> Recipient {
    Recipient::of(&handle.get().or(MPI_FILE_NULL.get()).expect("the null file is always there"))
}

impl Handle<File> {
    fn with<T>(self, call: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        call(self.get()?.open.as_ref().ok_or_else(|| self.invalid())?)
    }
}

impl From<io::Error> for Box<Error> {
    #[cold]
    fn from(error: io::Error) -> Self {
        let (kind, message) = match error {
            io::Error::File { kind, message, .. } => (kind, message),
            io::Error::Communication(error) => return error.into(),
        };
        let class = match kind {
            ErrorKind::Access => MPI_ERR_ACCESS,
            ErrorKind::Argument => MPI_ERR_ARG,
            ErrorKind::BadName => MPI_ERR_BAD_FILE,
            ErrorKind::Exists => MPI_ERR_FILE_EXISTS,
            ErrorKind::InUse => MPI_ERR_FILE_IN_USE,
            ErrorKind::EndOfFile | ErrorKind::Io => MPI_ERR_IO,
            ErrorKind::Mode => MPI_ERR_AMODE,
            ErrorKind::NoSpace => MPI_ERR_NO_SPACE,
            ErrorKind::NotFound => MPI_ERR_NO_SUCH_FILE,
            ErrorKind::NotSame => MPI_ERR_NOT_SAME,
            ErrorKind::Quota => MPI_ERR_QUOTA,
            ErrorKind::ReadOnly => MPI_ERR_READ_ONLY,
            ErrorKind::Type => MPI_ERR_TYPE,
            ErrorKind::Unsupported => MPI_ERR_UNSUPPORTED_OPERATION,
        };
        Error::new(class, message)
    }
}

impl Open {
    /// Makes a call even if this layer has refused its argument, so that other ranks learn of that.
    fn pass<A, T>(
        &self,
        argument: Result<A>,
        call: impl FnOnce(io::Result<A>) -> io::Result<T>,
    ) -> Result<T> {
        match argument {
            Ok(argument) => Ok(call(Ok(argument))?),
            Err(own) => {
                let refusal = io::Error::new(ErrorKind::Argument, self.file.path(), &own.message);
                drop(call(Err(refusal.clone())));
                Err(Error::new(own.class, refusal))
            }
        }
    }
}

/// Programs that were written for ROMIO may name the kind of file system before a colon.
fn path(name: &Text) -> Result<&Path> {
    let name = name.bytes()?;
    let prefixes = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:"];
    let rest = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
    Ok(Path::new(OsStr::from_bytes(rest.unwrap_or(name))))
}

/// A bad combination gives a mode that neither reads nor writes, which is refused on all ranks.
fn mode(amode: c_int) -> Mode {
    let has = |flag| amode & flag != 0;
    let (read, write) = match amode & (MPI_MODE_RDONLY | MPI_MODE_WRONLY | MPI_MODE_RDWR) {
        _ if !(0..2 * MPI_MODE_WRONLY).contains(&amode) => (false, false),
        MPI_MODE_RDONLY => (true, false),
        MPI_MODE_WRONLY => (false, true),
        MPI_MODE_RDWR => (true, true),
        _ => (false, false),
    };
    Mode {
        read,
        write,
        create: has(MPI_MODE_CREATE),
        exclusive: has(MPI_MODE_EXCL),
        append: has(MPI_MODE_APPEND),
        sequential: has(MPI_MODE_SEQUENTIAL),
        delete_on_close: has(MPI_MODE_DELETE_ON_CLOSE),
    }
}

const AGGREGATORS: &str = "cb_nodes";
const BUFFER_BYTES: &str = "cb_buffer_size";
const BUFFERING: &str = "collective_buffering";

/// A value that makes no sense is ignored, as the standard allows.
fn hints(info: Handle<Info>) -> Hints {
    Hints {
        aggregators: info.hint(AGGREGATORS).and_then(|value| value.parse().ok()),
        buffer_bytes: info.hint(BUFFER_BYTES).and_then(|value| value.parse().ok()),
        buffering: info.hint(BUFFERING).and_then(|value| value.to_lowercase().parse().ok()),
    }
}

/// Runs a call whose errors belong to no open file.
fn without_file(call: impl FnOnce() -> Result) -> Result {
    call().map_err(|error| error.sent_to(recipient(MPI_FILE_NULL)))
}

export!(
    fn MPI_File_open(
        comm: Handle<Comm>,
        filename: Text,
        amode: c_int,
        info: Handle<Info>,
        fh: Out<Handle<File>>,
    ) -> Result {
        fh.set(MPI_FILE_NULL);
        without_file(|| {
            let comm = comm.get()?;
            // No file has an empty name, so a null one fails on the other ranks too.
            let name = path(&filename);
            let opened = io::File::open(
                &comm,
                name.as_deref().unwrap_or(Path::new("")),
                mode(amode),
                hints(info),
            );
            let file = name.and(opened.map_err(Into::into))?;
            let (view, split) = (view::Types::bytes()?.into(), Mutex::default());
            let open = Some(Open { file, comm, amode, view, split });
            fh.give(Handle::new(File { open, handler: NULL.handler.clone() }))
        })
    }

    fn MPI_File_close(fh: Out<Handle<File>>) -> Result {
        let closed = fh.get().with(|open| {
            let ended = open.end_split().transpose();
            Ok(open.file.close().map_err(Into::into).and(ended.map(drop)))
        });
        let closed = closed.map_err(|error| error.sent_to(recipient(fh.get())))?;
        // The file goes even after an error. Its handler must run while it is there.
        let closed = closed.map_err(|error| {
            let handled = Error::new(error.class, &error.message).sent_to(Recipient::NOBODY);
            errhandler::raise(error.sent_to(recipient(fh.get())), "MPI_File_close", None);
            handled
        });
        fh.free().and(closed)
    }

    fn MPI_File_delete(filename: Text, _info: Handle<Info>) -> Result {
        without_file(|| Ok(io::delete(path(&filename)?)?))
    }
);

export! {
    taking(fh: Handle<File>)
    fn MPI_File_sync() {
        fh.with(|open| Ok(open.file.sync()?))
    }

    fn MPI_File_get_size(size: Out<Offset>) {
        fh.with(|open| size.give_unsigned(open.file.size()))
    }

    fn MPI_File_set_size(size: Offset) {
        fh.with(|open| Ok(open.file.set_size(size.0 as u64)?))
    }

    fn MPI_File_preallocate(size: Offset) {
        fh.with(|open| Ok(open.file.preallocate(size.0 as u64)?))
    }

    fn MPI_File_get_amode(amode: Out<c_int>) {
        fh.with(|open| amode.give(open.amode))
    }

    fn MPI_File_get_group(group: Out<Handle<Group>>) {
        fh.with(|open| group.give(group::handle_of(open.comm.group().clone()).within(&open.comm.model)))
    }

    fn MPI_File_get_atomicity(flag: Out<c_int>) {
        fh.with(|open| flag.give(open.file.is_atomic().into()))
    }

    fn MPI_File_set_atomicity(flag: c_int) {
        fh.with(|open| Ok(open.file.set_atomic(flag != 0)?))
    }

    fn MPI_File_set_info(info: Handle<Info>) {
        fh.with(|open| Ok(open.file.set_hints(hints(info))?))
    }

    fn MPI_File_get_info(info_used: Out<Handle<Info>>) {
        fh.with(|open| {
            let Hints { aggregators, buffer_bytes, buffering } = open.file.hints();
            let name = open.file.path().as_os_str().as_bytes();
            let pairs = [
                (AGGREGATORS, aggregators.map(|it| it.to_string().into_bytes())),
                (BUFFER_BYTES, buffer_bytes.map(|it| it.to_string().into())),
                (BUFFERING, buffering.map(|it| it.to_string().into())),
                ("filename", (name.len() < MPI_MAX_INFO_VAL as usize).then(|| name.into())),
                (MEMORY_KINDS.0, Some(MEMORY_KINDS.1.into())),
            ];
            info_used.give(Info::make(pairs.into_iter().filter_map(|(key, it)| Some((key, it?)))))
        })
    }
}
