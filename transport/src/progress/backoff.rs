//! How a thread passes the time between progress passes: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};

use super::AdaptiveSpinning;
use crate::link::Links;
use crate::memory::WakeUp;

const FAST_POLLS: u32 = 1000;
/// A `pause` instruction takes as long as a short message, so the first spins have none.
const SPINS_WITHOUT_PAUSE: u32 = 100;
const SPINS: u32 = 1000;
const SPINS_AMONG_THREADS: u32 = 20;
/// How long a thread with a core of its own polls before it sleeps. Ranks are out of step by
/// milliseconds all the time, and each wake-up on a collective's path is added to everyone's time.
const POLL_FOR: Duration = Duration::from_millis(100);
/// The same where cores are short. Waking up takes some 50 µs, which is little by then.
const YIELD_FOR: Duration = Duration::from_millis(2);
/// A wait in which nothing has happened for this long is *stalled*.
pub(super) const STALLED_AFTER: Duration = Duration::from_millis(500);
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(100)];
const FIRST_SLEEP: Duration = Duration::from_micros(250);
/// Short enough for a stalled wait to be noticed in time, and to count as still polling.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How long each phase of a wait lasts.
#[derive(Clone, Copy)]
pub(crate) struct WaitPolicy {
    /// Ranks outnumber cores, so the rank that we wait for may need this one.
    pub(crate) oversubscribed: bool,
    /// A link works in kernel threads, which need a core while this thread waits.
    shares_core: bool,
    /// How often a blocking receive polls its one ring before it waits: for about a round trip.
    pub(crate) fast_polls: u32,
    spins: u32,
    yield_for: Duration,
}

impl WaitPolicy {
    pub(super) fn new(oversubscribed: bool, links: &Links) -> Self {
        let shares_core = links.needs_cores();
        let (fast_polls, spins, yield_for) = match shares_core {
            _ if oversubscribed => (1, 0, YIELD_FOR),
            // Such a link has long round trips, and needs a core whenever there is bulk data.
            true => (20 * FAST_POLLS, 0, YIELD_FOR / 2),
            false => (FAST_POLLS, SPINS, POLL_FOR),
        };
        Self { oversubscribed, shares_core, fast_polls, spins, yield_for }
    }

    /// `has_core`: no other rank has asked for this core lately, so spinning is harmless.
    /// `has_threads`: the peer may be waiting for another thread of ours, which needs the lock.
    #[inline]
    pub(super) fn adjusted(mut self, has_core: bool, has_threads: bool) -> Self {
        if has_core {
            (self.fast_polls, self.spins) = (FAST_POLLS, SPINS);
        }
        if has_threads {
            (self.fast_polls, self.spins) = (1, self.spins.min(SPINS_AMONG_THREADS));
            self.yield_for = self.yield_for.min(YIELD_FOR);
        }
        self
    }

    /// How long to sleep while waiting for something of which no event may tell. It delays the end of
    /// the wait by a small part of the wait. Under oversubscription each wake-up costs a busy rank its
    /// core, so they are rarer.
    pub(super) fn nap(self, waited: Duration) -> Duration {
        (if self.oversubscribed { waited } else { waited / 8 }).clamp(NAPS[0], NAPS[1])
    }
}

/// The state of a wait since something last happened.
#[derive(Default)]
pub(super) struct Backoff {
    spins: u32,
    /// When the spinning ended.
    since: Option<Instant>,
    sleeper: Sleeper,
}

impl Backoff {
    #[inline]
    pub(super) fn is_spinning(&self) -> bool {
        self.since.is_none()
    }

    #[inline]
    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.sleeper.is_about_to_sleep()
    }

    /// How long nothing has happened, if the wait is stalled.
    #[inline]
    pub(super) fn stalled_for(&self) -> Option<Duration> {
        let since = self.since.filter(|_| self.is_about_to_sleep())?;
        Some(since.elapsed()).filter(|&waited| waited > STALLED_AFTER)
    }

    #[inline]
    pub(super) fn pause(
        &mut self,
        policy: WaitPolicy,
        (needs_timer, deadline): (bool, Option<Instant>),
        spinning: &AdaptiveSpinning,
        wake_up: WakeUp,
    ) {
        if self.spins < policy.spins {
            self.spins += 1;
            if self.spins > SPINS_WITHOUT_PAUSE {
                std::hint::spin_loop();
            }
        } else {
            self.yield_or_sleep(policy, (needs_timer, deadline), spinning, wake_up);
        }
    }

    #[cold]
    fn yield_or_sleep(
        &mut self,
        policy: WaitPolicy,
        (needs_timer, deadline): (bool, Option<Instant>),
        spinning: &AdaptiveSpinning,
        wake_up: WakeUp,
    ) {
        let (now, first) = (Instant::now(), self.since.is_none());
        self.spins = u32::MAX;
        let waited = now - *self.since.get_or_insert(now);
        if waited >= policy.yield_for {
            let nap = if needs_timer { policy.nap(waited) } else { Duration::MAX };
            let nap = deadline.map_or(nap, |at| nap.min(at.saturating_duration_since(now)));
            return self.sleeper.arm_or_sleep(nap, wake_up);
        }
        if policy.oversubscribed && !policy.shares_core {
            spinning.before_yield(first, now);
        }
        if policy.yield_for == POLL_FOR {
            // With a core of its own it spins again, so that a message seldom finds it in a yield.
            self.spins = SPINS_WITHOUT_PAUSE;
        }
        std::thread::yield_now();
    }
}

/// Alternately arms the futex and sleeps on it, so that its caller polls between the two.
#[derive(Default)]
pub(super) struct Sleeper {
    armed: Option<u32>,
    /// The futex's value in the last sleep.
    slept_on: u32,
    timeout: Duration,
}

impl Sleeper {
    #[inline]
    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    /// An event ends the sleep, or else `nap`.
    pub(super) fn arm_or_sleep(&mut self, nap: Duration, wake_up: WakeUp) {
        let Some(armed) = self.armed.take() else {
            self.armed = Some(wake_up.arm());
            return;
        };
        // A frame that was on its way while we armed wakes nobody, so the first timeouts are short.
        // The later ones are only for the checks on a stalled wait.
        let is_first = std::mem::replace(&mut self.slept_on, armed) != armed;
        self.timeout = if is_first { FIRST_SLEEP } else { (4 * self.timeout).min(LONGEST_SLEEP) };
        wake_up.sleep(armed, self.timeout.min(nap));
    }

    /// Sleeps with the same timeouts while events wake somebody else, who can be missed as well.
    pub(super) fn park(&mut self, nap: Duration) {
        self.armed = None;
        self.timeout = (4 * self.timeout).clamp(4 * FIRST_SLEEP, LONGEST_SLEEP);
        std::thread::park_timeout(self.timeout.min(nap));
    }
}
