//! Whether another thread of this process could still send this rank a message.
//!
//! Once all other ranks have finished, a wildcard receive can only be matched from here. Any thread
//! may do that, also one that has made no call yet, so the kernel is asked what they are doing.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::background::THREAD_NAME;
use crate::endpoint::Endpoint;
use crate::engine::Engine;
use crate::lock::BiasedLock;
use crate::memory::Bell;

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
    lock: &BiasedLock<Engine>,
    engine: &mut Engine,
    bell: Bell,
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
fn all_others_are_stuck(bell: Bell) -> bool {
    sleepers(bell).is_some_and(|first| sleepers(bell) == Some(first))
}

/// Each other thread with how often it has gone to sleep, unless one can go on by itself.
fn sleepers(bell: Bell) -> Option<Vec<(String, String)>> {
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
        if !waits_for_another(&task.path(), bell)? {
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

/// Whether a thread sleeps in one of this rank's calls, or on a futex with no time limit, as it
/// does for a mutex, a condition or the end of a thread.
fn waits_for_another(task: &Path, bell: Bell) -> Option<bool> {
    let call = fs::read_to_string(task.join("syscall")).ok()?;
    let [number, address, _, _, limit, ..] = call.split(' ').collect::<Vec<_>>()[..] else {
        return Some(false);
    };
    let on_bell = address == format!("{:p}", bell.0.futex());
    Some(number.parse() == Ok(libc::SYS_futex) && (on_bell || limit == "0x0"))
}
