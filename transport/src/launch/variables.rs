//! The variables that start a job with no launcher.

use std::fmt;
use std::time::Duration;

/// The values of the `RINGBELL_` variables of the same names.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) root: Option<String>,
    pub(crate) secret: Option<String>,
    pub(crate) start_timeout: Option<Duration>,
}

/// Leaves out the secret.
impl fmt::Debug for Variables {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.rank, self.size, &self.root, self.start_timeout).fmt(formatter)
    }
}
