//! The target's side of a long put or accumulate: its operand is applied as it arrives.

use crate::{Common, command::StreamCommand, control::Control};
use ringbell_transport::Consumer;
use ringbell_typecache::Piece;
use std::sync::{Arc, atomic::Ordering::Relaxed};

pub(crate) struct Stream {
    pub command: StreamCommand,
    pub common: Arc<Common>,
    pub control: Control,
    pub job_rank: usize,
    /// Whether some of the bytes were not exposed.
    pub refused: bool,
}

impl Consumer for Stream {
    fn consume(&mut self, at: usize, bytes: &[u8]) {
        if self.common.stopped.load(Relaxed) {
            return;
        }
        let StreamCommand { effect, target } = self.command;
        let mut address = target.address + at;
        for operand in bytes.chunks(effect.chunk()) {
            let piece = [Piece { address, len: operand.len() }].into_iter();
            let updater = (&self.control, self.job_rank);
            self.refused |= !self.common.exposed.write(effect, piece, operand, updater);
            address += operand.len();
        }
    }
}
