//! The library's messages on stderr.

use rustix::io::{retry_on_intr, write};

/// Prints in one write, since ranks may share a terminal, and with no panic if stderr is gone. It
/// skips the lock of `Stderr`, which another thread may hold for good.
pub(crate) fn say(lines: &str) {
    let mut rest = lines.as_bytes();
    while !rest.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| write(std::io::stderr(), rest))
    {
        rest = &rest[written..];
    }
}

/// Prints one line, prefixed with `ringbell:`.
pub(crate) fn notify(text: &str) {
    say(&format!("ringbell: {text}\n"));
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
