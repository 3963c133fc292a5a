//! Loads libibverbs, and opens and queries its devices. The functions are found at run time, or
//! bound by the linker under `linked-verbs`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{io, mem, slice};

use super::Result;
use super::sys::*;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        /// The compiler checks here that our signatures are those of the header.
        #[cfg(feature = "linked-verbs")]
        fn bind() -> Result<Library> {
            Ok(Library { $($name,)* })
        }

        #[cfg(not(feature = "linked-verbs"))]
        fn bind() -> Result<Library> {
            // SAFETY: the initialisers of libibverbs ask nothing of the program that loads it.
            let file = unsafe { libloading::Library::new("libibverbs.so.1") }.map_err(|error| {
                format!(
                    "cannot load libibverbs ({error}); install rdma-core \
                     (on Debian, libibverbs1 and ibverbs-providers)"
                )
            })?;
            let file = mem::ManuallyDrop::new(file);
            let too_old = |error: libloading::Error| {
                format!("libibverbs is too old ({error}); install rdma-core 35 or later")
            };
            Ok(Library {
                // SAFETY: the signature is that of the header, and the file is never unloaded.
                $($name: *unsafe { file.get(stringify!($name).as_bytes()) }.map_err(too_old)?,)*
            })
        }
    };
}

functions! {
    ibv_is_fork_initialized() -> u32;
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, u32) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_wc_status_str(u32) -> *const c_char;
}

// `rdma-sys` leaves out the functions whose names start with an underscore.
#[cfg(feature = "linked-verbs")]
unsafe extern "C" {
    fn _ibv_query_gid_ex(
        context: *mut ibv_context,
        port_num: u32,
        gid_index: u32,
        entry: *mut ibv_gid_entry,
        flags: u32,
        entry_size: usize,
    ) -> c_int;
}

impl Library {
    /// The library, ready for a process that may fork.
    pub fn get() -> Result<&'static Library> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        let library = LIBRARY.get_or_init(|| bind().inspect(Library::prepare_for_fork));
        library.as_ref().map_err(String::clone)
    }

    /// Calls `ibv_fork_init` where the kernel needs it. There, copy-on-write after a fork would
    /// move a process away from the pages that it has registered.
    fn prepare_for_fork(&self) {
        // SAFETY: no arguments and no preconditions.
        if unsafe { (self.ibv_is_fork_initialized)() } != IBV_FORK_DISABLED {
            return;
        }
        // SAFETY: as above. Called too late, it returns an error.
        if let Err(error) = succeeded(unsafe { (self.ibv_fork_init)() }) {
            tracing::warn!(%error, "this process must not fork; set RDMAV_FORK_SAFE=1 to allow it");
        }
    }
}

/// Reads a status that is zero, an error number, or negative with the number in `errno`.
pub(super) fn succeeded(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Reads a result that is null on failure, with the reason in `errno`.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// Owns an object of the library, and destroys it when dropped.
pub(super) struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    creator: u32,
}

// SAFETY: libibverbs locks its own objects, so any thread may use or destroy them.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a constructor of the library has just returned.
    ///
    /// # Safety
    /// `destroy` is the object's destructor, and what the object was made from outlives the handle.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Ok(Self { object: created(object)?, destroy, creator: std::process::id() })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Whether this is a forked child, which shares the device's file with its parent.
    pub fn is_inherited(&self) -> bool {
        std::process::id() != self.creator
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: we own the object, and `new` was promised that this destroys it.
        let Err(error) = succeeded(unsafe { (self.destroy)(self.as_ptr()) }) else {
            return;
        };
        // These two errors mean that the device or its file is gone, and the object with it. After
        // any other, the device could still write to memory that we are about to free.
        if !matches!(error.raw_os_error(), Some(libc::EIO | libc::EBADF)) {
            let object = std::any::type_name::<T>();
            crate::base::notify(&format!("the RDMA device cannot release {object}: {error}"));
            std::process::abort();
        }
    }
}

/// An open device.
pub(super) struct Adapter {
    pub library: &'static Library,
    pub name: String,
    pub context: Handle<ibv_context>,
    pub attributes: ibv_device_attr,
}

impl Adapter {
    /// Tries to open each device that is `wanted`, and returns the outcomes by name. If none is
    /// wanted it opens them all, so that the caller's error can describe them.
    pub fn open_all(
        library: &'static Library,
        wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<(String, io::Result<Self>)>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, each with a terminated name, until it is freed.
        // Open devices outlive the list.
        unsafe {
            let list = created((library.ibv_get_device_list)(&mut count))?.as_ptr();
            let mut devices: Vec<_> = (slice::from_raw_parts(list, count as usize).iter())
                .map(|&device| (device, CStr::from_ptr((*device).name.as_ptr()).to_string_lossy()))
                .collect();
            if devices.iter().any(|(_, name)| wanted(name)) {
                devices.retain(|(_, name)| wanted(name));
            }
            let opened = (devices.into_iter())
                .map(|(device, name)| (name.to_string(), Self::open(library, device, &name)))
                .collect();
            (library.ibv_free_device_list)(list);
            Ok(opened)
        }
    }

    /// # Safety
    /// `device` is an entry of a device list that has not been freed.
    unsafe fn open(
        library: &'static Library,
        device: *mut ibv_device,
        name: &str,
    ) -> io::Result<Self> {
        // SAFETY: the device is live, closing undoes opening, and the attributes are integers.
        unsafe {
            // iWARP connects only through rdma_cm, and the other transports have no RC.
            if (*device).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
                return Err(io::Error::other("it is neither InfiniBand nor RoCE"));
            }
            let context = Handle::new((library.ibv_open_device)(device), library.ibv_close_device)?;
            let mut attributes = mem::zeroed();
            succeeded((library.ibv_query_device)(context.as_ptr(), &mut attributes))?;
            Ok(Self { library, name: name.into(), context, attributes })
        }
    }

    pub fn query_port(&self, port: u8) -> io::Result<ibv_port_attr> {
        // SAFETY: the attributes are integers, and begin with the fields that the call fills.
        unsafe {
            let mut attributes: ibv_port_attr = mem::zeroed();
            let out = (&raw mut attributes).cast();
            succeeded((self.library.ibv_query_port)(self.context.as_ptr(), port, out))?;
            Ok(attributes)
        }
    }

    /// An entry of a port's GID table, and its `ibv_gid_type`.
    pub fn query_gid(&self, port: u8, index: u8) -> io::Result<([u8; 16], u32)> {
        let (query, size) = (self.library._ibv_query_gid_ex, size_of::<ibv_gid_entry>());
        // SAFETY: the entry is integers, and the call is told its size.
        unsafe {
            let mut entry: ibv_gid_entry = mem::zeroed();
            let context = self.context.as_ptr();
            succeeded(query(context, port.into(), index.into(), &mut entry, 0, size))?;
            Ok((entry.gid.raw, entry.gid_type))
        }
    }

    /// An entry of a port's table of partition keys, or `None` past its end.
    pub fn query_pkey(&self, port: u8, index: u16) -> Option<u16> {
        let (query, mut key) = (self.library.ibv_query_pkey, 0);
        // SAFETY: the context is live, and `key` is writable.
        succeeded(unsafe { query(self.context.as_ptr(), port, index.into(), &mut key) }).ok()?;
        Some(u16::from_be(key))
    }
}
