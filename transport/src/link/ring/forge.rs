//! Writes what no correct peer would, for the fuzzer.

use std::sync::atomic::Ordering::Release;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::cells::Cells;
use super::frame::{DOORBELL, Header};
use super::{Kind, Rings, SLOT, checksum};

impl Rings {
    /// Puts a frame with a valid doorbell at the read position of our own ring. `head` is its
    /// header and parameters. The body is cut or padded to the length that the header gives.
    pub(crate) fn forge(&mut self, head: &[u8], body: &[u8]) {
        let mut frame = head.to_vec();
        frame.resize(SLOT - DOORBELL, 0);
        frame.extend_from_slice(body);
        let mut header: Header = pod_read_unaligned(&frame[..size_of::<Header>()]);
        let body = header.body.min(self.longest_body);
        if self.checksums {
            // Any other would be taken for a frame that has not wholly come.
            (header.lap, header.body) = (self.ours.lap(self.read), body);
        }
        frame[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        frame.resize(Kind::from_byte(header.kind).body_at() - DOORBELL + usize::from(body), 0x5A);

        let (at, doorbell) = (self.ours.offset(self.read), self.ours.doorbell(self.read));
        self.inbound.write(at + DOORBELL..at + DOORBELL + frame.len()).copy_from_slice(&frame);
        self.inbound.store(
            at,
            if self.checksums { checksum(&frame, doorbell) } else { doorbell },
            Release,
        );
    }
}
