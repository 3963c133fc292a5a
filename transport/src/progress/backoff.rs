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
/// How long a wait yields before it sleeps. Waking up takes some 50 µs, which is little by then.
const YIELD_FOR: Duration = Duration::from_millis(2);
/// A wait in which nothing has happened for this long is *stalled*.
pub(super) const STALLED_AFTER: Duration = Duration::from_millis(500);
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const FIRST_SLEEP: Duration = Duration::from_micros(250);

/// How long each phase of a wait lasts.
#[derive(Clone, Copy)]
pub(crate) struct WaitPolicy {
    /// Ranks outnumber cores, so the rank that we wait for may need this one.
    pub(crate) oversubscribed: bool,
    /// Every arriving frame wakes a sleeper. Otherwise sleeps have to be short.
    is_woken: bool,
    /// How often a blocking receive polls its one ring before it waits: for about a round trip.
    pub(crate) fast_polls: u32,
    spins: u32,
    yield_for: Duration,
}

impl WaitPolicy {
    pub(super) fn new(oversubscribed: bool, links: &Links) -> Self {
        let (fast_polls, spins, yield_for) = match links.needs_cores() {
            _ if oversubscribed => (1, 0, YIELD_FOR),
            // Such a link has long round trips, and needs a core whenever there is bulk data.
            true => (20 * FAST_POLLS, 0, YIELD_FOR / 2),
            false => (FAST_POLLS, SPINS, YIELD_FOR),
        };
        Self { oversubscribed, is_woken: links.wakes_sleepers(), fast_polls, spins, yield_for }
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
        }
        self
    }

    /// The timeout of the next sleep. It delays the end of a wait by a small part of the wait at
    /// most. Under oversubscription each wake-up costs a busy rank its core, so they are rarer.
    fn sleep_after(self, waited: Duration) -> Duration {
        let millis = Duration::from_millis;
        let longest =
            if self.is_woken { millis(100) } else { (waited / 32).clamp(millis(1), millis(50)) };
        let part = if self.oversubscribed && self.is_woken { waited } else { waited / 8 };
        part.clamp(SHORTEST_SLEEP, longest)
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
        spinning: &AdaptiveSpinning,
        wake_up: WakeUp,
    ) {
        if self.spins < policy.spins {
            self.spins += 1;
            if self.spins > SPINS_WITHOUT_PAUSE {
                std::hint::spin_loop();
            }
        } else {
            self.yield_or_sleep(policy, spinning, wake_up);
        }
    }

    #[cold]
    fn yield_or_sleep(&mut self, policy: WaitPolicy, spinning: &AdaptiveSpinning, wake_up: WakeUp) {
        let (now, first) = (Instant::now(), self.since.is_none());
        self.spins = u32::MAX;
        let waited = now - *self.since.get_or_insert(now);
        if waited >= policy.yield_for {
            return self.sleeper.arm_or_sleep(waited, policy, wake_up);
        }
        if policy.oversubscribed && policy.is_woken {
            spinning.before_yield(first, now);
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
}

impl Sleeper {
    #[inline]
    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    pub(super) fn arm_or_sleep(&mut self, waited: Duration, policy: WaitPolicy, wake_up: WakeUp) {
        let Some(armed) = self.armed.take() else {
            self.armed = Some(wake_up.arm());
            return;
        };
        // A peer can miss a futex that was armed just now, so the first sleep is short.
        let is_first = std::mem::replace(&mut self.slept_on, armed) != armed;
        let longest = if is_first { FIRST_SLEEP } else { Duration::MAX };
        wake_up.sleep(armed, policy.sleep_after(waited).min(longest));
    }
}
