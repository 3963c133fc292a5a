//! Versions, the ABI's own facts, the clock and the machine's name. These work before `MPI_Init` too.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::error::{Result, fail};
use crate::info::Info;
use crate::{code, job};

constants! { c_int:
    MPI_TAG_UB = 501,
    MPI_IO = 502,
    MPI_HOST = 503,
    MPI_WTIME_IS_GLOBAL = 504,
    MPI_APPNUM = 505,
    MPI_LASTUSEDCODE = 506,
    MPI_UNIVERSE_SIZE = 507,
}

/// Where the value of a communicator's predefined attribute lies.
pub(crate) fn attribute(key: c_int) -> Option<BufferMut> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    let value = match key {
        MPI_TAG_UB => c_int::MAX,
        MPI_IO => MPI_ANY_SOURCE,
        MPI_HOST => MPI_PROC_NULL,
        MPI_WTIME_IS_GLOBAL => 0,
        MPI_APPNUM => narrow(job::running().ok()?.endpoint.app_number()?),
        MPI_LASTUSEDCODE => code::last_class(),
        MPI_UNIVERSE_SIZE => narrow(job::running().ok()?.endpoint.size()),
        _ => return None,
    };
    let slot = &VALUES[(key - MPI_TAG_UB) as usize];
    slot.store(value, Relaxed);
    Some(slot.as_ptr().cast())
}

/// The bytes of a `LOGICAL`, which is 1 or 0.
fn logical(size: c_int, value: bool) -> Result<Vec<u8>> {
    if ![1, 2, 4, 8, 16].contains(&size) {
        return fail!(MPI_ERR_ARG, "no LOGICAL has {size} bytes; pass 1, 2, 4, 8 or 16");
    }
    let mut bytes = vec![0; size as usize];
    bytes[if cfg!(target_endian = "little") { 0 } else { size as usize - 1 }] = value.into();
    Ok(bytes)
}

fn fortran_is_fixed() -> Result {
    fail!(MPI_ERR_ABI, "Fortran's types are fixed; MPI_Abi_get_fortran_info describes them")
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

export!(
    fn MPI_Get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
        version.set(MPI_VERSION);
        subversion.set(MPI_SUBVERSION);
        Ok(())
    }

    fn MPI_Abi_get_version(abi_major: Out<c_int>, abi_minor: Out<c_int>) -> Result {
        abi_major.set(MPI_ABI_VERSION);
        abi_minor.set(MPI_ABI_SUBVERSION);
        Ok(())
    }

    fn MPI_Abi_get_info(info: Out<Handle<Info>>) -> Result {
        info.give(Info::make(
            ["aint", "count", "offset"].map(|name| (format!("mpi_{name}_size"), "8")),
        ))
    }

    fn MPI_Abi_get_fortran_info(info: Out<Handle<Info>>) -> Result {
        let sizes = [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];
        let sizes = sizes.map(|(name, size)| (format!("mpi_{name}_size"), size));
        let optional = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 \
            integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 \
            double_complex";
        let optional = optional.split(' ').map(|name| (format!("mpi_{name}_supported"), "true"));
        info.give(Info::make(sizes.into_iter().chain(optional)))
    }

    fn MPI_Abi_get_fortran_booleans(
        logical_size: c_int,
        logical_true: BufferMut,
        logical_false: BufferMut,
        is_set: Out<c_int>,
    ) -> Result {
        ArrayMut::at(logical_true).fill(logical(logical_size, true)?.into_iter())?;
        ArrayMut::at(logical_false).fill(logical(logical_size, false)?.into_iter())?;
        is_set.give(1)
    }

    fn MPI_Abi_set_fortran_info(_info: Handle<Info>) -> Result {
        fortran_is_fixed()
    }

    fn MPI_Abi_set_fortran_booleans(
        _logical_size: c_int,
        _logical_true: BufferMut,
        _logical_false: BufferMut,
    ) -> Result {
        fortran_is_fixed()
    }

    fn MPI_Get_library_version(version: ArrayMut<c_char>, resultlen: Out<c_int>) -> Result {
        let text = concat!("ringbell ", env!("CARGO_PKG_VERSION"));
        resultlen.give(version.fill_text(text, MPI_MAX_LIBRARY_VERSION_STRING)?)
    }

    fn MPI_Get_processor_name(name: ArrayMut<c_char>, resultlen: Out<c_int>) -> Result {
        resultlen.give(name.fill_text(ringbell_transport::host_name(), MPI_MAX_PROCESSOR_NAME)?)
    }

    fn MPI_Get_hw_resource_info(hw_info: Out<Handle<Info>>) -> Result {
        hw_info.give(Handle::new(Info::default()))
    }

    fn MPI_Pcontrol(_level: c_int, _rest: Variadic) -> Result {
        Ok(())
    }

    fn MPI_Wtime() -> f64 {
        seconds(clock_gettime(ClockId::Monotonic))
    }

    fn MPI_Wtick() -> f64 {
        seconds(clock_getres(ClockId::Monotonic))
    }
);
