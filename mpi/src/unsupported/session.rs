//! Sessions.

use ringbell_collectives::Group;

use super::refuse;
use crate::abi::*;
use crate::errhandler::{Errhandler, HandlerFunction};
use crate::error::Result;
use crate::info::Info;
use crate::request::Request;

absent_kind!(Session, "MPI_Session", MPI_ERR_SESSION, MPI_SESSION_NULL = 0x120);

constants! { c_int: MPI_MAX_PSET_NAME_LEN = 1024 }

unsupported! { refuse:
    MPI_Session_init(info: Handle<Info>, errhandler: Handle<Errhandler>, session: *mut Handle<Session>);
    MPI_Session_finalize(session: *mut Handle<Session>);
    MPI_Session_get_info(session: Handle<Session>, info: *mut Handle<Info>);
    MPI_Session_get_num_psets(session: Handle<Session>, info: Handle<Info>, count: *mut c_int);
    MPI_Session_get_nth_pset(
        session: Handle<Session>, info: Handle<Info>, n: c_int, length: *mut c_int, name: *mut c_char,
    );
    MPI_Session_get_pset_info(session: Handle<Session>, name: Text, info: *mut Handle<Info>);
    MPI_Group_from_session_pset(session: Handle<Session>, name: Text, group: *mut Handle<Group>);
    MPI_Session_create_errhandler(function: HandlerFunction<Session>, errhandler: *mut Handle<Errhandler>);
    MPI_Session_get_errhandler(session: Handle<Session>, errhandler: *mut Handle<Errhandler>);
    MPI_Session_set_errhandler(session: Handle<Session>, errhandler: Handle<Errhandler>);
    MPI_Session_call_errhandler(session: Handle<Session>, code: c_int);
    MPI_Session_flush_buffer(session: Handle<Session>);
    MPI_Session_iflush_buffer(session: Handle<Session>, request: *mut Handle<Request>);
}

unsupported! { counted refuse:
    MPI_Session_attach_buffer(session: Handle<Session>, buffer: BufferMut, size: Count);
    MPI_Session_detach_buffer(session: Handle<Session>, buffer: BufferMut, size: *mut Count);
}
