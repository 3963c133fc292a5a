//! The names of operations and algorithms, and which go together.

use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// How a collective moves its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Picks by message size, rank count and link.
    #[default]
    Tuned,
    /// A binomial tree in which near ranks hear first.
    Binomial,
    /// A binomial tree whose subtrees are runs of ranks.
    InOrderBinomial,
    /// A tree with two children to a rank.
    Binary,
    /// One chain through all ranks.
    Pipeline,
    /// Four chains from the root.
    Chain,
    /// Straight to each rank, at most 32 at a time.
    Linear,
    /// A tree of radix 4.
    KNomial,
    /// Blocks travel round a ring.
    Ring,
    /// Ranks exchange with partners 1, 2, 4, … ranks away.
    RecursiveDoubling,
    /// Each exchange halves the part of the data that a rank looks after.
    RecursiveHalving,
    /// A barrier in which ranks signal 1, 2, 4, … ranks ahead.
    Dissemination,
    /// Blocks are bundled, to cross any number of ranks in a logarithmic number of steps.
    Bruck,
    /// Each rank exchanges with every other, one at a time.
    Pairwise,
    /// Within each machine, and among one leader of each machine.
    TwoLevel,
    /// Through memory that all ranks share, with no messages.
    SharedMemory,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Algorithm] = &[
        Self::Tuned,
        Self::Binomial,
        Self::InOrderBinomial,
        Self::Binary,
        Self::Pipeline,
        Self::Chain,
        Self::Linear,
        Self::KNomial,
        Self::Ring,
        Self::RecursiveDoubling,
        Self::RecursiveHalving,
        Self::Dissemination,
        Self::Bruck,
        Self::Pairwise,
        Self::TwoLevel,
        Self::SharedMemory,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Tuned => "tuned",
            Self::Binomial => "binomial",
            Self::InOrderBinomial => "in-order-binomial",
            Self::Binary => "binary",
            Self::Pipeline => "pipeline",
            Self::Chain => "chain",
            Self::Linear => "linear",
            Self::KNomial => "k-nomial",
            Self::Ring => "ring",
            Self::RecursiveDoubling => "recursive-doubling",
            Self::RecursiveHalving => "recursive-halving",
            Self::Dissemination => "dissemination",
            Self::Bruck => "bruck",
            Self::Pairwise => "pairwise",
            Self::TwoLevel => "two-level",
            Self::SharedMemory => "shared-memory",
        }
    }

    pub(crate) fn is_tree(self) -> bool {
        use Algorithm::*;
        matches!(self, Binomial | InOrderBinomial | Binary | Pipeline | Chain | Linear | KNomial)
    }
}

fn list(keep: impl Fn(Algorithm) -> bool) -> String {
    let kept = Algorithm::ALL.iter().filter(|&&algorithm| keep(algorithm));
    kept.map(|a| a.name()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Ignores case, spaces, hyphens and underscores.
impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let wanted = letters(name.trim());
        let found = Self::ALL.iter().find(|a| letters(a.name()) == wanted);
        found.copied().ok_or_else(|| {
            let known = list(|_| true);
            Error::Algorithm(format!("no algorithm is named {name:?}; use one of {known}"))
        })
    }
}

/// The forms with blocks of varying length are apart where they allow fewer algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Alltoall,
    Alltoallv,
    NeighbourAllgather,
    NeighbourAlltoall,
}

impl Operation {
    /// Each at the index `operation as usize`.
    pub const ALL: [Operation; 16] = {
        use Operation::*;
        [
            Barrier,
            Broadcast,
            Reduce,
            Allreduce,
            ReduceScatter,
            Scan,
            Exscan,
            Gather,
            Gatherv,
            Scatter,
            Scatterv,
            Allgather,
            Alltoall,
            Alltoallv,
            NeighbourAllgather,
            NeighbourAlltoall,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce-scatter",
            Self::Scan => "scan",
            Self::Exscan => "exscan",
            Self::Gather => "gather",
            Self::Gatherv => "gatherv",
            Self::Scatter => "scatter",
            Self::Scatterv => "scatterv",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
            Self::Alltoallv => "alltoallv",
            Self::NeighbourAllgather => "neighbour allgather",
            Self::NeighbourAlltoall => "neighbour alltoall",
        }
    }

    pub fn reduces(self) -> bool {
        use Operation::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | Scan | Exscan)
    }

    pub fn has(self, algorithm: Algorithm) -> bool {
        use {Algorithm::*, Operation::*};
        match algorithm {
            Tuned => true,
            Linear => !matches!(self, ReduceScatter | Scan | Exscan),
            Pipeline if matches!(self, Scan | Exscan) => true,
            Binomial | InOrderBinomial | Binary | Pipeline | Chain | KNomial => {
                matches!(self, Barrier | Broadcast | Reduce | Allreduce | Gather | Scatter)
            }
            Ring => matches!(self, Broadcast | Allreduce | ReduceScatter | Allgather),
            RecursiveDoubling => matches!(self, Reduce | Allreduce | Scan | Exscan | Allgather),
            RecursiveHalving => matches!(self, Reduce | Allreduce | ReduceScatter),
            Dissemination => self == Barrier,
            Bruck => matches!(self, Broadcast | Allgather | Alltoall),
            Pairwise => matches!(self, ReduceScatter | Alltoall | Alltoallv),
            TwoLevel => matches!(self, Barrier | Broadcast | Reduce | Allreduce | Allgather),
            SharedMemory => {
                matches!(self, Barrier | Broadcast | Reduce | Allreduce | ReduceScatter)
                    || matches!(self, Gather | Scatter | Allgather | Alltoall)
            }
        }
    }

    #[cold]
    pub fn lacks(self, algorithm: Algorithm) -> Error {
        let (name, known) = (self.name(), list(|a| self.has(a)));
        Error::Algorithm(format!("{name} has no {algorithm} algorithm; use one of {known}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_as_people_type_them() {
        for &algorithm in Algorithm::ALL {
            assert_eq!(algorithm.to_string().parse::<Algorithm>().unwrap(), algorithm);
        }
        assert_eq!(" KNomial\t".parse::<Algorithm>().unwrap(), Algorithm::KNomial);
        let typed = "In_Order binomial".parse::<Algorithm>();
        assert_eq!(typed.unwrap(), Algorithm::InOrderBinomial);
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let message = "spiral".parse::<Algorithm>().unwrap_err().to_string();
        assert!(message.contains("spiral"));
        assert!(Algorithm::ALL.iter().all(|a| message.contains(a.name())));
    }
}
