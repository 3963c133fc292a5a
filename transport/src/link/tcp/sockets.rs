//! The data sockets of an endpoint: which are readable, and the I/O thread. That thread sends what a
//! socket had no room for, and wakes the endpoint when bytes arrive while it sleeps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use foldhash::HashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::Outbox;
use crate::base::lock;
use crate::memory::{Mapping, WakeUp};

const EVENTS_PER_CALL: usize = 64;
/// The I/O thread's events, beside those that are named by the descriptor of a full socket.
const STOP: u64 = u64::MAX;
const ARRIVAL: u64 = u64::MAX - 1;

pub(crate) struct Sockets {
    /// An epoll set, by peer.
    pub(in crate::link) readable: OwnedFd,
    io_thread: Arc<IoThread>,
    thread: Option<JoinHandle<()>>,
}

struct IoThread {
    events: OwnedFd,
    stop: OwnedFd,
    full: Mutex<HashMap<u64, Arc<Outbox>>>,
    awaits_arrival: AtomicBool,
    futex: Mapping,
}

impl Sockets {
    pub(crate) fn new(futex: Mapping) -> io::Result<Arc<Self>> {
        let readable = epoll::create(CreateFlags::CLOEXEC)?;
        let events = epoll::create(CreateFlags::CLOEXEC)?;
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        epoll::add(&events, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
        epoll::add(&events, &readable, EventData::new_u64(ARRIVAL), EventFlags::ONESHOT)?;
        let (full, awaits_arrival) = Default::default();
        let io_thread = Arc::new(IoThread { events, stop, full, awaits_arrival, futex });
        let thread = crate::os::spawn("ringbell-tcp", {
            let io_thread = io_thread.clone();
            move || io_thread.run()
        })?;
        Ok(Arc::new(Self { readable, io_thread, thread: Some(thread) }))
    }

    pub(super) fn add(&self, socket: impl AsFd, peer: usize) -> io::Result<()> {
        Ok(epoll::add(&self.readable, socket, EventData::new_u64(peer as u64), EventFlags::IN)?)
    }

    pub(super) fn remove(&self, socket: BorrowedFd) {
        let _ = epoll::delete(&self.readable, socket);
    }

    /// Calls `read` for each peer whose socket is readable. It takes one system call.
    pub(crate) fn each_readable(&self, mut read: impl FnMut(usize)) {
        let mut space = [MaybeUninit::uninit(); EVENTS_PER_CALL];
        let now = Timespec::default();
        if let Ok((events, _)) = epoll::wait(&self.readable, &mut space, Some(&now)) {
            events.iter().for_each(|event| read(event.data.u64() as usize));
        }
    }

    /// If a thread is about to sleep, arranges that the next bytes to arrive wake it.
    pub(crate) fn wake_on_arrival(&self) {
        let io_thread = &*self.io_thread;
        if WakeUp(&io_thread.futex).is_armed() && !io_thread.awaits_arrival.swap(true, SeqCst) {
            let once = EventFlags::IN | EventFlags::ONESHOT;
            // Should this fail, the sleep still ends by its timer.
            let _ =
                epoll::modify(&io_thread.events, &self.readable, EventData::new_u64(ARRIVAL), once);
        }
    }

    pub(super) fn drain_later(&self, outbox: &Arc<Outbox>) -> io::Result<()> {
        let (mut full, name) = (lock(&self.io_thread.full), outbox.socket().as_raw_fd() as u64);
        let events = &self.io_thread.events;
        epoll::add(events, outbox.socket(), EventData::new_u64(name), EventFlags::OUT)?;
        full.insert(name, outbox.clone());
        Ok(())
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        if rustix::io::write(&self.io_thread.stop, &1_u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl IoThread {
    fn run(&self) {
        let mut space = [MaybeUninit::uninit(); EVENTS_PER_CALL];
        loop {
            // Only a stop of the process interrupts it.
            let Ok((events, _)) = epoll::wait(&self.events, &mut space, None) else {
                continue;
            };
            for event in events {
                match event.data.u64() {
                    STOP => return,
                    ARRIVAL => self.awaits_arrival.store(false, SeqCst),
                    name => self.drain(name),
                }
            }
            WakeUp(&self.futex).wake();
        }
    }

    fn drain(&self, name: u64) {
        let Some(outbox) = lock(&self.full).get(&name).cloned() else {
            return;
        };
        outbox.drain(|| {
            let _ = epoll::delete(&self.events, outbox.socket());
            lock(&self.full).remove(&name);
        });
    }
}
