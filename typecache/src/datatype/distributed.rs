//! One rank's part of an array with a block-cyclic distribution.

use super::{Datatype, Order};
use crate::Error;
use crate::error::{fit, stepped};

/// One dimension of an array, whose blocks go to `ranks` ranks round-robin.
#[derive(Clone, Copy, Debug)]
pub struct BlockCyclic {
    /// The items along the dimension.
    pub length: usize,
    /// The items of a block, at least one. The last block may have fewer.
    pub block: usize,
    /// How many ranks share the dimension, at least one.
    pub ranks: usize,
    /// This rank's index among those.
    pub coordinate: usize,
}

impl BlockCyclic {
    /// This rank's items of one line, with the extent of the whole line.
    fn line(self, item: &Datatype) -> Result<Datatype, Error> {
        let length = self.length as i128;
        let block = (self.block as i128).min(length.max(1));
        let (first, stride) = (block * self.coordinate as i128, block * self.ranks as i128);
        let whole_blocks = (length - first + stride - block).max(0) / stride;
        let last = (first + whole_blocks * stride).min(length);
        let bytes = |items: i128| stepped(fit(items.min(length))?, item.extent());
        let blocks = Datatype::hvector(fit(whole_blocks)?, fit(block)?, bytes(stride)?, item)?;
        let line = Datatype::structure(
            &[(whole_blocks > 0).into(), fit(length - last)?],
            &[bytes(first)?, bytes(last)?],
            &[blocks, item.clone()],
        )?;
        Datatype::resized(0, bytes(length)?, &line)
    }
}

impl Datatype {
    /// This rank's items of an array. Its extent is the whole array.
    #[doc(hidden)]
    pub fn distributed(
        axes: &[BlockCyclic],
        order: Order,
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let widen = |item: Datatype, axis: &BlockCyclic| axis.line(&item);
        match order {
            Order::C => axes.iter().try_rfold(inner.clone(), widen),
            Order::Fortran => axes.iter().try_fold(inner.clone(), widen),
        }
    }
}
