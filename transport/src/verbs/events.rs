//! A device's asynchronous events.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::Device;
use super::library::Adapter;
use super::sys::{ibv_async_event, ibv_event_type::*};
use crate::base::lock;

/// What the events have said of the device as a whole.
#[derive(Default)]
pub(super) struct Health {
    /// Why the device no longer works.
    pub(super) failure: OnceLock<String>,
    /// Whether `down_since` is set, without its lock.
    is_down: AtomicBool,
    down_since: Mutex<Option<Instant>>,
}

impl Adapter {
    pub(super) fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context is live, and keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }
}

impl Device {
    /// A non-blocking descriptor, readable when [`Self::handle_events`] has work.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.adapter.event_fd()
    }

    /// Whether the device has failed for good.
    pub fn has_failed(&self) -> bool {
        self.health.failure.get().is_some()
    }

    /// For how long the port has been down. That fails no queue pair: ports flap, so the retries
    /// decide.
    #[inline]
    pub fn down_for(&self) -> Option<Duration> {
        let since = || lock(&self.health.down_since).map(|since| since.elapsed());
        self.health.is_down.load(Relaxed).then(since).flatten()
    }

    /// Takes the events that have come, without blocking. A fault fails the queue pairs that it
    /// concerns.
    pub fn handle_events(&self) {
        let (library, context) = (self.adapter.library, self.adapter.context.as_ptr());
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        // SAFETY: the context is live. The object that an event names cannot be destroyed until the
        // event is acknowledged.
        unsafe {
            while (library.ibv_get_async_event)(context, event.as_mut_ptr()) == 0 {
                self.handle(event.as_ptr());
                (library.ibv_ack_async_event)(event.as_mut_ptr());
            }
        }
    }

    /// # Safety
    /// `event` came from this device, and is not yet acknowledged.
    unsafe fn handle(&self, event: *const ibv_async_event) {
        const COMPLETIONS: u32 = IBV_EVENT_CQ_ERR as u32;
        const FATAL: u32 = IBV_EVENT_QP_FATAL as u32;
        const REQUEST: u32 = IBV_EVENT_QP_REQ_ERR as u32;
        const ACCESS: u32 = IBV_EVENT_QP_ACCESS_ERR as u32;
        const UP: u32 = IBV_EVENT_PORT_ACTIVE as u32;
        const DOWN: u32 = IBV_EVENT_PORT_ERR as u32;
        const LID: u32 = IBV_EVENT_LID_CHANGE as u32;
        const KEYS: u32 = IBV_EVENT_PKEY_CHANGE as u32;
        const GIDS: u32 = IBV_EVENT_GID_CHANGE as u32;
        const DEVICE: u32 = IBV_EVENT_DEVICE_FATAL as u32;

        // SAFETY: the event's type says which member of the union is set. The type is read as a
        // number, since a newer kernel has types that the enumeration of `rdma-sys` lacks.
        let (pair, what) = unsafe {
            let element = &(*event).element;
            let pair = || Some((*element.qp).qp_context.addr() as u64);
            match (&raw const (*event).event_type).cast::<u32>().read() {
                FATAL => (pair(), "the queue pair failed"),
                REQUEST => (pair(), "the peer sent an invalid request"),
                ACCESS => (pair(), "the peer reached for memory that is not open to it"),
                COMPLETIONS => (None, "the completion queue failed"),
                DEVICE => (None, "the device failed or was removed; see `dmesg`"),
                kind @ (UP | DOWN) if element.port_num == i32::from(self.port.number) => {
                    return self.note_port(kind == DOWN);
                }
                LID | KEYS | GIDS if element.port_num == i32::from(self.port.number) => {
                    return self.read_port_again();
                }
                kind => return tracing::debug!(kind, "ignoring a harmless RDMA event"),
            }
        };
        let cause = format!("{} port {}: {what}", self.port.device, self.port.number);
        if pair.is_none() {
            let _ = self.health.failure.set(cause.clone());
        }
        self.completions.fail(pair, &cause);
    }

    fn note_port(&self, is_down: bool) {
        tracing::warn!(device = %self, is_down, "an RDMA port changed its state");
        if !is_down {
            self.read_port_again();
        }
        let mut since = lock(&self.health.down_since);
        *since = is_down.then(|| since.unwrap_or_else(Instant::now));
        self.health.is_down.store(is_down, Relaxed);
    }
}
