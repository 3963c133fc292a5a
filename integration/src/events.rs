//! Files through which the ranks of a job and its test wait for each other, with no call to the
//! library. A test's side is [`Running::announce`](crate::Running::announce).

use std::time::Duration;
use std::{fs, thread};

use crate::running::STDOUT;
use crate::scratch;

/// [`announce`] and [`await_event`] for a rank that is a shell script.
pub(crate) const IN_SHELL: &str = r#"announce() { : >"$INTEGRATION_SCRATCH/$1"; }
await_event() { until [ -e "$INTEGRATION_SCRATCH/$1" ]; do sleep 0.05; done; }
"#;

/// In a rank: waits for a condition. The job's time limit ends the wait.
pub fn until(mut condition: impl FnMut() -> bool) {
    let mut pause = Duration::from_millis(1);
    while !condition() {
        thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(8));
    }
}

/// In a rank: says that something has happened.
pub fn announce(event: &str) {
    fs::write(scratch().join(event), "").expect("the folder is writable");
}

/// In a rank: waits until another, or the test, has announced the event.
pub fn await_event(event: &str) {
    until(|| scratch().join(event).exists());
}

/// In a rank: announces an event that carries a text.
pub fn post(event: &str, text: &str) {
    let draft = scratch().join(format!("{event}.draft"));
    fs::write(&draft, text).expect("the folder is writable");
    fs::rename(draft, scratch().join(event)).expect("the folder is writable");
}

/// In a rank: waits for the text of a [`post`].
pub fn await_post(event: &str) -> String {
    await_event(event);
    fs::read_to_string(scratch().join(event)).expect("it was posted")
}

/// In a rank: waits until `part` has come through the launcher, to the job's stdout.
pub fn await_stdout(part: &str) {
    until(|| fs::read_to_string(scratch().join(STDOUT)).is_ok_and(|text| text.contains(part)));
}
