//! The little of `pmix.h` that we use, which is the same from PMIx 2 on, and the library itself.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{RTLD_GLOBAL, RTLD_LAZY};

pub(super) const SUCCESS: c_int = 0;
pub(super) const OPERATION_SUCCEEDED: c_int = -157;
pub(super) const RANK_WILDCARD: u32 = u32::MAX - 1;
pub(super) const GLOBAL: u8 = 3;
pub(super) const BOOL: u16 = 1;
pub(super) const UINT32: u16 = 14;
pub(super) const BYTE_OBJECT: u16 = 27;
pub(super) const JOB_SIZE: &CStr = c"pmix.job.size";
pub(super) const COLLECT_DATA: &CStr = c"pmix.collect";

const FILE: &str = "libpmix.so.2";

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

#[repr(C)]
pub(super) union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bytes: Bytes,
    /// The size of the largest member.
    pub words: [usize; 3],
}

#[repr(C)]
pub(super) struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () =
    assert!(size_of::<usize>() != 8 || (size_of::<Value>() == 32 && size_of::<Info>() == 552));

impl Info {
    pub(super) fn switched_on(name: &CStr) -> Self {
        let (mut key, mut data) = ([0; 512], Data { words: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Self { key, flags: 0, value: Value { kind: BOOL, data } }
    }
}

pub(super) type Callback = unsafe extern "C" fn(c_int, *mut c_void);

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub(super) struct Library {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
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
    /// The launcher's own copy if we can see it, since `mpirun` often brings one that the loader
    /// does not know of.
    pub(super) fn load() -> Result<Self, libloading::Error> {
        let maps =
            std::fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id()));
        let maps = maps.unwrap_or_default();
        let path = maps.lines().find(|line| line.contains(FILE));
        let theirs = path.and_then(|line| open(&line[line.find('/')?..]).ok());
        theirs.map_or_else(|| open(FILE), Ok)
    }

    pub(super) fn check(&self, function: &str, status: c_int) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let cause = unsafe { CStr::from_ptr((self.explain)(status)) };
        Err(format!("{function} failed with {}", cause.to_string_lossy()))
    }

    /// The bytes of a value that is a byte object or a 32-bit number.
    pub(super) fn get(&self, owner: &Proc, key: &CStr) -> Result<Vec<u8>, String> {
        let mut value = null_mut::<Value>();
        // SAFETY: the arguments are valid. On success the value is ours to free, with what it points
        // to, and its kind says which member is set.
        unsafe {
            self.check("PMIx_Get", (self.get)(owner, key.as_ptr(), null_mut(), 0, &mut value))?;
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
}
