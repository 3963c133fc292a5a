//! Cartesian grids.

use super::{MAX_RANKS, TopologyError, check_length, check_rank, product};

/// A Cartesian grid of ranks. The last coordinate varies fastest.
///
/// ```
/// # use ringbell_collectives::Grid;
/// let mut dims = [0, 0];
/// Grid::balance(6, &mut dims)?;
/// let grid = Grid::new(&dims, &[false, true])?;
/// assert_eq!((grid.dims(), grid.coords(1)?), (&[3, 2][..], vec![0, 1]));
/// assert_eq!(grid.shift(1, 0, 1)?, (None, Some(3)));
/// # Ok::<(), ringbell_collectives::TopologyError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    dims: Vec<usize>,
    periodic: Vec<bool>,
    size: usize,
}

impl Grid {
    /// Makes a grid whose dimensions have the lengths `dims`. A periodic dimension wraps round. A
    /// grid of no dimensions has one rank.
    pub fn new(dims: &[usize], periodic: &[bool]) -> Result<Grid, TopologyError> {
        check_length("periodic flags", periodic.len(), dims.len())?;
        let (dims, periodic) = (dims.to_vec(), periodic.to_vec());
        match product(&dims) {
            Some(size @ 1..=MAX_RANKS) => Ok(Grid { dims, periodic, size }),
            _ => Err(TopologyError::Shape { dims }),
        }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The length of each dimension.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each dimension wraps round.
    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    /// Fails if the grid needs more than this many ranks.
    #[doc(hidden)]
    pub fn check_fits(&self, ranks: usize) -> Result<(), TopologyError> {
        if self.size > ranks {
            let dims = self.dims.clone();
            return Err(TopologyError::TooLarge { dims, ranks });
        }
        Ok(())
    }

    /// The coordinates of `rank`, one for each dimension.
    pub fn coords(&self, rank: usize) -> Result<Vec<usize>, TopologyError> {
        check_rank(rank, self.size)?;
        Ok((self.axes()).map(|axis| axis.coord_of(rank)).collect())
    }

    /// The rank at these coordinates, which may lie outside a periodic dimension.
    pub fn rank(&self, coords: &[isize]) -> Result<usize, TopologyError> {
        check_length("coordinates", coords.len(), self.dims.len())?;
        let offset = |(dim, (axis, &coord)): (usize, (Axis, &isize))| {
            let length = axis.length;
            let outside = TopologyError::Coordinate { dim, coord, length };
            Ok(axis.place(coord as i128).ok_or(outside)? * axis.step)
        };
        self.axes().zip(coords).enumerate().map(offset).sum()
    }

    /// The source and the destination of `rank` when every rank sends `by` places along dimension
    /// `dim`, like `MPI_Cart_shift`. `None` stands for a place past the edge.
    pub fn shift(
        &self,
        rank: usize,
        dim: usize,
        by: isize,
    ) -> Result<(Option<usize>, Option<usize>), TopologyError> {
        check_rank(rank, self.size)?;
        let dims = self.dims.len();
        let axis = self.axes().nth(dim).ok_or(TopologyError::Dimension { dim, dims })?;
        Ok((axis.moved(rank, -(by as i128)), axis.moved(rank, by as i128)))
    }

    /// The part of the grid that contains `rank` and spans the kept dimensions. The list gives each
    /// of its ranks as a rank of this grid.
    pub fn sub_grid(
        &self,
        rank: usize,
        keep: &[bool],
    ) -> Result<(Grid, Vec<usize>), TopologyError> {
        check_rank(rank, self.size)?;
        check_length("flags for dimensions to keep", keep.len(), self.dims.len())?;
        let (mut dims, mut periodic, mut members) = (Vec::new(), Vec::new(), vec![rank]);
        for (axis, _) in self.axes().zip(keep).filter(|(_, kept)| **kept) {
            dims.push(axis.length);
            periodic.push(axis.periodic);
            let line =
                |&member: &usize| (0..axis.length).map(move |to| axis.with_coord(member, to));
            members = members.iter().flat_map(line).collect();
        }
        let size = members.len();
        Ok((Grid { dims, periodic, size }, members))
    }

    /// In MPI's order: dimension by dimension, the one below and then the one above.
    pub(super) fn neighbours(&self, rank: usize) -> Vec<Option<usize>> {
        let both = |axis: Axis| [axis.moved(rank, -1), axis.moved(rank, 1)];
        self.axes().flat_map(both).collect()
    }

    fn axes(&self) -> impl Iterator<Item = Axis> {
        let mut step = self.size;
        (self.dims.iter().zip(&self.periodic)).map(move |(&length, &periodic)| {
            step /= length;
            Axis { length, periodic, step }
        })
    }
}

#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    periodic: bool,
    /// The difference in rank between neighbours.
    step: usize,
}

impl Axis {
    fn coord_of(self, rank: usize) -> usize {
        rank / self.step % self.length
    }

    fn with_coord(self, rank: usize, coord: usize) -> usize {
        rank - self.coord_of(rank) * self.step + coord * self.step
    }

    fn place(self, coord: i128) -> Option<usize> {
        let wrapped = coord.rem_euclid(self.length as i128);
        (self.periodic || wrapped == coord).then_some(wrapped as usize)
    }

    fn moved(self, rank: usize, by: i128) -> Option<usize> {
        Some(self.with_coord(rank, self.place(self.coord_of(rank) as i128 + by)?))
    }
}
