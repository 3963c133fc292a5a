//! The part of `<infiniband/verbs.h>` that we use, under the names that `rdma-sys` gives it.
//!
//! `integration/verbs-check/` compares every size, offset and value here with that crate's.

#![allow(unsafe_code, non_camel_case_types)]

mod constants;
mod structures;

use std::ffi::c_int;

pub use constants::*;
pub use structures::*;

/// The functions of the provider (the driver), which the inline functions below call.
#[repr(C)]
pub struct ibv_context_ops {
    _before_poll_cq: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    _before_post_send: [usize; 12],
    pub post_send:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    pub post_recv:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    _rest: [usize; 5],
}

/// libibverbs exports no such symbol: the function is inline in the header.
#[inline]
pub unsafe fn ibv_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair, whose context outlives it, and a valid chain.
    unsafe { ((*(*qp).context).ops.post_send)(qp, wr, bad_wr) }
}

/// Inline in the header, like [`ibv_post_send`].
#[inline]
pub unsafe fn ibv_poll_cq(cq: *mut ibv_cq, num_entries: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live queue, whose context outlives it, and room for the entries.
    unsafe { ((*(*cq).context).ops.poll_cq)(cq, num_entries, wc) }
}

/// Inline in the header, like [`ibv_post_send`].
pub unsafe fn ibv_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair, whose context outlives it, and a valid chain.
    unsafe { ((*(*qp).context).ops.post_recv)(qp, wr, bad_wr) }
}

/// Inline in the header, like [`ibv_post_send`].
pub unsafe fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the caller passes a live queue, whose context outlives it.
    unsafe { ((*(*cq).context).ops.req_notify_cq)(cq, solicited_only) }
}
