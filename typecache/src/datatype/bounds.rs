//! Lower and upper bounds, as the MPI standard defines them on a type map, except that a part
//! counts with its own padding, as in MPICH and Open MPI.

use crate::error::{Error, difference, stepped, sum};

/// A lowest and a highest displacement; `None` where there is nothing to bound.
type Limits = Option<(isize, isize)>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    pub data: Limits,
    /// The data, and the padding behind each part.
    pub padded: Limits,
    /// What `resized` has set, in this type or in its parts. It overrules the data.
    pub markers: Limits,
    /// The strictest among the elements.
    pub alignment: usize,
}

impl Bounds {
    pub fn shifted(self, by: isize) -> Result<Bounds, Error> {
        self.widened(by, by)
    }

    pub fn repeated(self, count: usize, stride: isize) -> Result<Bounds, Error> {
        if count == 0 || (self.data.is_none() && self.markers.is_none()) {
            return Ok(Bounds::default());
        }
        let last = stepped(count - 1, stride)?;
        self.widened(last.min(0), last.max(0))
    }

    pub fn joined(self, other: Bounds) -> Bounds {
        let hull = |one: Limits, other: Limits| match (one, other) {
            (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
            _ => one.or(other),
        };
        Bounds {
            data: hull(self.data, other.data),
            padded: hull(self.padded, other.padded),
            markers: hull(self.markers, other.markers),
            alignment: self.alignment.max(other.alignment),
        }
    }

    /// Pads a finished type to its alignment, unless it has markers.
    pub fn aligned(mut self) -> Result<Bounds, Error> {
        if let Some((low, high)) = self.data {
            difference(high, low)?;
        }
        if let (Some((low, high)), None) = (self.padded, self.markers) {
            let padding = (-difference(high, low)?).rem_euclid(self.alignment.max(1) as isize);
            self.padded = Some((low, sum(high, padding)?));
        }
        Ok(self)
    }

    pub fn lower_bound_and_extent(self) -> Result<(isize, isize), Error> {
        let (lower, upper) = self.markers.or(self.padded).unwrap_or_default();
        Ok((lower, difference(upper, lower)?))
    }

    fn widened(self, down: isize, up: isize) -> Result<Bounds, Error> {
        let widen = |(low, high)| Ok((sum(low, down)?, sum(high, up)?));
        Ok(Bounds {
            data: self.data.map(widen).transpose()?,
            padded: self.padded.map(widen).transpose()?,
            markers: self.markers.map(widen).transpose()?,
            alignment: self.alignment,
        })
    }
}
