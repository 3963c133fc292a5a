//! Scopes whose body has an error type of the user's.

use std::fmt::Debug;

use crate::{Communicator, Error, Result, Scope};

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
        // The scope gets the error's text, which the peers see if this rank abandons the job.
        let set_aside = |error| Error::other(format!("{:?}", own.insert(error)));
        let outcome = self.scope(|scope| body(scope).map_err(set_aside));
        outcome.map_err(|error| own.unwrap_or_else(|| error.into()))
    }
}
