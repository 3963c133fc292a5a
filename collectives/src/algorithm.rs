//! The names of operations and algorithms, and which go together.

use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// Defines an enum with the list of its variants and a name for each.
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $enum:ident {
        $($(#[$doc:meta])* $variant:ident = $name:literal,)*
    }) => {
        $(#[$meta])*
        $vis enum $enum {
            $($(#[$doc])* $variant,)*
        }

        impl $enum {
            /// Every variant, in order.
            pub const ALL: &[$enum] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

named_enum! {
    /// The algorithm by which a collective operation moves its data.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Algorithm {
        /// The default: chooses an algorithm by message size, rank count and link.
        #[default]
        Tuned = "tuned",
        /// A binomial tree in which near ranks receive first.
        Binomial = "binomial",
        /// A binomial tree in which each subtree holds consecutive ranks.
        InOrderBinomial = "in-order-binomial",
        /// A tree in which each rank has up to two children.
        Binary = "binary",
        /// One chain through all ranks.
        Pipeline = "pipeline",
        /// Four chains from the root.
        Chain = "chain",
        /// A direct message to each rank, at most 32 at a time.
        Linear = "linear",
        /// A tree of radix 4.
        KNomial = "k-nomial",
        /// Blocks travel round a ring.
        Ring = "ring",
        /// Ranks exchange with partners 1, 2, 4, … ranks away.
        RecursiveDoubling = "recursive-doubling",
        /// Each exchange halves the part of the data that a rank is responsible for.
        RecursiveHalving = "recursive-halving",
        /// A barrier in which ranks signal 1, 2, 4, … ranks ahead.
        Dissemination = "dissemination",
        /// Blocks are forwarded in bundles, so the number of steps is logarithmic in the ranks.
        Bruck = "bruck",
        /// Each rank exchanges with every other, one at a time.
        Pairwise = "pairwise",
        /// One step within each machine, and one among the machines' leader ranks.
        TwoLevel = "two-level",
        /// Through memory that all ranks share, with no messages.
        SharedMemory = "shared-memory",
    }
}

impl Algorithm {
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

named_enum! {
    /// A collective. A v form is a variant of its own where it allows fewer algorithms.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) enum Operation {
        #[default]
        Barrier = "barrier",
        Broadcast = "broadcast",
        Reduce = "reduce",
        Allreduce = "allreduce",
        ReduceScatter = "reduce-scatter",
        Scan = "scan",
        Exscan = "exscan",
        Gather = "gather",
        Gatherv = "gatherv",
        Scatter = "scatter",
        Scatterv = "scatterv",
        Allgather = "allgather",
        Alltoall = "alltoall",
        Alltoallv = "alltoallv",
        NeighbourAllgather = "neighbour allgather",
        NeighbourAlltoall = "neighbour alltoall",
    }
}

impl Operation {
    pub fn has_root(self) -> bool {
        use Operation::*;
        matches!(self, Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv)
    }

    pub fn reduces(self) -> bool {
        use Operation::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | Scan | Exscan)
    }

    /// Whether its data is one block for each rank, and not one vector.
    pub fn has_blocks(self) -> bool {
        use Operation::*;
        !matches!(self, Barrier | Broadcast | Reduce | Allreduce | Scan | Exscan)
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
            TwoLevel | SharedMemory => {
                matches!(self, Barrier | Broadcast | Reduce | Allreduce | ReduceScatter)
                    || matches!(self, Gather | Scatter | Allgather | Alltoall)
                    || (self, algorithm) == (Alltoallv, SharedMemory)
            }
        }
    }

    #[cold]
    pub fn lacks(self, algorithm: Algorithm) -> Error {
        let (name, known) = (self.name(), list(|a| self.has(a)));
        Error::Algorithm(format!("{name} has no {algorithm} algorithm; use one of {known}"))
    }
}
