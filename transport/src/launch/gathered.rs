//! Start-up by an allgather: every rank keeps what all have shared.

use std::collections::HashMap;

use super::Protocol;

/// What each rank shared in each round.
#[derive(Default)]
pub(super) struct Rounds(HashMap<u8, Vec<Vec<u8>>>);

impl Rounds {
    pub(super) fn keep(&mut self, round: u8, values: Vec<Vec<u8>>) {
        self.0.insert(round, values);
    }

    pub(super) fn read(&self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let value = self.0.get(&round).and_then(|values| values.get(rank)).cloned();
        value.ok_or_else(|| format!("rank {rank} shared nothing in round {round}"))
    }
}

pub(super) struct Gathered<F> {
    size: usize,
    allgather: F,
    rounds: Rounds,
}

impl<F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>, String>> Gathered<F> {
    pub(super) fn new(size: usize, allgather: F) -> Self {
        Self { size, allgather, rounds: Rounds::default() }
    }
}

impl<F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>, String> + Send> Protocol for Gathered<F> {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String> {
        let values = (self.allgather)(bytes)?;
        if values.len() != self.size {
            let (given, size) = (values.len(), self.size);
            return Err(format!("the allgather gave {given} values for {size} ranks"));
        }
        self.rounds.keep(round, values);
        Ok(())
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        self.rounds.read(round, rank)
    }
}
