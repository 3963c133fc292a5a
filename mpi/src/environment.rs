//! Versions, the clock and the machine's name. These work before `MPI_Init` too.

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::error::Result;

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

    fn MPI_Get_library_version(version: ArrayMut<c_char>, resultlen: Out<c_int>) -> Result {
        let text = concat!("ringbell ", env!("CARGO_PKG_VERSION"));
        resultlen.set(version.fill_text(text, MPI_MAX_LIBRARY_VERSION_STRING)?);
        Ok(())
    }

    fn MPI_Get_processor_name(name: ArrayMut<c_char>, resultlen: Out<c_int>) -> Result {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        resultlen.set(name.fill_text(&host, MPI_MAX_PROCESSOR_NAME)?);
        Ok(())
    }

    fn MPI_Wtime() -> f64 {
        seconds(clock_gettime(ClockId::Monotonic))
    }

    fn MPI_Wtick() -> f64 {
        seconds(clock_getres(ClockId::Monotonic))
    }
);
