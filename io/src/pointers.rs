//! Setting the view, and moving the individual and the shared file pointer within it.

use crate::file::ANY;
use crate::{ErrorKind, File, Result, View, lock};

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The view's first position.
    Start,
    /// The pointer's position.
    Current,
    /// The first position past the end of the file.
    End,
}

impl File {
    /// This rank's view.
    pub fn view(&self) -> View {
        lock(&self.state).view.clone()
    }

    /// Sets this rank's view, and both file pointers to 0. Collective: a rank whose arguments are
    /// bad passes its error.
    pub fn set_view(&self, view: Result<View>) -> Result<()> {
        let view = view.and_then(|view| match (view.filetype.size(), view.unit) {
            _ if i64::try_from(view.displacement).is_err() => {
                self.refuse(ErrorKind::Argument, "pass a displacement from 0 to 2^63 - 1")
            }
            // The standard names no class for this, and programs know the one that ROMIO gives.
            _ if !view.is_in_order(!self.mode.write) => self.refuse(
                ErrorKind::Io,
                "the view's displacements are negative, decrease or overlap; sort its pieces",
            ),
            (size, unit) if size.is_multiple_of(unit) => Ok(view),
            (size, unit) => self.refuse(
                ErrorKind::Type,
                format!("build the file type of {size} bytes from the elementary type of {unit}"),
            ),
        });
        self.agree(ANY, view.clone().map(|_| [0; 2]))?;
        let mut state = lock(&self.state);
        (state.view, state.position) = (view?, 0);
        lock(&self.shared).set(0);
        Ok(())
    }

    /// The offset in the file, in bytes, of a position in the view.
    pub fn offset_of(&self, position: u64) -> Result<u64> {
        self.view().offset_of(position).map_or_else(|| self.out_of_range(), Ok)
    }

    pub(crate) fn out_of_range<T>(&self) -> Result<T> {
        let cause = "the position is negative or too large; check the offset and the view";
        self.refuse(ErrorKind::Argument, cause)
    }

    fn target(&self, current: u64, offset: i64, whence: Whence) -> Result<u64> {
        self.check_not_sequential()?;
        let origin = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.size()?),
        };
        let target = origin.checked_add_signed(offset).filter(|&it| i64::try_from(it).is_ok());
        target.map_or_else(|| self.out_of_range(), Ok)
    }

    /// The individual file pointer.
    pub fn position(&self) -> Result<u64> {
        self.check_not_sequential().map(|()| lock(&self.state).position)
    }

    /// Moves the individual file pointer.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let target = self.target(self.position()?, offset, whence)?;
        lock(&self.state).position = target;
        Ok(())
    }

    /// The shared file pointer.
    pub fn shared_position(&self) -> Result<u64> {
        lock(&self.shared).get()
    }

    /// Moves the shared file pointer. Collective: a rank whose arguments are bad passes its error.
    pub fn seek_shared(&self, target: Result<(i64, Whence)>) -> Result<()> {
        let current = self.advance_in_order(target.clone().map(|_| 0))?;
        let (offset, whence) = target?;
        let same = ("offset or its origin", (offset as u64).rotate_left(2) ^ whence as u64);
        let target = self.target(current, offset, whence).map(|target| [target, 0]);
        let [target, _] = self.agree(same, target)?[0];
        lock(&self.shared).set(target);
        Ok(())
    }

    /// The offset in the file, in bytes, of the shared pointer once all ranks have come. Collective.
    pub fn shared_offset(&self) -> Result<u64> {
        self.offset_of(self.advance_in_order(Ok(0))?)
    }

    /// Moves the shared pointer by each rank's units in turn, and gives this rank's start. Collective.
    pub(crate) fn advance_in_order(&self, units: Result<u64>) -> Result<u64> {
        let (base, added) = lock(&self.shared).terms();
        let all = self.agree(ANY, units.map(|units| [added, units]))?;
        let current = all.iter().fold(base, |sum, [added, _]| sum.saturating_add(*added));
        let after = |ranks: &[[u64; 2]]| {
            ranks.iter().fold(current, |sum, [_, units]| sum.saturating_add(*units))
        };
        lock(&self.shared).set(after(&all));
        Ok(after(&all[..self.communicator.rank()]))
    }
}
