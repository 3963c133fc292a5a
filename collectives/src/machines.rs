//! Which ranks of a communicator share a machine.

use foldhash::HashMap;

/// Machines are numbered in the order of their first ranks.
#[derive(Default)]
pub(crate) struct Machines {
    machine_of: Vec<u32>,
    first_ranks: Vec<usize>,
    /// Some machine's ranks do not follow one another. It is stored, since every collective asks.
    interleaved: bool,
}

impl Machines {
    /// `labels` has one label for each rank, equal for ranks that share a machine.
    pub fn new(labels: impl Iterator<Item = usize>) -> Self {
        let mut numbers = HashMap::default();
        let mut machines = Machines::default();
        for (rank, label) in labels.enumerate() {
            let number = *numbers.entry(label).or_insert_with(|| {
                machines.first_ranks.push(rank);
                machines.first_ranks.len() as u32 - 1
            });
            machines.machine_of.push(number);
        }
        machines.interleaved = !machines.machine_of.is_sorted();
        machines
    }

    pub fn count(&self) -> usize {
        self.first_ranks.len()
    }

    pub fn machine_of(&self, rank: usize) -> usize {
        self.machine_of[rank] as usize
    }

    pub fn first_ranks(&self) -> &[usize] {
        &self.first_ranks
    }

    pub fn ranks_on(&self, machine: usize) -> Vec<usize> {
        let size = self.machine_of.len();
        let next = self.first_ranks.get(machine + 1).filter(|_| self.are_runs());
        let ranks = self.first_ranks[machine]..next.copied().unwrap_or(size);
        ranks.filter(|&rank| self.machine_of(rank) == machine).collect()
    }

    /// Whether all machines have runs of equally many ranks.
    pub fn are_even(&self) -> bool {
        let mut starts = self.first_ranks.iter().enumerate();
        let size = self.machine_of.len();
        self.are_runs() && starts.all(|(machine, first)| first * self.count() == machine * size)
    }

    /// Whether each machine's ranks follow one another.
    pub fn are_runs(&self) -> bool {
        !self.interleaved
    }
}
