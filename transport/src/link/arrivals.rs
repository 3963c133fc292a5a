//! One descriptor by which a reactor waits for all links.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::{RecvFlags, recv};

use super::Links;

/// The most events, and the most datagrams, that one arming takes. Any more cause a needless pass.
const BATCH: usize = 32;

/// An epoll set of the wake-up socket, the data sockets and the devices' completion channels.
pub(crate) struct Arrivals {
    set: OwnedFd,
    wake_ups: OwnedFd,
}

impl Arrivals {
    /// An endpoint has at most one.
    pub(crate) fn new(links: &Links) -> io::Result<Self> {
        let (set, wake_ups) = (epoll::create(CreateFlags::CLOEXEC)?, links.wake_up().bind()?);
        epoll::add(&set, &wake_ups, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self { set, wake_ups })
    }

    /// A new descriptor of the set, for one reactor.
    pub(crate) fn descriptor(&self) -> io::Result<OwnedFd> {
        self.set.try_clone()
    }

    /// Has the next arrival make the set readable. Arm the links and poll once more before sleeping.
    pub(crate) fn arm(&self, links: &Links) -> io::Result<()> {
        for _ in 0..BATCH {
            if recv(&self.wake_ups, &mut [0_u8; 1], RecvFlags::empty()).is_err() {
                break;
            }
        }
        epoll::wait(&self.set, &mut [MaybeUninit::uninit(); BATCH], Some(&Timespec::default()))?;
        // Each fires once, so that traffic wakes no reactor while nobody awaits it.
        let (data, once) = (EventData::new_u64(0), EventFlags::IN | EventFlags::ONESHOT);
        let sockets = links.sockets.get().into_iter().map(|sockets| sockets.readable.as_fd());
        for source in sockets.chain(links.devices().map(|device| device.channel_fd())) {
            epoll::modify(&self.set, source, data, once)
                .or_else(|_| epoll::add(&self.set, source, data, once))?;
        }
        links.wake_up().arm_reactor(true);
        Ok(())
    }
}
