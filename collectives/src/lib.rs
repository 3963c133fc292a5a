//! Collective operations on cached trees and groups.

mod group;
mod topology;

pub use group::{Group, GroupCacheStats, GroupError, RankRange, Similarity};
pub use topology::{Graph, Grid, Topology, TopologyError};
