//! Spawning processes, and the name service.

use std::ptr::without_provenance_mut;

use super::refuse;
use crate::abi::*;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;

constants! { *mut c_int as without_provenance_mut: MPI_ERRCODES_IGNORE = 0 }
constants! { *mut *mut c_char as without_provenance_mut: MPI_ARGV_NULL = 0 }
constants! { *mut *mut *mut c_char as without_provenance_mut: MPI_ARGVS_NULL = 0 }

unsupported! { refuse:
    MPI_Comm_spawn(
        command: Text, argv: *mut *mut c_char, maxprocs: c_int, info: Handle<Info>, root: c_int,
        comm: Handle<Comm>, made: *mut Handle<Comm>, codes: *mut c_int,
    );
    MPI_Comm_spawn_multiple(
        count: c_int, commands: *mut *mut c_char, argvs: *mut *mut *mut c_char, maxprocs: Array<c_int>,
        infos: Array<Handle<Info>>, root: c_int, comm: Handle<Comm>, made: *mut Handle<Comm>,
        codes: *mut c_int,
    );
    MPI_Publish_name, MPI_Unpublish_name(service: Text, info: Handle<Info>, port: Text);
    MPI_Lookup_name(service: Text, info: Handle<Info>, port: *mut c_char);
}
