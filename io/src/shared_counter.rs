//! The shared file pointer.
//!
//! It is a *base*, which only collective calls change and so every rank knows, plus what independent
//! accesses have added since. That sum is in a small file beside the data, under a lock, so a rank
//! needs no help from another. Programs that make no such access never create that file.

use std::path::{Path, PathBuf};

use crate::storage::Storage;
use crate::{Error, ErrorKind, Mode, Result};

pub(crate) struct SharedCounter {
    base: u64,
    /// What this rank has added since the base was set.
    added: u64,
    /// How often the base was set. A sum that was stored in an earlier epoch counts as 0.
    epoch: u64,
    /// `None` if there is no other rank.
    path: Option<PathBuf>,
    storage: Option<Storage>,
}

impl SharedCounter {
    /// `nonce` is the same on all ranks, and tells this opening of `file` from others.
    pub fn new(file: &Path, nonce: u64, ranks: usize, base: u64) -> SharedCounter {
        let path = (ranks > 1).then(|| file.with_file_name(format!(".ringbell-{nonce:016x}")));
        SharedCounter { base, added: 0, epoch: 0, path, storage: None }
    }

    /// The base, and this rank's term of the sum.
    pub fn terms(&self) -> (u64, u64) {
        (self.base, self.added)
    }

    /// All ranks do this together, once none can still add in the old epoch.
    pub fn set(&mut self, base: u64) {
        (self.base, self.added, self.epoch) = (base, 0, self.epoch + 1);
    }

    pub fn get(&mut self) -> Result<u64> {
        match self.fetch_add(0) {
            // Where no file can be made, no rank has added anything.
            Err(Error::File { kind: ErrorKind::Access | ErrorKind::ReadOnly, .. }) => Ok(self.base),
            result => result,
        }
    }

    pub fn fetch_add(&mut self, amount: u64) -> Result<u64> {
        let mut sum = self.added;
        if let Some(path) = &self.path {
            let mode = Mode { read: true, write: true, create: true, ..Mode::default() };
            let storage = match &mut self.storage {
                Some(storage) => storage,
                closed => closed.insert(Storage::open(path, mode)?),
            };
            let (_lock, mut record) = (storage.lock()?, [0u64; 2]);
            storage.read(0, bytemuck::bytes_of_mut(&mut record))?;
            sum = if record[0] == self.epoch { record[1] } else { 0 };
            if amount > 0 {
                storage.write(0, bytemuck::bytes_of(&[self.epoch, sum.saturating_add(amount)]))?;
            }
        }
        self.added = self.added.saturating_add(amount);
        Ok(self.base.saturating_add(sum))
    }

    /// For when no rank will use it again.
    pub fn remove(&mut self) {
        if let Some(Storage { path, .. }) = self.storage.take() {
            // Another rank may have been first.
            let _ = std::fs::remove_file(path);
        }
    }
}
