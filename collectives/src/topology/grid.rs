//! Cartesian grids.

use super::{MAX_RANKS, TopologyError, check_length, check_rank, product};

/// Ranks laid out in a grid, with the last coordinate running fastest.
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
    /// A grid with these lengths, whose periodic dimensions wrap round. With none, it has one rank.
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

    /// Where a rank lies.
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

    /// When every rank sends `by` places along `dim`: whom `rank` receives from, and whom it sends
    /// to. `None` is past the edge.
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

    /// The grid through `rank` along the kept dimensions, and the rank here of each of its ranks.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The coordinates of each rank.
    fn points(dims: &[usize]) -> Vec<Vec<usize>> {
        let Some((&length, rest)) = dims.split_first() else {
            return vec![vec![]];
        };
        let slab = |coord| points(rest).into_iter().map(move |point| [vec![coord], point].concat());
        (0..length).flat_map(slab).collect()
    }

    fn kept<T: Copy>(items: &[T], keep: &[bool], wanted: bool) -> Vec<T> {
        (0..items.len()).filter(|&dim| keep[dim] == wanted).map(|dim| items[dim]).collect()
    }

    #[test]
    fn grids_match_a_list_of_points() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let dims: Vec<_> = (0..rng.usize(..5)).map(|_| rng.usize(1..5)).collect();
            let [periodic, keep] =
                [(); 2].map(|()| Vec::from_iter(dims.iter().map(|_| rng.bool())));
            let (grid, points) = (Grid::new(&dims, &periodic).unwrap(), points(&dims));
            let rank = rng.usize(..points.len());
            assert_eq!(grid.size(), points.len());
            assert_eq!(grid.coords(rank).unwrap(), points[rank]);

            for dim in 0..dims.len() {
                let moved = |by| {
                    let mut coords: Vec<_> = points[rank].iter().map(|&at| at as isize).collect();
                    coords[dim] += by;
                    let found = grid.rank(&coords).ok();
                    if periodic[dim] {
                        coords[dim] = (coords[dim] + 12) % dims[dim] as isize;
                    }
                    let coords: Vec<_> = coords.iter().map(|&at| at as usize).collect();
                    assert_eq!(found, points.iter().position(|point| *point == coords));
                    found
                };
                let by = rng.isize(-6..=6);
                assert_eq!(grid.shift(rank, dim, by), Ok((moved(-by), moved(by))));
            }

            let sub = Grid::new(&kept(&dims, &keep, true), &kept(&periodic, &keep, true)).unwrap();
            let dropped = |rank: usize| kept(&points[rank], &keep, false);
            let members = (0..points.len()).filter(|&other| dropped(other) == dropped(rank));
            assert_eq!(grid.sub_grid(rank, &keep), Ok((sub, members.collect())));
        }
    }

    #[test]
    fn the_longest_shifts_do_not_overflow() {
        let grid = Grid::new(&[3, 2], &[true, false]).unwrap();
        assert_eq!(grid.shift(2, 0, isize::MIN), Ok((Some(0), Some(4))));
        assert_eq!(grid.shift(1, 1, isize::MAX), Ok((None, None)));
    }

    #[test]
    fn bad_shapes_and_questions_are_refused() {
        for dims in [vec![2, 0], vec![1 << 16, 1 << 16], vec![usize::MAX, 2]] {
            assert_eq!(Grid::new(&dims, &[true; 2]), Err(TopologyError::Shape { dims }));
        }
        assert!(matches!(Grid::new(&[2], &[]), Err(TopologyError::Length { .. })));
        let grid = Grid::new(&[3, 2], &[true, false]).unwrap();
        assert_eq!(grid.check_fits(6), Ok(()));
        assert!(matches!(grid.check_fits(5), Err(TopologyError::TooLarge { .. })));
        assert_eq!(grid.coords(6), Err(TopologyError::Rank { rank: 6, size: 6 }));
        assert_eq!(grid.shift(0, 2, 1), Err(TopologyError::Dimension { dim: 2, dims: 2 }));
        assert!(matches!(grid.rank(&[0]), Err(TopologyError::Length { .. })));
        assert!(matches!(grid.sub_grid(0, &[true]), Err(TopologyError::Length { .. })));
    }
}
