//! Noticing that a machine is gone. The kernels send and answer the probes, so a process that is
//! slow or stopped stays alive, as long as no more is sent to it than its socket holds.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::net::sockopt;

use crate::os::tcp_idle_time;

/// The silence before the first probe, and the time between probes.
fn probe_times(peer_timeout: Duration) -> [Duration; 2] {
    // The kernel takes no more than some nine hours.
    [10, 30].map(|parts| Duration::from_secs((peer_timeout.as_secs() / parts).clamp(1, 32_000)))
}

/// How long a machine may be silent. An outage of the whole timeout may begin just before a probe,
/// and end just after one.
pub(super) fn longest_silence(peer_timeout: Duration) -> Duration {
    peer_timeout + probe_times(peer_timeout).iter().sum::<Duration>()
}

/// Makes a TCP socket fail soon after the machine at its other end has been gone for the timeout.
pub(crate) fn keep_alive(socket: impl AsFd, peer_timeout: Duration) -> io::Result<()> {
    let [idle, interval] = probe_times(peer_timeout);
    sockopt::set_tcp_keepidle(&socket, idle)?;
    sockopt::set_tcp_keepintvl(&socket, interval)?;
    sockopt::set_tcp_user_timeout(&socket, longest_silence(peer_timeout).as_millis() as u32)?;
    Ok(sockopt::set_socket_keepalive(&socket, true)?)
}

/// The kernel's timeout restarts when something is sent, which could double it. This deadline
/// runs from the last packet that came.
pub(super) struct KeepAlive {
    /// No probes were sent before this, while the connection waited to be accepted.
    since: Instant,
    longest_silence: Duration,
}

impl KeepAlive {
    pub(super) fn begin(socket: impl AsFd, peer_timeout: Duration) -> io::Result<Self> {
        keep_alive(socket, peer_timeout)?;
        Ok(Self { since: Instant::now(), longest_silence: longest_silence(peer_timeout) })
    }

    /// How much longer the other machine may stay silent, or the error once that is over.
    pub(super) fn time_left(&self, socket: BorrowedFd) -> io::Result<Duration> {
        let left = self.longest_silence.checked_sub(self.silence(socket));
        left.ok_or_else(|| io::Error::from_raw_os_error(libc::ETIMEDOUT))
    }

    /// The time until probes have gone unanswered, with time left to find another way.
    pub(super) fn time_until_suspect(&self, socket: BorrowedFd) -> Duration {
        (self.longest_silence / 3).saturating_sub(self.silence(socket))
    }

    fn silence(&self, socket: BorrowedFd) -> Duration {
        tcp_idle_time(socket).min(self.since.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::socket::Socket;

    #[tokio::test]
    async fn a_data_socket_is_probed_but_outlasts_a_slow_reader() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let connection = Socket::tcp(stream, Duration::from_secs(30)).unwrap();

        let socket = connection.into_data_socket().unwrap();
        assert_eq!(sockopt::socket_keepalive(&socket), Ok(true));
        assert_eq!(sockopt::tcp_keepidle(&socket), Ok(Duration::from_secs(60)));
        assert_eq!(sockopt::tcp_keepintvl(&socket), Ok(Duration::from_secs(60)));
        assert_eq!(sockopt::tcp_keepcnt(&socket), Ok(127));
        assert_eq!(sockopt::tcp_user_timeout(&socket), Ok(0));
    }
}
