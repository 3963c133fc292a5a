//! The futex on which a rank's threads sleep, and the socket that wakes its reactor.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::futex::{self, Flags};

use super::Mapping;
use crate::base::pause_point;

/// The futex's flags say who may be asleep. Its other bits count the wake-ups.
const THREADS: u32 = 1;
const REACTOR: u32 = 2;
const COUNT: u32 = 4;
/// The offset of the number that names the reactor's socket.
const NAME: usize = 8;

/// A word in shared memory that says whether its rank may be asleep.
///
/// A waker has just stored a frame, and puts no fence between that store and its load of the
/// word: a fence would halve the message rate. So a rank that falls asleep in the same instant
/// can be missed. Every sleep therefore has a timeout, and the first ones are short.
#[derive(Clone, Copy)]
pub(crate) struct WakeUp<'a>(pub(crate) &'a Mapping);

impl WakeUp<'_> {
    /// Asks to be woken. Poll once more, then pass the result to `sleep`.
    pub(crate) fn arm(self) -> u32 {
        self.0.futex().fetch_or(THREADS, SeqCst) | THREADS
    }

    pub(crate) fn is_armed(self) -> bool {
        self.0.futex().load(Relaxed) & THREADS != 0
    }

    pub(crate) fn sleep(self, armed: u32, at_most: Duration) {
        pause_point();
        let limit = at_most.try_into().expect("sleeps are short");
        // Woken, interrupted or timed out: the caller polls again in each case.
        let _ = futex::wait(self.0.futex(), Flags::empty(), armed, Some(&limit));
    }

    /// Wakes the rank's threads and its reactor, if they may be asleep.
    #[inline]
    pub(crate) fn wake(self) {
        if self.0.futex().load(Relaxed) & (THREADS | REACTOR) != 0 {
            self.wake_sleepers(THREADS | REACTOR);
        }
    }

    pub(crate) fn wake_threads(self) {
        if self.is_armed() {
            self.wake_sleepers(THREADS);
        }
    }

    #[cold]
    fn wake_sleepers(self, flags: u32) {
        // Counted first, so that a thread that has armed cannot sleep even if another arms again.
        self.0.futex().fetch_add(COUNT, SeqCst);
        let asleep = self.0.futex().fetch_and(!flags, SeqCst) & flags;
        if asleep & REACTOR != 0 {
            // After a failure, the progress thread's timeout ends the sleep.
            let _ = self.send_datagram();
        }
        if asleep & THREADS != 0 {
            let _ = futex::wake(self.0.futex(), Flags::empty(), i32::MAX as u32);
        }
    }
}

/// A reactor cannot wait for a futex. It waits for a datagram instead, which unlike an `eventfd`
/// costs the peers no descriptor.
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
impl WakeUp<'_> {
    /// Makes the socket that becomes readable when the reactor is woken. Call it once.
    pub(crate) fn bind(self) -> io::Result<OwnedFd> {
        let socket = datagram_socket()?;
        self.0.word(NAME).store(getrandom::u64()?, SeqCst);
        net::bind(&socket, &self.address()?)?;
        Ok(socket)
    }

    /// Asks for a datagram, or no longer. After arming, poll once more.
    pub(crate) fn arm_reactor(self, arms: bool) {
        match arms {
            true => self.0.futex().fetch_or(REACTOR, SeqCst),
            false => self.0.futex().fetch_and(!REACTOR, SeqCst),
        };
    }

    pub(crate) fn is_reactor_armed(self) -> bool {
        self.0.futex().load(Relaxed) & REACTOR != 0
    }

    /// Each has a socket of its own: those that stopped peers leave unread would fill a shared one.
    fn send_datagram(self) -> io::Result<usize> {
        Ok(net::sendto(datagram_socket()?, &[], SendFlags::NOSIGNAL, &self.address()?)?)
    }

    fn address(self) -> io::Result<SocketAddrUnix> {
        // A peer chooses the length of its mapping.
        if self.0.len() < NAME + size_of::<u64>() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut name = *b"ringbell-wake-0123456789abcdef";
        let digits = name.last_chunk_mut::<16>().expect("it is longer");
        hex::encode_to_slice(self.0.word(NAME).load(SeqCst).to_le_bytes(), digits)
            .expect("two digits for each byte");
        Ok(SocketAddrUnix::new_abstract_name(&name)?)
    }
}

fn datagram_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?)
}
