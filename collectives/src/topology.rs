//! Who is whose neighbour: Cartesian grids and distributed graphs.

mod balance;
mod edges;
mod graph;
mod grid;

pub use graph::Graph;
pub use grid::Grid;

/// The shape that a communicator's ranks are arranged in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// A Cartesian grid.
    Grid(Grid),
    /// A distributed graph.
    Graph(Graph),
}

#[doc(hidden)]
impl Topology {
    /// For each block that `rank` receives in a neighbour collective, who sends it, if anybody.
    pub fn sources(&self, rank: usize) -> Vec<Option<usize>> {
        match self {
            Topology::Grid(grid) => grid.neighbours(rank),
            Topology::Graph(graph) => graph.sources().iter().copied().map(unless_null).collect(),
        }
    }

    /// For each block that `rank` sends, who receives it, if anybody.
    pub fn destinations(&self, rank: usize) -> Vec<Option<usize>> {
        match self {
            Topology::Grid(grid) => grid.neighbours(rank),
            Topology::Graph(graph) => {
                graph.destinations().iter().copied().map(unless_null).collect()
            }
        }
    }

    /// The block of the `index`-th send, given that receives are posted in the order of their
    /// blocks.
    ///
    /// What a rank sends upwards, its neighbour receives from below. Where both neighbours in a
    /// dimension are one rank, only the order of the two messages tells them apart.
    pub fn send_block(&self, index: usize) -> usize {
        match self {
            Topology::Grid(_) => index ^ 1,
            Topology::Graph(_) => index,
        }
    }
}

/// Why a grid or a graph could not be made, or a query of it failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum TopologyError {
    /// A rank is not one of the topology's.
    #[error("rank {rank} is not in a topology of {size}: ranks count from 0")]
    Rank { rank: usize, size: usize },
    /// A dimension is not one of the grid's.
    #[error("a grid of {dims} dimensions has no dimension {dim}: they count from 0")]
    Dimension { dim: usize, dims: usize },
    /// A coordinate lies past an edge that does not wrap round.
    #[error(
        "coordinate {coord} is outside dimension {dim}, of length {length}: \
         keep within it, or make it periodic"
    )]
    Coordinate { dim: usize, coord: isize, length: usize },
    /// A list has the wrong number of entries.
    #[error("{given} {what} were given: give {needed}")]
    Length { what: &'static str, given: usize, needed: usize },
    /// A grid has a dimension of length 0, or 2^32 ranks or more.
    #[error("a grid of {dims:?} is invalid: give lengths from 1 up, with a product under 2^32")]
    Shape { dims: Vec<usize> },
    /// A grid has more places than there are ranks.
    #[error("a grid of {dims:?} needs more than {ranks} ranks: shrink it, or start more ranks")]
    TooLarge { dims: Vec<usize>, ranks: usize },
    /// No lengths for the free dimensions give the number of ranks.
    #[error(
        "{ranks} ranks do not fill a grid of {dims:?}, where 0 is a free length: \
         give from 1 to 2^32 - 1 ranks, and fixed lengths whose product divides them"
    )]
    Indivisible { dims: Vec<usize>, ranks: usize },
}

/// Bounds the search for balanced lengths, and keeps arithmetic on coordinates from overflowing.
const MAX_RANKS: usize = u32::MAX as usize;

fn check_rank(rank: usize, size: usize) -> Result<(), TopologyError> {
    if rank < size { Ok(()) } else { Err(TopologyError::Rank { rank, size }) }
}

fn unless_null(rank: usize) -> Option<usize> {
    (rank != Graph::NULL_RANK).then_some(rank)
}

fn check_length(what: &'static str, given: usize, needed: usize) -> Result<(), TopologyError> {
    if given == needed { Ok(()) } else { Err(TopologyError::Length { what, given, needed }) }
}

/// `None` if it overflows.
fn product<'a>(lengths: impl IntoIterator<Item = &'a usize>) -> Option<usize> {
    (lengths.into_iter()).try_fold(1_usize, |product, &length| product.checked_mul(length))
}
