//! Where start-up goes by an allgather, every rank keeps what all have shared.

use std::collections::HashMap;

use super::Protocol;

/// What each rank shared in each round.
#[derive(Default)]
pub(super) struct Rounds(HashMap<u8, Vec<Vec<u8>>>);

impl Rounds {
    pub(super) fn keep(&mut self, round: u8, values: Vec<Vec<u8>>) {
        self.0.insert(round, values);
    }

    pub(super) fn get(&self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let value = self.0.get(&round).and_then(|values| values.get(rank)).cloned();
        value.ok_or_else(|| format!("rank {rank} shared nothing in round {round}"))
    }
}

/// A job of one rank.
impl Protocol for Rounds {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String> {
        self.keep(round, vec![bytes.to_vec()]);
        Ok(())
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        self.get(round, rank)
    }
}
