//! What we need of the dynamic loader: the size of thread-local data, and staying loaded.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Once;

use libc::{Elf64_Phdr, PT_LOAD, PT_TLS, RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD, dl_phdr_info};

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info, &Elf64_Phdr);

/// Visits each segment of the program and of its shared objects, with the loader's list locked.
fn for_each_segment(mut visit: Visitor) {
    unsafe extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object with so many headers, and hands the visitor back.
        unsafe {
            let (object, visit) = (&*object, &mut *visit.cast::<Visitor>());
            for index in 0..object.dlpi_phnum.into() {
                visit(object, &*object.dlpi_phdr.add(index));
            }
        }
        0
    }
    // SAFETY: the visitor outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// An upper bound on the thread-local data that each thread of this process has.
pub(super) fn thread_local_bytes() -> usize {
    let mut bytes = 0;
    for_each_segment(&mut |_, segment| {
        if segment.p_type == PT_TLS {
            // Both the block and the stack that holds it may be padded to the alignment.
            bytes += segment.p_memsz + 2 * segment.p_align;
        }
    });
    bytes as usize
}

/// Makes `dlclose` leave this code mapped, whichever shared object it is linked into. Call it before
/// giving the system a function to call later.
pub(crate) fn stay_loaded() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let (here, mut name) = ((&raw const DONE).addr() as u64, std::ptr::null());
        for_each_segment(&mut |object, segment| {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr);
            if segment.p_type == PT_LOAD && (start..start + segment.p_memsz).contains(&here) {
                name = object.dlpi_name;
            }
        });
        // SAFETY: the name lives as long as this code, and an object that is loaded already runs no
        // initialiser. The program itself has an empty name, and is never unloaded.
        unsafe {
            if !name.is_null() && *name != 0 {
                libc::dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
            }
        }
    });
}
