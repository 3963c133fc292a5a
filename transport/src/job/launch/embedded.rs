//! Start-up through the allgather of a program that embeds us.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt::Display;
use std::ptr::NonNull;

use super::rounds::Rounds;
use super::{Launcher, Protocol};
use crate::base::{MOST_RANKS, Settings};
use crate::{Endpoint, Error};

/// Far more than a rank shares. A greater length comes from an allgather that went wrong.
const LONGEST_VALUE: u64 = 16 << 20;

type Allgather<'a> = dyn FnMut(&[u8], &mut [u8]) -> Result<(), String> + 'a;

thread_local! {
    /// A launcher outlives start-up and goes to other threads, which the allgather need not do.
    static LENT: Cell<Option<NonNull<Allgather<'static>>>> = const { Cell::new(None) };
}

/// Puts back what [`LENT`] held before.
struct Loan(Option<NonNull<Allgather<'static>>>);

impl Drop for Loan {
    fn drop(&mut self) {
        LENT.set(self.0);
    }
}

impl Endpoint {
    /// Joins a job whose ranks can reach each other already, so that it needs no launcher.
    ///
    /// `allgather(mine, all)` must fill `all` with the `mine` of every rank, in the order of ranks;
    /// those are equally long. It is called a few times, on this thread, before this returns. What it
    /// carries admits a caller to the job, so keep it from others.
    ///
    /// When a rank dies or aborts, calls that depend on it fail; ending the others is up to you.
    pub fn join_with<E: Display>(
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> crate::Result<Self> {
        if rank >= size || size > MOST_RANKS {
            return Err(Error::Rank { rank, size });
        }
        let settings = Settings::from_environment()?;
        let allgather: &mut Allgather = &mut |mine, all| {
            allgather(mine, all).map_err(|error| format!("the allgather failed: {error}"))
        };
        // SAFETY: only the lifetime changes, and the loan ends before the closure does.
        let lent = unsafe {
            std::mem::transmute::<NonNull<Allgather>, NonNull<Allgather<'static>>>(allgather.into())
        };
        let _loan = Loan(LENT.replace(Some(lent)));
        super::detect::make_room(size);
        let embedded = Embedded { rank, size, rounds: Rounds::default() };
        Self::join_through(Launcher::new(rank, size, embedded), settings)
    }
}

struct Embedded {
    rank: usize,
    size: usize,
    rounds: Rounds,
}

impl Embedded {
    fn gather(&self, mine: &[u8]) -> Result<Vec<u8>, String> {
        let mut all = vec![0; mine.len() * self.size];
        let loan = Loan(LENT.take());
        let mut allgather = loan.0.ok_or("start-up is over")?;
        // SAFETY: it is lent, so it lives; and it is taken, so nobody else calls it.
        (unsafe { allgather.as_mut() })(mine, &mut all)?;
        let in_place = all[self.rank * mine.len()..].starts_with(mine);
        in_place.then_some(all).ok_or_else(garbled)
    }
}

impl Protocol for Embedded {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String> {
        // One more than the length, so that a part left unfilled shows.
        let lengths = self.gather(&(bytes.len() as u64 + 1).to_le_bytes())?;
        let decode = |word: &[u8; 8]| match u64::from_le_bytes(*word) {
            length @ 1..=LONGEST_VALUE => Ok(length as usize - 1),
            _ => Err(garbled()),
        };
        let lengths = lengths.as_chunks().0.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        let mut padded = bytes.to_vec();
        padded.resize(lengths.iter().fold(1, |longest, &length| length.max(longest)), 0);
        let all = self.gather(&padded)?;
        let values =
            all.chunks(padded.len()).zip(lengths).map(|(part, length)| part[..length].to_vec());
        self.rounds.keep(round, values.collect());
        Ok(())
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        self.rounds.get(round, rank)
    }
}

fn garbled() -> String {
    "the allgather did not give the bytes of every rank, in the order of ranks".into()
}
