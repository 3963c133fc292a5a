//! How a rank waits: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};

use crate::memory::WakeUp;
use crate::progress::AdaptiveSpinning;
use crate::verbs::Device;

const LOOKS: u32 = 1000;

/// A pause of the processor takes as long as a short message, so the first turns have none.
const EAGER_SPINS: u32 = 100;
const SPINS: u32 = 1000;
const SHARED_SPINS: u32 = 20;
/// Waking up takes some 50 µs, which matters little after this long.
const YIELD_FOR: Duration = Duration::from_millis(2);
pub(crate) const SUSPECT_AFTER: Duration = Duration::from_millis(500);
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const FIRST_SLEEP: Duration = Duration::from_micros(250);

/// What a rank's waits depend on.
#[derive(Clone, Copy)]
pub(crate) struct WaitPolicy {
    /// Whoever we wait for may need this very core.
    pub(crate) oversubscribed: bool,
    /// Peers write by RDMA, which wakes nobody.
    pub(crate) remote: bool,
    looks: u32,
    spins: u32,
    yield_for: Duration,
}

impl WaitPolicy {
    pub(crate) fn new(oversubscribed: bool, device: Option<&Device>) -> Self {
        let (looks, spins, yield_for) = match device {
            _ if oversubscribed => (1, 0, YIELD_FOR),
            // Its round trips are long, and its threads need a core whenever there is bulk data.
            Some(device) if device.is_software() => (20 * LOOKS, 0, YIELD_FOR / 2),
            _ => (LOOKS, SPINS, YIELD_FOR),
        };
        Self { oversubscribed, remote: device.is_some(), looks, spins, yield_for }
    }

    /// With `room`, the crowd leaves this core alone.
    #[inline]
    pub(crate) fn given(self, room: bool) -> Self {
        if room { Self { looks: LOOKS, spins: SPINS, ..self } } else { self }
    }

    /// With `others`, whoever we wait for may first need this rank's lock, or this core.
    #[inline]
    pub(crate) fn among(self, others: bool) -> Self {
        if others { Self { looks: 1, spins: self.spins.min(SHARED_SPINS), ..self } } else { self }
    }

    /// How often to look at one ring before anything else: for about one round trip.
    #[inline]
    pub(crate) fn looks(self) -> u32 {
        self.looks
    }
}

/// A software device works in kernel threads, and a fair scheduler gives those only half of a core
/// on which a rank polls, however often that yields. So the calling thread steps back.
pub(crate) fn make_way_for(device: Option<&Device>, niceness: i32) {
    if device.is_some_and(Device::is_software) {
        let _ = rustix::process::nice(niceness);
    }
}

/// A stretch of time in which nothing has happened.
#[derive(Default)]
pub(crate) struct Backoff {
    spins: u32,
    /// When the spinning ended.
    since: Option<Instant>,
    sleeper: Sleeper,
}

impl Backoff {
    /// Whether the next turn should poll every ring.
    #[inline]
    pub(crate) fn is_long(&self) -> bool {
        self.since.is_some()
    }

    /// Whether the next pause is a sleep.
    #[inline]
    pub(crate) fn is_drowsy(&self) -> bool {
        self.sleeper.is_about_to_sleep()
    }

    /// Its length, once it has gone on for so long that nobody may be left to end it.
    #[inline]
    pub(crate) fn suspect(&self) -> Option<Duration> {
        let since = self.since.filter(|_| self.is_drowsy())?;
        Some(since.elapsed()).filter(|&waited| waited > SUSPECT_AFTER)
    }

    /// Passes the time between two turns.
    #[inline]
    pub(crate) fn pause(&mut self, policy: WaitPolicy, room: &AdaptiveSpinning, bell: WakeUp) {
        if self.spins < policy.spins {
            self.spins += 1;
            if self.spins > EAGER_SPINS {
                std::hint::spin_loop();
            }
        } else {
            self.rest(policy, room, bell);
        }
    }

    #[cold]
    fn rest(&mut self, policy: WaitPolicy, room: &AdaptiveSpinning, bell: WakeUp) {
        let (now, first) = (Instant::now(), self.since.is_none());
        self.spins = u32::MAX;
        let waited = now - *self.since.get_or_insert(now);
        if waited < policy.yield_for {
            if policy.oversubscribed && !policy.remote {
                room.before_yield(first, now);
            }
            std::thread::yield_now();
        } else {
            self.sleeper.doze(waited, policy, bell);
        }
    }
}

/// Arms the bell and sleeps on it by turns, so that its caller looks for work between the two.
#[derive(Default)]
pub(crate) struct Sleeper {
    armed: Option<u32>,
    /// The bell's count in the last sleep.
    slept_on: u32,
}

impl Sleeper {
    #[inline]
    pub(crate) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    pub(crate) fn doze(&mut self, waited: Duration, policy: WaitPolicy, bell: WakeUp) {
        let Some(armed) = self.armed.take() else {
            self.armed = Some(bell.arm());
            return;
        };
        // A peer can miss a bell that was armed just now.
        let fresh = std::mem::replace(&mut self.slept_on, armed) != armed;
        let longest = if fresh { FIRST_SLEEP } else { Duration::MAX };
        bell.sleep(armed, sleep_after(waited, policy).min(longest));
    }
}

/// A sleep that nothing interrupts makes a wait longer by a small part of it, at most. But each
/// look costs the busy ranks of a crowd their core, so there the idle ones soon look seldom.
fn sleep_after(waited: Duration, policy: WaitPolicy) -> Duration {
    let millis = Duration::from_millis;
    let longest =
        if policy.remote { (waited / 32).clamp(millis(1), millis(50)) } else { millis(100) };
    let part = if policy.oversubscribed && !policy.remote { waited } else { waited / 8 };
    part.clamp(SHORTEST_SLEEP, longest)
}
