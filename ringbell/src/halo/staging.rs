//! Memory for the packed parts of a halo, so that the array is free while they travel.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind, Result};

/// The spare buffers of a halo. Each exchange under way has taken one.
#[derive(Clone, Default)]
pub(super) struct Staging(Arc<Mutex<Vec<Vec<u8>>>>);

impl Staging {
    fn spares(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A buffer of at least `bytes` bytes.
    pub(super) fn take(&self, bytes: usize) -> Result<Vec<u8>> {
        let mut buffer = self.spares().pop().unwrap_or_default();
        if buffer.len() < bytes {
            buffer.try_reserve_exact(bytes - buffer.len()).map_err(|_| {
                let reason = format!(
                    "cannot allocate {bytes} bytes for a copy of the halo's parts: use `exchange`, \
                     which makes no copy"
                );
                Error::new(ErrorKind::Resource, reason)
            })?;
            buffer.resize(bytes, 0);
        }
        Ok(buffer)
    }

    pub(super) fn put_back(&self, buffer: Vec<u8>) {
        self.spares().push(buffer);
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staging").finish_non_exhaustive()
    }
}
