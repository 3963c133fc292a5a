//! What the ranks tell each other through the launcher, so that any can call any other.

use std::sync::Arc;

use crate::control::Contact;
use crate::launch::Launcher;
use crate::settings::Settings;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const CARDS: u8 = 0;

/// What a rank publishes, after its version.
#[derive(bincode::Encode, bincode::Decode)]
struct Card {
    machine: String,
    settings: String,
    contact: Contact,
}

/// Where the contacts of the other ranks are found.
pub(crate) enum Directory {
    Launched(Arc<Launcher>),
    /// All the ranks are in this process.
    Local(Vec<Contact>),
}

impl Directory {
    /// Publishes this rank's contact, waits for the others, and checks that it fits in with rank 0.
    pub(crate) fn introduce(
        launcher: Arc<Launcher>,
        contact: &Contact,
        settings: &Settings,
    ) -> Result<Self, String> {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let ours = Card { machine, settings: settings.common(), contact: contact.clone() };
        let bytes = bincode::encode_to_vec(&ours, bincode::config::standard())
            .map_err(|error| error.to_string())?;
        launcher.share(CARDS, &[VERSION.as_bytes(), b":", &bytes].concat())?;
        let (rank, first) = (launcher.rank, card(&launcher, 0)?);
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
        Ok(Self::Launched(launcher))
    }

    pub(crate) fn contact(&self, rank: usize) -> Result<Contact, String> {
        match self {
            Self::Local(contacts) => Ok(contacts[rank].clone()),
            Self::Launched(launcher) => Ok(card(launcher, rank)?.contact),
        }
    }
}

fn card(launcher: &Launcher, rank: usize) -> Result<Card, String> {
    parse_card(&launcher.read(CARDS, rank)?, rank)
}

fn parse_card(bytes: &[u8], rank: usize) -> Result<Card, String> {
    let mut parts = bytes.splitn(2, |&byte| byte == b':');
    let version = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if version != VERSION {
        return Err(format!(
            "rank {rank} runs ringbell {version} and this rank {VERSION}: build all ranks with one version"
        ));
    }
    let format = bincode::config::standard().with_limit::<4096>();
    bincode::decode_from_slice(parts.next().unwrap_or_default(), format)
        .map(|(card, _)| card)
        .map_err(|_| format!("the launcher garbled the address of rank {rank}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_by_name() {
        let error = parse_card(b"0.0.1:00", 3).err().unwrap();
        assert!(error.contains("rank 3 runs ringbell 0.0.1") && error.contains(VERSION), "{error}");
        let error = parse_card(format!("{VERSION}:x").as_bytes(), 3).err().unwrap();
        assert!(error.contains("garbled"), "{error}");
    }
}
