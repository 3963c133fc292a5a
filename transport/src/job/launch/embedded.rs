//! Start-up through the allgather of a program that embeds us.

use std::fmt::Display;

use super::{Bootstrap, Gathered, Launcher, NoLauncher};
use crate::base::{Builder, Error, MOST_RANKS};
use crate::endpoint::Endpoint;

/// Far more than a rank shares. A greater length comes from an allgather that went wrong.
const LONGEST_VALUE: u64 = 16 << 20;

pub(super) type Allgather<'a> = &'a mut dyn FnMut(&[u8], &mut [u8]) -> Result<(), String>;

impl Endpoint {
    /// Joins a job whose ranks can reach each other already, so that it needs no launcher.
    ///
    /// `allgather(mine, all)` must fill `all` with the `mine` of every rank, in the order of ranks;
    /// those are equally long. It is called a few times, on this thread, before this returns. What it
    /// carries lets a process connect to the job, so keep it secret.
    ///
    /// When a rank dies or aborts, calls that depend on it fail; ending the others is up to you.
    pub fn join_with<E: Display>(
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> crate::base::Result<Self> {
        Builder::new().join_with(rank, size, allgather)
    }
}

impl Builder {
    /// [`Endpoint::join_with`], with these settings in place of their variables.
    pub fn join_with<E: Display>(
        &self,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> crate::base::Result<Endpoint> {
        if rank >= size || size > MOST_RANKS {
            return Err(Error::Rank { rank, size });
        }
        let settings = self.settings()?;
        let allgather: Allgather = &mut |mine, all| {
            allgather(mine, all).map_err(|error| format!("the allgather failed: {error}"))
        };
        super::detect::raise_file_limit(size);
        let launcher = Launcher::new(rank, size, NoLauncher).into();
        Endpoint::join_through(Bootstrap { launcher, allgather: Some(allgather.into()) }, settings)
    }
}

/// Gathers values of any lengths: first the lengths, then the values padded to the longest.
pub(super) fn gather(
    allgather: Allgather,
    &Launcher { rank, size, .. }: &Launcher,
    bytes: &[u8],
) -> Result<Gathered, String> {
    let mut gather = |mine: &[u8]| {
        let mut all = vec![0; mine.len() * size];
        allgather(mine, &mut all)?;
        let in_place = all[rank * mine.len()..].starts_with(mine);
        in_place.then_some(all).ok_or_else(garbled)
    };
    // One more than the length, so that a part left unfilled shows.
    let lengths = gather(&(bytes.len() as u64 + 1).to_le_bytes())?;
    let decode = |length: &[u8; 8]| match u64::from_le_bytes(*length) {
        length @ 1..=LONGEST_VALUE => Ok(length as usize - 1),
        _ => Err(garbled()),
    };
    let lengths = lengths.as_chunks().0.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
    let mut padded = bytes.to_vec();
    padded.resize(lengths.iter().fold(1, |longest, &length| length.max(longest)), 0);
    let all = gather(&padded)?;
    Ok(all.chunks(padded.len()).zip(lengths).map(|(part, len)| part[..len].to_vec()).collect())
}

fn garbled() -> String {
    "the allgather did not give the bytes of every rank, in the order of ranks: check the \
     function passed to `init_with`"
        .into()
}
