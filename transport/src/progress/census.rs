//! Whether another thread of this process could still send this rank a message.
//!
//! Once all other ranks have finished, a wildcard receive can only be matched from here. Any thread
//! may do that, also one that has made no call yet, so the kernel is asked what they are doing.

use std::fs;
use std::time::Duration;

use crate::endpoint::Endpoint;
use crate::memory::WakeUp;
use crate::os::BiasedLock;
use crate::progress::THREAD_NAME;
use crate::protocol::Worker;

/// How long a rank that one thread has used waits for the first call of another. Many programs have
/// threads that run now and then, and never call.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// The same where the ranks share their process with a test harness, whose threads are always there.
pub(crate) const GRACE_IN_TESTS: Duration = Duration::from_secs(2);

impl Endpoint {
    /// Says that threads which have made no call yet may do so at any time.
    #[doc(hidden)]
    pub fn expect_threads(&self) {
        self.engine.visit().set_grace(Duration::MAX);
    }
}

/// For a thread that has `engine` from `lock`, and has `waited` long: ends the wildcard waits that
/// nothing else can.
#[cold]
pub(crate) fn suspect_desertion(
    lock: &BiasedLock<Worker>,
    engine: &mut Worker,
    bell: WakeUp,
    waited: Duration,
) {
    if !engine.is_last_in_the_job() {
        return;
    }
    // Whoever waits for the engine is asleep too, but only until this call returns.
    if all_others_are_stuck(bell) && !lock.is_wanted() {
        engine.desert();
        engine.fail_awaited_wildcards();
    } else if !lock.is_shared() && waited > engine.grace() {
        engine.desert();
    }
}

/// Threads are read one by one, so only two equal readings show that all slept at once.
fn all_others_are_stuck(bell: WakeUp) -> bool {
    sleepers(bell).is_some_and(|first| sleepers(bell) == Some(first))
}

/// Each other thread with how often it has gone to sleep, unless one can go on by itself.
fn sleepers(bell: WakeUp) -> Option<Vec<(String, String)>> {
    let me = rustix::thread::gettid().as_raw_nonzero().to_string();
    let mut sleepers = Vec::new();
    for task in fs::read_dir("/proc/self/task").ok()? {
        let task = task.ok()?;
        let id = task.file_name().into_string().ok()?;
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if id == me || is_service(field("Name:")?, field("SigBlk:")?) {
            continue;
        }
        if !waits_for_another(&fs::read_to_string(task.path().join("syscall")).ok()?, bell)? {
            return None;
        }
        sleepers.push((id, field("voluntary_ctxt_switches:")?.to_owned()));
    }
    Some(sleepers)
}

/// Whether it is a thread of ours that runs no code of the application's. A program may have our
/// name, but is unlikely to block all signals as well.
fn is_service(name: &str, blocked_signals: &str) -> bool {
    name.starts_with("ringbell") && name != THREAD_NAME && blocked_signals.starts_with("ffff")
}

/// Whether a thread in this system call sleeps in one of this rank's calls, or with no time limit on
/// a futex that no other process can wake, as it does for a mutex, a condition or the end of a thread.
fn waits_for_another(call: &str, bell: WakeUp) -> Option<bool> {
    let [number, address, operation, _, limit, ..] = call.split(' ').collect::<Vec<_>>()[..] else {
        return Some(false);
    };
    if number.parse() != Ok(libc::SYS_futex) {
        return Some(false);
    }
    let (address, on_bell) = (hex(address)?, address == format!("{:p}", bell.0.futex()));
    // The flag alone does not tell: `pthread_join` waits without it.
    let is_private = hex(operation)? & libc::FUTEX_PRIVATE_FLAG as u64 != 0;
    Some(on_bell || limit == "0x0" && (is_private || !is_in_shared_memory(address)?))
}

fn is_in_shared_memory(address: u64) -> Option<bool> {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(|line| {
        let mut fields = line.split(['-', ' ']);
        let span = hex(fields.next()?)?..hex(fields.next()?)?;
        span.contains(&address).then_some(line.split(' ').nth(1)?.ends_with('s'))
    })
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

#[cfg(test)]
mod tests {
    use libc::{FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT_BITSET, SYS_futex};

    use super::*;
    use crate::memory::{Mapping, Segment};

    #[test]
    fn a_thread_that_another_process_can_wake_is_not_stuck() {
        let segment = Segment::new().unwrap();
        let [bell, shared] = [(); 2].map(|()| segment.allocate(4).unwrap());
        let own = Mapping::private(4).unwrap();
        for (memory, flag, limit, is_stuck) in [
            (&own, FUTEX_PRIVATE_FLAG, 0, true),
            (&own, FUTEX_PRIVATE_FLAG, 0x1000, false),
            (&own, 0, 0, true),
            (&shared.mapping, FUTEX_PRIVATE_FLAG, 0, true),
            (&shared.mapping, 0, 0, false),
            (&bell.mapping, 0, 0x1000, true),
        ] {
            let operation = FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME | flag;
            let call =
                format!("{SYS_futex} {:p} {operation:#x} 0x1 {limit:#x} 0x0", memory.futex());
            assert_eq!(waits_for_another(&call, WakeUp(&bell.mapping)), Some(is_stuck), "{call}");
        }
    }
}
