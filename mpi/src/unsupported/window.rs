//! One-sided access.

use super::refuse;
use crate::abi::*;
use crate::annotation::{CopyFunction, DeleteFunction};
use crate::comm::Comm;
use crate::datatype::Type;
use crate::errhandler::{Errhandler, HandlerFunction};
use crate::error::Result;
use crate::group::Group;
use crate::info::Info;
use crate::op::Op;
use crate::request::Request;

absent_kind!(Win, "MPI_Win", MPI_ERR_WIN, MPI_WIN_NULL = 0x110);

constants! { c_int:
    MPI_MODE_NOCHECK = 1024,
    MPI_MODE_NOPRECEDE = 2048,
    MPI_MODE_NOPUT = 4096,
    MPI_MODE_NOSTORE = 8192,
    MPI_MODE_NOSUCCEED = 16384,
    MPI_LOCK_EXCLUSIVE = 301,
    MPI_LOCK_SHARED = 302,
    MPI_WIN_FLAVOR_CREATE = 311,
    MPI_WIN_FLAVOR_ALLOCATE = 312,
    MPI_WIN_FLAVOR_DYNAMIC = 313,
    MPI_WIN_FLAVOR_SHARED = 314,
    MPI_WIN_UNIFIED = 321,
    MPI_WIN_SEPARATE = 322,
    MPI_WIN_BASE = 601,
    MPI_WIN_DISP_UNIT = 602,
    MPI_WIN_SIZE = 603,
    MPI_WIN_CREATE_FLAVOR = 604,
    MPI_WIN_MODEL = 605,
}
constants! { CopyFunction<Win> as CopyFunction::from_bits: MPI_WIN_NULL_COPY_FN = 0, MPI_WIN_DUP_FN = 1 }
constants! { DeleteFunction<Win> as DeleteFunction::from_bits: MPI_WIN_NULL_DELETE_FN = 0 }

type W = Handle<Win>;
type T = Handle<Type>;
type R = *mut Handle<Request>;

unsupported! { refuse:
    MPI_Win_create_dynamic(info: Handle<Info>, comm: Handle<Comm>, win: *mut W);
    MPI_Win_free(win: *mut W);
    MPI_Win_attach(win: W, base: BufferMut, size: Aint);
    MPI_Win_detach(win: W, base: Buffer);
    MPI_Win_fence, MPI_Win_lock_all, MPI_Win_unlock, MPI_Win_flush, MPI_Win_flush_local(number: c_int, win: W);
    MPI_Win_unlock_all, MPI_Win_sync, MPI_Win_flush_all, MPI_Win_flush_local_all, MPI_Win_complete, MPI_Win_wait(win: W);
    MPI_Win_post, MPI_Win_start(group: Handle<Group>, assertion: c_int, win: W);
    MPI_Win_test(win: W, flag: *mut c_int);
    MPI_Win_lock(kind: c_int, rank: c_int, assertion: c_int, win: W);
    MPI_Win_get_group(win: W, group: *mut Handle<Group>);
    MPI_Win_get_info(win: W, info: *mut Handle<Info>);
    MPI_Win_set_info(win: W, info: Handle<Info>);
    MPI_Win_get_name(win: W, name: *mut c_char, length: *mut c_int);
    MPI_Win_set_name(win: W, name: Text);
    MPI_Win_create_keyval(copy: CopyFunction<Win>, delete_fn: DeleteFunction<Win>, key: *mut c_int, state: BufferMut);
    MPI_Win_free_keyval(key: *mut c_int);
    MPI_Win_set_attr(win: W, key: c_int, value: BufferMut);
    MPI_Win_get_attr(win: W, key: c_int, value: BufferMut, flag: *mut c_int);
    MPI_Win_delete_attr, MPI_Win_call_errhandler(win: W, number: c_int);
    MPI_Win_create_errhandler(function: HandlerFunction<Win>, errhandler: *mut Handle<Errhandler>);
    MPI_Win_get_errhandler(win: W, errhandler: *mut Handle<Errhandler>);
    MPI_Win_set_errhandler(win: W, errhandler: Handle<Errhandler>);
    MPI_Fetch_and_op(origin: Buffer, result: BufferMut, datatype: T, rank: c_int, at: Aint, op: Handle<Op>, win: W);
    MPI_Compare_and_swap(origin: Buffer, compare: Buffer, result: BufferMut, datatype: T, rank: c_int, at: Aint, win: W);
}

unsupported! { counted refuse:
    MPI_Win_allocate, MPI_Win_allocate_shared(size: Aint, unit: Displacement, info: Handle<Info>, comm: Handle<Comm>, base: BufferMut, win: *mut W);
    MPI_Win_create(base: BufferMut, size: Aint, unit: Displacement, info: Handle<Info>, comm: Handle<Comm>, win: *mut W);
    MPI_Win_shared_query(win: W, rank: c_int, size: *mut Aint, unit: *mut Displacement, base: BufferMut);
    MPI_Put(origin: Buffer, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, win: W);
    MPI_Rput(origin: Buffer, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, win: W, request: R);
    MPI_Get(origin: BufferMut, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, win: W);
    MPI_Rget(origin: BufferMut, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, win: W, request: R);
    MPI_Accumulate(origin: Buffer, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, op: Handle<Op>, win: W);
    MPI_Raccumulate(origin: Buffer, n: Count, t: T, rank: c_int, at: Aint, m: Count, u: T, op: Handle<Op>, win: W, request: R);
    MPI_Get_accumulate(origin: Buffer, n: Count, t: T, result: BufferMut, k: Count, v: T, rank: c_int, at: Aint, m: Count, u: T, op: Handle<Op>, win: W);
    MPI_Rget_accumulate(origin: Buffer, n: Count, t: T, result: BufferMut, k: Count, v: T, rank: c_int, at: Aint, m: Count, u: T, op: Handle<Op>, win: W, request: R);
}
