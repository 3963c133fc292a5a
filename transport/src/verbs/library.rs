//! The functions of libibverbs: found at run time, or bound by the linker under `linked-verbs`.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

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
            let file = load()?;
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
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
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

#[cfg(not(feature = "linked-verbs"))]
fn load() -> Result<&'static libloading::Library> {
    // SAFETY: the initialisers of libibverbs ask nothing of the program that loads it.
    match unsafe { libloading::Library::new("libibverbs.so.1") } {
        Ok(file) => Ok(Box::leak(Box::new(file))),
        Err(error) => Err(format!(
            "cannot load libibverbs ({error}); install rdma-core \
             (on Debian, libibverbs1 and ibverbs-providers)"
        )),
    }
}

#[cfg(not(feature = "linked-verbs"))]
fn too_old(error: libloading::Error) -> String {
    format!("libibverbs is too old ({error}); install rdma-core 35 or later")
}

impl Library {
    /// The library, ready for a process that may fork.
    pub fn get() -> Result<&'static Library> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        let library = LIBRARY.get_or_init(|| bind().inspect(Library::prepare_for_fork));
        library.as_ref().map_err(String::clone)
    }

    /// On an old kernel, a fork would part a process from the pages that it has registered.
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
pub(super) fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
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
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A forked child shares the device's file, and would destroy its parent's object.
        if std::process::id() != self.creator {
            return;
        }
        // SAFETY: we own the object, and `new` was promised that this destroys it.
        let Err(error) = succeeded(unsafe { (self.destroy)(self.as_ptr()) }) else {
            return;
        };
        // These two mean that the device or its file is gone, and the object with it. After any
        // other, the device could still write to memory that we are about to hand back.
        if !matches!(error.raw_os_error(), Some(libc::EIO | libc::EBADF)) {
            let object = std::any::type_name::<T>();
            crate::base::notify(&format!("the RDMA device cannot release {object}: {error}"));
            std::process::abort();
        }
    }
}
