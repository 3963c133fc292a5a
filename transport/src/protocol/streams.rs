//! Peers over TCP, whose bytes reach the rings only when this rank reads them.

use super::Worker;

impl Worker {
    /// Reads from those that have sent something, and returns whether any had.
    #[inline(never)]
    pub(super) fn read_streams(&mut self) -> bool {
        let Some(sockets) = self.core.links.sockets() else {
            return false;
        };
        let (peers, mut any) = (&mut self.peers, false);
        let only = if let [only] = peers.streams[..] { Some(only) } else { None };
        let mut read = |rank| {
            if peers.channel(rank).is_some_and(|channel| channel.connection.fill()) {
                peers.warm(rank);
                any = true;
            }
        };
        match only {
            // Asking first would only add a system call.
            Some(rank) => read(rank),
            None => sockets.each_readable(read),
        }
        if !any {
            sockets.ring_on_arrival();
        }
        any
    }
}
