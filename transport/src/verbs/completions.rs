//! The completion queue that all queue pairs of a device share, and its completion channel.
//!
//! Polling sorts the completions into a [`QueueStatus`] for each queue pair. An overrun would be
//! fatal, so each pair reserves an entry for every work request that it can hold. A further queue is
//! made only when more peers connect than were expected.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::{io, ptr};

use foldhash::HashMap;

use super::Device;
use super::library::{Adapter, Handle, succeeded};
use super::sys::{self, ibv_wc_status};
use crate::base::lock;

const ENTRIES_PER_POLL: usize = 16;
/// Marks the `wr_id` of a receive. The other bits are the id of the queue pair.
pub(super) const RECEIVE: u64 = 1 << 63;

/// What polling has found of one queue pair.
#[derive(Default)]
pub struct QueueStatus {
    completions: AtomicU64,
    immediates: AtomicU64,
    failure: OnceLock<String>,
}

impl QueueStatus {
    /// How many signalled work requests have completed. They do so in order.
    #[inline]
    pub fn completions(&self) -> u64 {
        self.completions.load(Acquire)
    }

    /// How many of the peer's writes with immediate have arrived. Each has used up a receive.
    #[inline]
    pub fn immediates(&self) -> u64 {
        self.immediates.load(Acquire)
    }

    /// Why the queue pair no longer works.
    #[inline]
    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    /// One thread at a time may call this.
    pub(crate) fn count(&self, is_immediate: bool) {
        let count = if is_immediate { &self.immediates } else { &self.completions };
        count.store(count.load(Acquire) + 1, Release);
    }

    pub(crate) fn fail(&self, cause: impl FnOnce() -> String) {
        self.failure.get_or_init(cause);
    }
}

struct Queue {
    handle: Handle<sys::ibv_cq>,
    unreserved: usize,
}

#[derive(Default)]
struct Table {
    queues: Vec<Queue>,
    /// By the id of a queue pair, which is never reused.
    statuses: HashMap<u64, Arc<QueueStatus>>,
    last_id: u64,
}

pub(super) struct Completions {
    // Dropped in this order.
    table: Mutex<Table>,
    channel: Handle<sys::ibv_comp_channel>,
}

impl Completions {
    /// # Safety
    /// The result is dropped before the adapter.
    pub(super) unsafe fn new(adapter: &Adapter) -> io::Result<Self> {
        let library = adapter.library;
        // SAFETY: the context is live, and outlives the channel.
        let channel = unsafe {
            let channel = (library.ibv_create_comp_channel)(adapter.context.as_ptr());
            Handle::new(channel, library.ibv_destroy_comp_channel)?
        };
        let completions = Self { table: Mutex::default(), channel };
        rustix::io::ioctl_fionbio(completions.fd(), true)?;
        Ok(completions)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// No queue pair exists while this is borrowed, since each holds the device.
    pub(super) fn destroy_queues(&mut self) {
        lock(&self.table).queues.clear();
    }

    /// Fails one queue pair, or with `None` all of them.
    pub(super) fn fail(&self, pair: Option<u64>, cause: &str) {
        let table = lock(&self.table);
        let failed = table.statuses.iter().filter(|(id, _)| pair.is_none_or(|pair| pair == **id));
        failed.for_each(|(_, status)| status.fail(|| cause.into()));
    }
}

/// A queue pair's entries in a completion queue. It is dropped after the pair.
pub(super) struct Reservation {
    pub(super) device: Arc<Device>,
    pub(super) id: u64,
    pub(super) status: Arc<QueueStatus>,
    queue: usize,
    entries: usize,
}

impl Reservation {
    /// A new queue gets `capacity` entries, if that is more and the device allows it.
    pub(super) fn new(device: &Arc<Device>, entries: usize, capacity: usize) -> io::Result<Self> {
        let table = &mut *lock(&device.completions.table);
        let roomy = table.queues.iter().position(|queue| queue.unreserved >= entries);
        let queue = roomy.unwrap_or(table.queues.len());
        if roomy.is_none() {
            let Adapter { library, context, attributes, .. } = &device.adapter;
            let unreserved = capacity.min(attributes.max_cqe as usize).max(entries);
            let (create, channel) = (library.ibv_create_cq, device.completions.channel.as_ptr());
            // SAFETY: the device drops the queue before the channel and the context.
            let handle = unsafe {
                let queue = create(context.as_ptr(), unreserved as _, ptr::null_mut(), channel, 0);
                Handle::new(queue, library.ibv_destroy_cq)?
            };
            table.queues.push(Queue { handle, unreserved });
        }
        table.queues[queue].unreserved -= entries;
        table.last_id += 1;
        let (id, status) = (table.last_id, Arc::<QueueStatus>::default());
        table.statuses.insert(id, status.clone());
        Ok(Self { device: device.clone(), id, status, queue, entries })
    }

    /// The completion queue, which lives as long as the device.
    pub(super) fn queue(&self) -> *mut sys::ibv_cq {
        lock(&self.device.completions.table).queues[self.queue].handle.as_ptr()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.device.domain.is_inherited() {
            // Not every provider removes the completions of a pair that is destroyed.
            self.device.poll();
            let mut table = lock(&self.device.completions.table);
            table.statuses.remove(&self.id);
            table.queues[self.queue].unreserved += self.entries;
        }
    }
}

impl Device {
    /// Takes all completions, and counts each in the status of its queue pair.
    pub fn poll(&self) {
        let table = lock(&self.completions.table);
        let mut entries = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; ENTRIES_PER_POLL];
        for queue in table.queues.iter().map(|queue| queue.handle.as_ptr()) {
            let mut count = ENTRIES_PER_POLL as c_int;
            while count == ENTRIES_PER_POLL as c_int {
                // SAFETY: the queue is live, and there is room for the entries asked for.
                count = unsafe { sys::ibv_poll_cq(queue, count, entries.as_mut_ptr().cast()) };
                for entry in &entries[..count.max(0) as usize] {
                    // SAFETY: these three fields are set in every completion, also in a failed one.
                    let (id, outcome, code) = unsafe {
                        let entry = entry.as_ptr();
                        ((*entry).wr_id, (*entry).status, &raw const (*entry).vendor_err)
                    };
                    let Some(status) = table.statuses.get(&(id & !RECEIVE)) else { continue };
                    match outcome {
                        ibv_wc_status::IBV_WC_SUCCESS => status.count(id & RECEIVE != 0),
                        // SAFETY: as above.
                        _ => status.fail(|| self.describe(outcome, unsafe { *code })),
                    }
                }
            }
            if count < 0 {
                let cause = || format!("cannot poll for completions on {self}");
                table.statuses.values().for_each(|status| status.fail(cause));
            }
        }
    }

    /// Has the next completion make [`Self::channel_fd`] readable. Poll once more afterwards.
    pub fn arm(&self) {
        for queue in &lock(&self.completions.table).queues {
            // SAFETY: the queue is live.
            let armed = succeeded(unsafe { sys::ibv_req_notify_cq(queue.handle.as_ptr(), 0) });
            // Only a device that has failed refuses, and an event says so.
            let _ = armed.inspect_err(|error| tracing::debug!(%error, "cannot arm a wake-up"));
        }
    }

    /// A non-blocking descriptor, readable when [`Self::take_notifications`] has work.
    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        self.completions.fd()
    }

    /// Acknowledges the events of the completion channel, and returns whether there were any.
    pub fn take_notifications(&self) -> bool {
        let (library, channel) = (self.adapter.library, self.completions.channel.as_ptr());
        let (mut queue, mut context, mut any) = (ptr::null_mut(), ptr::null_mut(), false);
        // SAFETY: the channel is live, and so are its queues.
        unsafe {
            while (library.ibv_get_cq_event)(channel, &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
                any = true;
            }
        }
        any
    }

    #[cold]
    fn describe(&self, outcome: u32, vendor_code: u32) -> String {
        let advice = match outcome {
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR if self.down_for().is_some() => {
                "; the port went down: check the cable and the switch"
            }
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                "; the peer is gone, or this GID or partition does not reach it: check the \
                 network, RINGBELL_DEVICE, RINGBELL_GID_INDEX and RINGBELL_PKEY_INDEX"
            }
            ibv_wc_status::IBV_WC_REM_ACCESS_ERR => "; the peer has withdrawn that memory",
            ibv_wc_status::IBV_WC_LOC_PROT_ERR => "; its buffer is not registered",
            ibv_wc_status::IBV_WC_WR_FLUSH_ERR => "; the connection had already failed",
            _ => "",
        };
        let name_of = self.adapter.library.ibv_wc_status_str;
        // SAFETY: the function returns a static string for any value.
        let outcome = unsafe { CStr::from_ptr(name_of(outcome)) }.to_string_lossy();
        format!(
            "an RDMA operation on {self} failed: {outcome} (vendor code {vendor_code:#x}){advice}"
        )
    }
}
