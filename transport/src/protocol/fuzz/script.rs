//! The fuzzer's bytes, read as choices. Past their end, every choice is the first.

pub(super) struct Script<'a>(pub(super) &'a [u8]);

impl<'a> Script<'a> {
    pub(super) fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    pub(super) fn below(&mut self, end: usize) -> usize {
        self.bytes(1).first().map_or(0, |&byte| usize::from(byte) % end)
    }

    pub(super) fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    /// Mostly a length that a buffer here may have, so that frames often fit their requests.
    pub(super) fn length(&mut self) -> usize {
        const USUAL: [usize; 8] = [0, 8, 64, 128, 256, 512, 8192, 16384];
        match self.below(10) {
            8 => self.below(256),
            9 => self.below(256) * 64,
            usual => USUAL[usual],
        }
    }

    /// Now and then any number at all, and otherwise `usual`.
    pub(super) fn wild_or(&mut self, usual: impl FnOnce(&mut Self) -> usize) -> usize {
        match self.below(32) {
            31 => self.bytes(8).iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)),
            30 => usize::MAX - self.below(256),
            _ => usual(self),
        }
    }
}
