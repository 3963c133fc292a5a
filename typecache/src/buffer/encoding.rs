//! A buffer as bytes, so that a peer can write into it: its address, then its shape.

use std::ptr;

use super::RawBuffer;
use crate::Error;
use crate::shape::wire::{Reader, Root, TOO_LARGE, Writer};

impl RawBuffer {
    /// Returns the bytes written, or `None` if they do not fit. One run takes 16.
    #[inline]
    pub fn encode(&self, out: &mut [u8]) -> Option<usize> {
        let room = out.len();
        let mut writer = Writer(out);
        writer.word(self.address() as u64)?;
        match &self.layout {
            Some(layout) => writer.repeat(layout)?,
            None => writer.run(self.len)?,
        }
        Some(room - writer.0.len())
    }

    /// Reads what `encode` wrote at the start of `bytes`. The addresses are the peer's.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<RawBuffer, Error> {
        let mut reader = Reader(bytes);
        let address = reader.word()? as usize;
        let (len, reach, layout) = match reader.root()? {
            Root::Run(len) => (len, [0, len as isize], None),
            Root::Repeat(layout) => {
                let measure = layout.measure().map_err(|_| TOO_LARGE)?;
                (measure.size, [measure.low, measure.high], Some(layout))
            }
        };
        for end in reach {
            address.checked_add_signed(end).ok_or(TOO_LARGE)?;
        }
        let start = ptr::with_exposed_provenance_mut(address);
        Ok(RawBuffer { start, len, layout })
    }
}
