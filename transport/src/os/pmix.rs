//! libpmix, loaded at run time. The part of `pmix.h` declared here is the same from PMIx 2 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use libloading::os::unix::{RTLD_GLOBAL, RTLD_LAZY};

const SUCCESS: c_int = 0;
const OPERATION_SUCCEEDED: c_int = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const JOB_SIZE: &CStr = c"pmix.job.size";
const APP_NUMBER: &CStr = c"pmix.appnum";
const COLLECT_DATA: &CStr = c"pmix.collect";

const FILE: &str = "libpmix.so.2";

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    /// The size of the largest member.
    words: [usize; 3],
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () =
    assert!(size_of::<usize>() != 8 || (size_of::<Value>() == 32 && size_of::<Info>() == 552));

type Callback = unsafe extern "C" fn(c_int, *mut c_void);

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub(crate) struct Library {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        fn open(path: &str) -> Result<Library, libloading::Error> {
            // SAFETY: it is the library of that name, the signatures are those of its header, and it
            // is never unloaded. Its plug-ins need its symbols to be global.
            unsafe {
                let file = libloading::os::unix::Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL)?;
                let file = std::mem::ManuallyDrop::new(file);
                Ok(Library { $($field: *file.get(stringify!($name).as_bytes())?,)* })
            }
        }
    };
}

functions! {
    init = PMIx_Init(*mut Proc, *mut Info, usize) -> c_int;
    put = PMIx_Put(u8, *const c_char, *mut Value) -> c_int;
    commit = PMIx_Commit() -> c_int;
    fence = PMIx_Fence_nb(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> c_int;
    get = PMIx_Get(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int;
    abort = PMIx_Abort(c_int, *const c_char, *mut Proc, usize) -> c_int;
    finalize = PMIx_Finalize(*const Info, usize) -> c_int;
    explain = PMIx_Error_string(c_int) -> *const c_char;
}

impl Library {
    /// Loads the launcher's own copy of libpmix if its path can be seen, since `mpirun` often
    /// brings one that the dynamic loader does not know of. Wrappers may stand between us and it.
    pub(crate) fn load() -> Result<Self, libloading::Error> {
        let theirs = super::ancestors().find_map(|process| {
            let maps = process.read("maps");
            let maps = String::from_utf8_lossy(&maps);
            let line = maps.lines().find(|line| line.contains(FILE))?;
            open(&line[line.find('/')?..]).ok()
        });
        theirs.map_or_else(|| open(FILE), Ok)
    }

    fn check(&self, function: &str, status: c_int) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any number.
        let cause = unsafe { CStr::from_ptr((self.explain)(status)) };
        Err(format!("{function} failed with {}", cause.to_string_lossy()))
    }
}

/// A connection to the launcher's PMIx server.
pub(crate) struct Client {
    library: Library,
    this: Proc,
}

impl Client {
    pub(crate) fn init(library: Library) -> Result<Self, String> {
        let mut this = Proc { namespace: [0; 256], rank: 0 };
        // libpmix starts a thread, which must not take the application's signals.
        // SAFETY: `this` is writable, and the list of attributes is empty.
        let status = super::without_signals(|| unsafe { (library.init)(&mut this, null_mut(), 0) });
        library.check("PMIx_Init", status).map(|()| Self { library, this })
    }

    pub(crate) fn rank(&self) -> u32 {
        self.this.rank
    }

    /// `None` if the launcher's answer is no number.
    pub(crate) fn job_size(&self) -> Result<Option<u32>, String> {
        Ok(self.get(RANK_WILDCARD, JOB_SIZE)?.try_into().ok().map(u32::from_ne_bytes))
    }

    pub(crate) fn app_number(&self) -> Option<u32> {
        self.get(self.this.rank, APP_NUMBER).ok()?.try_into().ok().map(u32::from_ne_bytes)
    }

    /// Puts and commits a value, which other ranks can get after the next fence.
    pub(crate) fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), String> {
        let data = Data { bytes: Bytes { start: bytes.as_ptr(), len: bytes.len() } };
        let (library, mut value) = (&self.library, Value { kind: BYTE_OBJECT, data });
        // SAFETY: the key and the value are valid, and libpmix copies them.
        unsafe {
            library.check("PMIx_Put", (library.put)(GLOBAL, key.as_ptr(), &mut value))?;
            library.check("PMIx_Commit", (library.commit)())
        }
    }

    /// Waits for all ranks, and collects their values. `None` if `timeout` passes first: launchers
    /// differ in whether they honour PMIx's own timeout.
    pub(crate) fn fence(&self, timeout: Duration) -> Option<Result<(), String>> {
        struct Pending {
            done: Sender<c_int>,
            collect: Info,
        }
        unsafe extern "C" fn finish(status: c_int, pending: *mut c_void) {
            // SAFETY: `pending` is the box below, which comes back once.
            let _ = unsafe { Box::from_raw(pending.cast::<Pending>()) }.done.send(status);
        }
        let (mut key, mut data) = ([0; 512], Data { words: [0; 3] });
        key[..COLLECT_DATA.count_bytes()].copy_from_slice(COLLECT_DATA.to_bytes());
        data.flag = true;
        let collect = Info { key, flags: 0, value: Value { kind: BOOL, data } };
        let (done, outcome) = channel();
        let pending = Box::into_raw(Box::new(Pending { done, collect }));
        // SAFETY: an empty list of processes means the whole job. libpmix calls back only after
        // `SUCCESS`.
        unsafe {
            let collect = &raw const (*pending).collect;
            match (self.library.fence)(null_mut(), 0, collect, 1, finish, pending.cast()) {
                SUCCESS => {}
                OPERATION_SUCCEEDED => finish(SUCCESS, pending.cast()),
                failure => finish(failure, pending.cast()),
            }
        }
        Some(self.library.check("PMIx_Fence", outcome.recv_timeout(timeout).ok()?))
    }

    /// The bytes of a value that `rank` has put: a byte object or a 32-bit number.
    pub(crate) fn get(&self, rank: u32, key: &CStr) -> Result<Vec<u8>, String> {
        let (owner, mut value) = (Proc { rank, ..self.this }, null_mut::<Value>());
        // SAFETY: the arguments are valid. On success the value is ours to free, with what it points
        // to, and its kind says which member is set.
        unsafe {
            let status = (self.library.get)(&owner, key.as_ptr(), null_mut(), 0, &mut value);
            self.library.check("PMIx_Get", status)?;
            let bytes = match value.as_ref() {
                Some(Value { kind: UINT32, data }) => Some(data.uint32.to_ne_bytes().to_vec()),
                Some(Value { kind: BYTE_OBJECT, data }) if !data.bytes.start.is_null() => {
                    let bytes =
                        std::slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
                    libc::free(data.bytes.start.cast_mut().cast());
                    Some(bytes)
                }
                _ => None,
            };
            libc::free(value.cast());
            bytes.ok_or_else(|| format!("the launcher garbled {key:?}"))
        }
    }

    pub(crate) fn finalize(&self) -> Result<(), String> {
        // SAFETY: the list of attributes is empty. Later calls fail, and do no harm.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(null_mut(), 0) })
    }

    pub(crate) fn abort(&self, status: i32) {
        // SAFETY: the message is terminated, and an empty list of processes means the whole job.
        unsafe { (self.library.abort)(status, c"aborted by ringbell".as_ptr(), null_mut(), 0) };
    }
}
