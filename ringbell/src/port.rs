//! Ports, by which separately started jobs connect.

use std::fmt;

use ringbell_transport::JobPort;

use crate::{Communicator, InterCommunicator, Result};

/// An address at which another job can [connect](Communicator::connect) to this one.
///
/// Dropping the port closes it. Groups that are still waiting get an error, and groups that were
/// accepted stay connected.
pub struct Port(JobPort);

impl Port {
    /// One line of text with the port's addresses and its secret. Whoever has it can connect.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

/// Leaves out the secret.
impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

impl Communicator {
    /// Opens a port on this rank alone, with a new secret.
    pub fn open_port(&self) -> Result<Port> {
        Ok(Port(JobPort::open(self.inner().endpoint())?))
    }

    /// Waits for the next group that connects to `port`, and returns an inter-communicator with
    /// that group. Collective. The rank that opened the port must be `root`, and the other ranks
    /// pass `None`.
    pub fn accept(&self, port: Option<&Port>, root: usize) -> Result<InterCommunicator> {
        Ok(InterCommunicator::of(self.inner().accept(port.map(|port| &port.0), None, root)?))
    }

    /// Connects to the port with this [name](Port::name), and returns an inter-communicator with
    /// the group that accepts. Collective. Only the name that `root` passes is used. The call fails
    /// if it is not accepted within `RINGBELL_START_TIMEOUT`.
    pub fn connect(&self, name: &str, root: usize) -> Result<InterCommunicator> {
        Ok(InterCommunicator::of(self.inner().connect(name, None, root)?))
    }

    /// Frees the communicator once all its ranks have called this, and closes the connections to
    /// other jobs that nothing else uses. Those jobs may then end, or even crash, without harming
    /// this one.
    pub fn disconnect(self) -> Result<()> {
        let connections = self.inner().begin_to_disconnect()?;
        drop(self);
        connections.close();
        Ok(())
    }
}
