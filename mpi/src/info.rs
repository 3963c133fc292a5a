//! Info objects. Only the predefined ones exist, and they carry no hint.

use crate::abi::*;

pub(crate) enum Info {}

impl Kind for Info {
    const NAME: &str = "MPI_Info";
    const CLASS: c_int = MPI_ERR_INFO;
    const NULL: Handle<Self> = MPI_INFO_NULL;
}

constants! { Handle<Info> as Handle::from_bits:
    MPI_INFO_NULL = 0x130,
    MPI_INFO_ENV = 0x131,
}
