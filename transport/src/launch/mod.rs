//! The ways in which a job is started. Each tells a rank its number, and carries a few values
//! between the ranks before they can reach each other.

mod gathered;
mod pmi;
mod variables;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gathered::Gathered;
use pmi::Pmi;
pub(crate) use variables::Variables;

/// A rank number must leave room for the wildcard in 32 bits, and C counts in `int`.
pub(crate) const MOST_RANKS: usize = i32::MAX as usize;

/// What [`Launcher`] needs of a way of starting.
trait Protocol: Send {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String>;
    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String>;
    fn finalize(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn abort(&mut self, _status: i32, _reason: &str) -> bool {
        false
    }
}

/// Whatever started this rank. Any thread may call it.
pub(crate) struct Launcher {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    protocol: Mutex<Box<dyn Protocol>>,
}

impl Launcher {
    fn new(rank: usize, size: usize, protocol: impl Protocol + 'static) -> Self {
        Self { rank, size, protocol: Mutex::new(Box::new(protocol)) }
    }

    /// For a job that is all in this process.
    pub(crate) fn alone() -> Self {
        Self::new(0, 1, Gathered::new(1, |bytes| Ok(vec![bytes.to_vec()])))
    }

    /// The launcher that started this process.
    pub(crate) fn find(_variables: &Variables) -> Result<Self, String> {
        if let Some(descriptor) = number("PMI_FD")? {
            return match (number("PMI_RANK")?, number("PMI_SIZE")?) {
                (Some(rank), Some(size)) if rank < size => {
                    Ok(Self::new(rank, size, Pmi::connect(descriptor as i32, rank)?))
                }
                _ => {
                    Err("PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank of a job"
                        .into())
                }
            };
        }
        for tasks in ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"] {
            if let Some(size @ 2..) = number(tasks)? {
                return Err(format!(
                    "{tasks} is {size}, but the launcher offers no PMI_FD: start the job with `ringbell run -n {size}`"
                ));
            }
        }
        Ok(Self::alone())
    }

    fn protocol(&self) -> MutexGuard<'_, Box<dyn Protocol>> {
        self.protocol.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes any number of bytes, and waits until every rank has. All ranks share the same
    /// rounds in the same order, each once.
    pub(crate) fn share(&self, round: u8, bytes: &[u8]) -> Result<(), String> {
        self.protocol().share(round, bytes)
    }

    /// What a rank shared in a past round. It needs nothing of that rank, which may have finished.
    pub(crate) fn read(&self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        self.protocol().read(round, rank)
    }

    /// Says that this rank is about to leave in good order. Nothing is read afterwards.
    pub(crate) fn finalize(&self) -> Result<(), String> {
        self.protocol().finalize()
    }

    /// Follows [`Self::finalize`], once the rank has left. A rank that stands in for a launcher
    /// waits here for the others.
    pub(crate) fn close(&self) -> Result<(), String> {
        self.protocol().close()
    }

    /// Asks the launcher to end the job, and returns whether it will tell the user why.
    pub(crate) fn abort(&self, status: i32, reason: &str) -> bool {
        self.protocol().abort(status, reason)
    }
}

fn number(variable: &str) -> Result<Option<usize>, String> {
    let Some(text) = std::env::var_os(variable) else {
        return Ok(None);
    };
    let number = text
        .to_str()
        .and_then(|text| text.trim().parse().ok())
        .filter(|&number| number <= MOST_RANKS);
    number.map(Some).ok_or_else(|| format!("{variable} is {text:?}, but must be a whole number"))
}
