//! A control connection between machines, which can move to another TCP stream.
//!
//! When its stream falls silent, the side that connected opens a new one, at any address of the peer
//! that answers. Each side then sends all its bytes again, which are few, and skips those that it
//! has already received. So the loss of one network does not look like the death of the peer.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::keep_alive::KeepAlive;
use crate::base::lock;

/// One TCP stream of a session.
pub(super) struct Leg {
    pub(super) stream: TcpStream,
    pub(super) keep_alive: KeepAlive,
    /// How many of the session's bytes have gone through this stream.
    written: AtomicUsize,
    read: AtomicUsize,
}

pub(super) struct Session {
    current: watch::Sender<Arc<Leg>>,
    sent: Mutex<Vec<u8>>,
    received: AtomicUsize,
    /// The stream before the current one.
    former: Mutex<Option<Arc<Leg>>>,
}

impl Session {
    pub(super) fn new(stream: TcpStream, keep_alive: KeepAlive) -> Self {
        let (written, read, sent, received, former) = Default::default();
        let current = watch::Sender::new(Arc::new(Leg { stream, keep_alive, written, read }));
        Self { current, sent, received, former }
    }

    pub(super) fn leg(&self) -> Arc<Leg> {
        self.current.borrow().clone()
    }

    /// Follows the current stream, and closes when the session is dropped.
    pub(super) fn watch(&self) -> watch::Receiver<Arc<Leg>> {
        self.current.subscribe()
    }

    /// Forgets the bytes so far: those of the handshake belong to one stream. Both sides call this at
    /// the same place in the stream.
    pub(super) fn begin(&self) {
        let leg = self.leg();
        lock(&self.sent).clear();
        [&leg.written, &leg.read, &self.received].iter().for_each(|count| count.store(0, Relaxed));
    }

    /// Goes on over the stream of `other`. The old stream stays open, since the peer may still be
    /// reading it, and would take its end for our exit.
    pub(super) async fn move_to(&self, other: &Self) {
        other.begin();
        *lock(&self.former) = Some(self.current.send_replace(other.leg()));
        // A failure shows in the next read.
        let _ = self.write(&[]).await;
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        lock(&self.sent).extend(bytes);
        let write_rest = |leg: &Leg| {
            let sent = lock(&self.sent);
            while let rest @ [_, ..] = &sent[leg.written.load(Relaxed)..] {
                leg.written.fetch_add(send(&leg.stream, rest, SendFlags::NOSIGNAL)?, Relaxed);
            }
            Ok(())
        };
        self.when(Interest::WRITABLE, write_rest).await
    }

    /// Returns 0 at the end of the stream.
    pub(super) async fn read(&self, space: &mut [u8]) -> io::Result<usize> {
        let read_new = |leg: &Leg| loop {
            let repeated = self.received.load(Relaxed) - leg.read.load(Relaxed);
            let len = if repeated > 0 { repeated.min(space.len()) } else { space.len() };
            let count = recv(&leg.stream, &mut space[..len], RecvFlags::empty())?.0;
            leg.read.fetch_add(count, Relaxed);
            if repeated == 0 || count == 0 {
                self.received.fetch_add(count, Relaxed);
                return Ok(count);
            }
        };
        self.when(Interest::READABLE, read_new).await
    }

    /// Repeats `call` on the current stream until it does not block, or the peer's machine has been
    /// silent for too long.
    async fn when<T>(
        &self,
        interest: Interest,
        mut call: impl FnMut(&Leg) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut current = self.watch();
        loop {
            let leg = current.borrow_and_update().clone();
            match call(&leg) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let left = leg.keep_alive.time_left(leg.as_fd())?;
            tokio::select! {
                biased;
                _ = current.changed() => {}
                outcome = timeout(left, leg.stream.async_io(interest, || call(&leg))) => {
                    if let Ok(outcome) = outcome {
                        return outcome;
                    }
                }
            }
        }
    }
}

impl Leg {
    /// How much longer the stream may be silent before another is sought.
    pub(super) fn patience(&self) -> Duration {
        self.keep_alive.time_until_suspect(self.as_fd())
    }
}

impl AsFd for Leg {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pair() -> [Session; 2] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        [near, listener.accept().await.unwrap().0].map(|stream| {
            let keep_alive = KeepAlive::begin(&stream, Duration::from_secs(30)).unwrap();
            Session::new(stream, keep_alive)
        })
    }

    #[tokio::test]
    async fn a_move_loses_no_byte_and_repeats_none() {
        let ([near, far], mut space) = (pair().await, [0; 3]);
        near.write(b"abcde").await.unwrap();
        assert_eq!((far.read(&mut space).await.unwrap(), &space), (3, b"abc"));

        let [new_near, new_far] = pair().await;
        far.move_to(&new_far).await;
        near.write(b"f").await.unwrap();
        near.move_to(&new_near).await;
        assert_eq!((far.read(&mut space).await.unwrap(), &space), (3, b"def"));
        drop((near, new_near));
        assert_eq!(far.read(&mut space).await.unwrap(), 0);
    }
}
