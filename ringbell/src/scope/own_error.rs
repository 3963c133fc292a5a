//! Scopes whose body has an error type of the user's.

use std::fmt::Debug;

use crate::{Communicator, Error, InterCommunicator, Result, Scope};

impl Communicator {
    /// As [`scope`](Self::scope), but `body` returns an error type of your own, such as
    /// `Box<dyn Error>` or an enum. Rust cannot infer that type from `?`, so name it in the last
    /// line.
    ///
    /// ```
    /// use std::error::Error;
    ///
    /// let world = ringbell::init()?;
    /// let mut got = [0];
    /// let outcome = world.try_scope(|scope| {
    ///     scope.recv(&mut got, 0, 0)?;
    ///     let number: i32 = "seven".parse()?; // This cancels the receive.
    ///     world.send(&[number], 0, 0)?;
    ///     Ok::<_, Box<dyn Error>>(())
    /// });
    /// assert!(outcome.unwrap_err().is::<std::num::ParseIntError>());
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    pub fn try_scope<'env, R, E: From<Error> + Debug>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut own = None;
        let outcome = self.scope(|scope| body(scope).map_err(|error| set_aside(error, &mut own)));
        outcome.map_err(|error| own.unwrap_or_else(|| error.into()))
    }
}

impl InterCommunicator {
    /// As [`Communicator::try_scope`], for operations between the groups.
    pub fn try_scope<'env, R, E: From<Error> + Debug>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut own = None;
        let outcome = self.scope(|scope| body(scope).map_err(|error| set_aside(error, &mut own)));
        outcome.map_err(|error| own.unwrap_or_else(|| error.into()))
    }
}

/// Keeps the user's error, and returns its text, which peers see if the rank abandons the job.
#[cold]
fn set_aside<E: Debug>(error: E, own: &mut Option<E>) -> Error {
    Error::other(format!("{:?}", own.insert(error)))
}
