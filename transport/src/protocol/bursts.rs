//! Bursts of short messages on a link where every post is a system call.
//!
//! When the application sends to one peer faster than the link can post, the frames are held back to
//! share a post. They leave when there are enough of them, with the next turn or receive, or else
//! through the [`Timer`]: a send that has returned never depends on a later call.

use std::time::{Duration, Instant};

use super::Worker;
use crate::link::ring::SLOT;
use crate::link::{Link, Links};
use crate::progress::Timer;

/// So many messages in a row always leave at once: a halo exchange is not a burst.
const PROMPT_SENDS: usize = 4;
const MOST_HELD_BYTES: usize = 64 << 10;

/// The sends to one peer since this rank last looked at its rings.
#[derive(Default)]
pub(super) struct Burst {
    pulse: u64,
    sends: usize,
    held_bytes: usize,
    last_send: Option<Instant>,
    post_cost: Duration,
}

impl Burst {
    /// None where posts are cheap.
    pub(super) fn on(link: &Link, links: &Links) -> Option<Self> {
        let costly = match link {
            Link::Shm(_) => false,
            Link::Tcp(_) => true,
            Link::Rdma(_) => links.device().is_some_and(|device| device.is_software()),
        };
        costly.then(Self::default)
    }

    /// Counts a send, and returns whether it is better held back.
    fn holds(&mut self, pulse: u64, now: Instant, bytes: usize) -> bool {
        let quick = self.last_send.replace(now).is_some_and(|last| now - last < self.post_cost);
        let unbroken = std::mem::replace(&mut self.pulse, pulse) == pulse;
        self.sends = if quick && unbroken { self.sends + 1 } else { 1 };
        self.held_bytes += SLOT + bytes;
        self.sends > PROMPT_SENDS && self.held_bytes < MOST_HELD_BYTES
    }

    fn posted(&mut self, start: Instant, end: Instant) {
        (self.last_send, self.post_cost, self.held_bytes) = (Some(end), end - start, 0);
    }
}

#[derive(Default)]
pub(super) struct Held {
    peers: Vec<usize>,
    /// Without one, nothing is held.
    timer: Option<Timer>,
}

impl Worker {
    pub(crate) fn allow_bursts(&mut self, timer: Timer) {
        self.held.timer = Some(timer);
    }

    /// Flushes a message of `bytes` that was just pushed to a peer on the network, now or soon.
    #[inline(never)]
    pub(super) fn flush_soon(&mut self, peer: usize, bytes: usize) {
        let pulse = self.pulse();
        let Some(channel) = self.peers.channel(peer) else { return };
        let (Some(burst), Some(timer)) = (&mut channel.burst, &mut self.held.timer) else {
            return channel.connection.flush();
        };
        let now = Instant::now();
        if burst.holds(pulse, now, bytes) && timer.start() {
            if !self.held.peers.contains(&peer) {
                self.held.peers.push(peer);
            }
        } else {
            channel.connection.flush();
            burst.posted(now, Instant::now());
            self.flush_held();
        }
    }

    #[inline(always)]
    pub(crate) fn flush_held(&mut self) {
        if !self.held.peers.is_empty() {
            self.flush_each_held();
        }
    }

    #[cold]
    fn flush_each_held(&mut self) {
        for peer in self.held.peers.drain(..) {
            if let Some(channel) = self.peers.channel(peer) {
                channel.connection.flush();
                channel.burst.iter_mut().for_each(|burst| burst.held_bytes = 0);
            }
        }
        self.held.timer.iter_mut().for_each(Timer::stop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POST: Duration = Duration::from_micros(10);

    /// The posts that 1000 sends take, with a look at the rings after every `run` of them.
    fn posts(bytes: usize, gap: Duration, run: u64) -> usize {
        let (mut burst, mut now) = (Burst::default(), Instant::now());
        let posted = (0..1000).filter(|send| {
            now += gap;
            let posts = !burst.holds(send / run, now, bytes);
            if posts {
                burst.posted(now, now + POST);
                now += POST;
            }
            posts
        });
        posted.count()
    }

    #[test]
    fn only_a_long_quick_run_of_short_messages_is_held() {
        assert_eq!(posts(8, POST / 10, 1000), PROMPT_SENDS + 1);
        assert_eq!(posts(8, POST * 2, 1000), 1000);
        assert_eq!(posts(8, POST / 10, PROMPT_SENDS as u64), 1000);
        assert_eq!(posts(MOST_HELD_BYTES, POST / 10, 1000), 1000);
    }
}
