//! Failures that the device reports on its own, apart from any write of ours.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::Device;
use super::sys::{ibv_async_event, ibv_event_type::*};

/// Something that has stopped working for good.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The label of the queue pair, or `None` for the whole device.
    pub label: Option<usize>,
    /// What happened.
    pub cause: String,
}

impl Device {
    /// The next fault, without blocking. Harmless events before it are acknowledged and skipped.
    pub fn next_fault(&self) -> Option<Fault> {
        let (library, context) = (self.library(), self.adapter.context.as_ptr());
        loop {
            let mut event = MaybeUninit::<ibv_async_event>::zeroed();
            // SAFETY: the context is live. What an event names cannot be destroyed until the
            // event is acknowledged.
            unsafe {
                if (library.ibv_get_async_event)(context, event.as_mut_ptr()) != 0 {
                    return None;
                }
                let fault = self.interpret(event.as_ptr());
                (library.ibv_ack_async_event)(event.as_mut_ptr());
                if fault.is_some() {
                    return fault;
                }
            }
        }
    }

    /// # Safety
    /// `event` came from this device, and is not yet acknowledged.
    unsafe fn interpret(&self, event: *const ibv_async_event) -> Option<Fault> {
        const COMPLETIONS: u32 = IBV_EVENT_CQ_ERR as u32;
        const FATAL: u32 = IBV_EVENT_QP_FATAL as u32;
        const REQUEST: u32 = IBV_EVENT_QP_REQ_ERR as u32;
        const ACCESS: u32 = IBV_EVENT_QP_ACCESS_ERR as u32;
        const PORT: u32 = IBV_EVENT_PORT_ERR as u32;
        const DEVICE: u32 = IBV_EVENT_DEVICE_FATAL as u32;

        // SAFETY: the kind says which member of the union is set. It is read as a number, since
        // a newer kernel has kinds that the enumeration of `rdma-sys` lacks.
        let (label, what) = unsafe {
            let element = &(*event).element;
            let pair = || Some((*element.qp).qp_context.addr());
            match (&raw const (*event).event_type).cast::<u32>().read() {
                COMPLETIONS => {
                    (Some((*element.cq).cq_context.addr()), "the completion queue failed")
                }
                FATAL => (pair(), "the queue pair failed"),
                REQUEST => (pair(), "the peer sent an invalid request"),
                ACCESS => (pair(), "the peer reached for memory that is not open to it"),
                PORT if element.port_num == i32::from(self.port.number) => {
                    (None, "the port went down; check the cable and the switch")
                }
                DEVICE => (None, "the device failed or was removed; see `dmesg`"),
                kind => {
                    tracing::debug!(kind, "ignoring a harmless RDMA event");
                    return None;
                }
            }
        };
        let cause = format!("{} port {}: {what}", self.port.device, self.port.number);
        Some(Fault { label, cause })
    }
}
