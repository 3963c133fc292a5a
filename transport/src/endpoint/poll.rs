//! One turn, for calls that do not wait.

use crate::endpoint::Endpoint;
use crate::protocol::Worker;

impl Endpoint {
    /// Moves everything on by one turn, and then looks.
    #[doc(hidden)]
    #[inline(always)]
    pub fn poll<T>(&self, look: impl FnOnce(&mut Worker) -> Option<T>) -> Option<T> {
        let mut engine = self.lock();
        let busy = engine.progress();
        let found = look(&mut engine);
        drop(engine);
        // Programs poll in a loop, and the rank that they await may need this core.
        if found.is_none() && !busy && self.oversubscribed() {
            std::thread::yield_now();
        }
        found
    }
}
