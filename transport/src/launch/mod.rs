//! Start-up: how a rank learns its number, and how to call the others.

mod pmi;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::control::Contact;
use crate::settings::Settings;
use pmi::Pmi;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A rank number must leave room for the wildcard in 32 bits, and C counts in `int`.
const MOST_RANKS: usize = i32::MAX as usize;

/// What a rank publishes.
#[derive(bincode::Encode, bincode::Decode)]
struct Card {
    machine: String,
    settings: String,
    contact: Contact,
}

pub(crate) enum Launcher {
    Pmi(Mutex<Pmi>),
    /// All the ranks, perhaps just one, are in this process.
    None(Vec<Contact>),
}

impl Launcher {
    /// The launcher that started this process, with the rank and the size that it gave.
    pub(crate) fn find() -> Result<(Self, usize, usize), String> {
        if let Some(descriptor) = number("PMI_FD")? {
            return match (number("PMI_RANK")?, number("PMI_SIZE")?) {
                (Some(rank), Some(size)) if rank < size => {
                    Ok((Self::Pmi(Pmi::connect(descriptor as i32)?.into()), rank, size))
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
        Ok((Self::None(Vec::new()), 0, 1))
    }

    fn pmi(&self) -> Option<MutexGuard<'_, Pmi>> {
        let Self::Pmi(pmi) = self else { return None };
        Some(pmi.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Publishes this rank's contact, waits for the others, and checks that it fits in with rank 0.
    pub(crate) fn introduce(
        &self,
        rank: usize,
        contact: &Contact,
        settings: &Settings,
    ) -> Result<(), String> {
        let Some(mut pmi) = self.pmi() else {
            return Ok(());
        };
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let ours = Card { machine, settings: settings.common(), contact: contact.clone() };
        let bytes = bincode::encode_to_vec(&ours, bincode::config::standard())
            .map_err(|error| error.to_string())?;
        pmi.publish(&key(rank), &format!("{VERSION}:{}", hex::encode(bytes)))?;
        let first = card(&mut pmi, 0)?;
        if first.machine != ours.machine {
            let (here, there) = (ours.machine, first.machine);
            return Err(format!(
                "rank {rank} is on {here} and rank 0 on {there}, but this version runs a job on one machine"
            ));
        }
        if first.settings != ours.settings {
            let (here, there) = (ours.settings, first.settings);
            return Err(format!(
                "all ranks need the same RINGBELL_ settings, but rank {rank} has {here} and rank 0 has {there}"
            ));
        }
        Ok(())
    }

    pub(crate) fn contact(&self, rank: usize) -> Result<Contact, String> {
        match self {
            Self::None(contacts) => Ok(contacts[rank].clone()),
            Self::Pmi(pmi) => {
                Ok(card(&mut pmi.lock().unwrap_or_else(PoisonError::into_inner), rank)?.contact)
            }
        }
    }

    pub(crate) fn finalize(&self) -> Result<(), String> {
        self.pmi().map_or(Ok(()), |mut pmi| pmi.finalize())
    }

    /// Asks the launcher to end the job, and returns whether there is one.
    pub(crate) fn abort(&self, status: i32, reason: &str) -> bool {
        self.pmi().map(|mut pmi| pmi.abort(status, reason)).is_some()
    }
}

fn key(rank: usize) -> String {
    format!("ringbell-{rank}")
}

fn card(pmi: &mut Pmi, rank: usize) -> Result<Card, String> {
    parse_card(&pmi.get(&key(rank))?, rank)
}

fn parse_card(text: &str, rank: usize) -> Result<Card, String> {
    let (version, rest) = text.split_once(':').unwrap_or_default();
    if version != VERSION {
        return Err(format!(
            "rank {rank} runs ringbell {version} and this rank {VERSION}: build all ranks with one version"
        ));
    }
    let format = bincode::config::standard().with_limit::<4096>();
    let card =
        hex::decode(rest).ok().and_then(|bytes| bincode::decode_from_slice(&bytes, format).ok());
    card.map(|(card, _)| card)
        .ok_or_else(|| format!("the launcher garbled the address of rank {rank}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_by_name() {
        let error = parse_card("0.0.1:00", 3).err().unwrap();
        assert!(error.contains("rank 3 runs ringbell 0.0.1") && error.contains(VERSION), "{error}");
        let error = parse_card(&format!("{VERSION}:ff"), 3).err().unwrap();
        assert!(error.contains("garbled"), "{error}");
    }
}
