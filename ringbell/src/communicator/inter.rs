//! Inter-communicators. Each call is that of a communicator, whose ranks here name the other group.

use std::fmt;

use ringbell_collectives::{self as collectives, Bridge};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Communicator;
use crate::{
    Borrowed, Destination, Error, Failed, Group, Operation, Origin, Owned, Persistent, Plain,
    Request, Result, Scope, Source, Status, Tags, Target,
};

/// Two groups of ranks that talk to each other, such as a model and its I/O servers.
///
/// Every rank number in a call or a [`Status`] refers to the remote group. In a collective
/// [`Operation`], each group's data goes to the other group:
///
/// - A buffer with a block for each rank has one for each remote rank. The two directions may have
///   blocks of different lengths. A reduce-scatter cuts its input by the local group.
/// - The root passes [`ROOT`](Self::ROOT), the rest of its group [`NOT_ROOT`](Self::NOT_ROOT), and
///   the other group the root's rank. The root has no block of its own.
/// - Nothing works in place, and there are no scans, neighbours or named algorithms.
///
/// The collective calls that return their result, such as [`Communicator::allgather_value`], need
/// one group: [`merge`](Self::merge) the groups first.
///
/// Clones are cheap and are the same inter-communicator.
#[derive(Clone)]
pub struct InterCommunicator(Communicator);

impl InterCommunicator {
    /// The value that the root of a collective operation passes as `root`, like `MPI_ROOT`.
    pub const ROOT: usize = collectives::Communicator::ROOT;
    /// The value that the other ranks of the root's group pass as `root`. Their buffers are not
    /// used.
    pub const NOT_ROOT: usize = collectives::Communicator::NOT_ROOT;

    /// Joins the ranks of `local` to another group, whose ranks all call this too.
    ///
    /// Each group has a leader, which is rank `leader` of `local`. The leaders contact each other
    /// over `bridge`, in which the other leader has the rank `remote_leader`. Only the leader's
    /// last three arguments are used. Threads that call this at the same time must pass different
    /// values of `tag`.
    pub fn new(
        local: &Communicator,
        leader: usize,
        bridge: &Communicator,
        remote_leader: usize,
        tag: i32,
    ) -> Result<InterCommunicator> {
        let bridge = Bridge { communicator: bridge.inner(), remote_leader, tag };
        Ok(Self::of(local.inner().create_inter(leader, Some(bridge))?))
    }

    pub(crate) fn of(inner: collectives::Communicator) -> InterCommunicator {
        InterCommunicator(Communicator(inner))
    }

    /// This rank's number in its own group, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks in this rank's group.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The number of ranks in the other group.
    pub fn remote_size(&self) -> usize {
        self.remote_group().size()
    }

    /// The members of this rank's group, as ranks of the whole job.
    pub fn group(&self) -> &Group {
        self.0.group()
    }

    /// The members of the other group, as ranks of the whole job.
    pub fn remote_group(&self) -> &Group {
        self.0.inner().peers()
    }

    /// Makes one communicator of both groups. The group that passes `true` for `high` gets the
    /// higher ranks. Collective.
    pub fn merge(&self, high: bool) -> Result<Communicator> {
        Ok(Communicator(self.0.inner().merge(high)?))
    }

    /// Makes an inter-communicator of the same groups, whose messages never match those of `self`.
    /// Collective.
    pub fn dup(&self) -> Result<InterCommunicator> {
        self.0.dup().map(Self)
    }

    /// Splits both groups as [`Communicator::split`] does, and pairs the parts of equal colour. A
    /// rank gets `None` if its colour does not occur in the other group.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<InterCommunicator>> {
        Ok(self.0.split(colour, key)?.map(Self))
    }

    /// As [`Communicator::disconnect`], once both groups have called it.
    pub fn disconnect(self) -> Result<()> {
        self.0.disconnect()
    }

    /// As [`Communicator::send`], to a rank of the other group.
    pub fn send<T: Plain>(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        self.0.send(data, to, tag)
    }

    /// As [`Communicator::recv`], from the other group.
    pub fn recv<T: Plain>(
        &self,
        buffer: &mut (impl Target<T> + ?Sized),
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<Status> {
        self.0.recv(buffer, from, tag)
    }

    /// As [`Communicator::recv_vec`], from the other group.
    pub fn recv_vec<T: Plain>(
        &self,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<(Vec<T>, Status)> {
        self.0.recv_vec(from, tag)
    }

    /// As [`Communicator::probe`], for a message of the other group.
    pub fn probe(&self, from: impl Origin, tag: impl Tags) -> Result<Status> {
        self.0.probe(from, tag)
    }

    /// As [`Communicator::try_probe`], for a message of the other group.
    pub fn try_probe(&self, from: impl Origin, tag: impl Tags) -> Result<Option<Status>> {
        self.0.try_probe(from, tag)
    }

    /// As [`Communicator::send_value`], to a rank of the other group.
    pub fn send_value<V: Serialize + ?Sized>(
        &self,
        value: &V,
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        self.0.send_value(value, to, tag)
    }

    /// As [`Communicator::recv_value`], from the other group.
    pub fn recv_value<V: DeserializeOwned>(
        &self,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<(V, Status)> {
        self.0.recv_value(from, tag)
    }

    /// Returns once every rank of both groups has called it.
    pub fn barrier(&self) -> Result<()> {
        self.0.barrier()
    }

    /// Carries out an operation between the groups, as [`Communicator::run`].
    pub fn run<B: Borrowed>(&self, operation: Operation<B>) -> Result<Status> {
        self.0.run(operation)
    }

    /// Starts an operation between the groups, as [`Communicator::start`].
    pub fn start<B: Owned>(&self, operation: Operation<B>) -> Result<Request<B>, Failed<B>> {
        self.0.start(operation)
    }

    /// Prepares an operation between the groups, as [`Communicator::persist`].
    pub fn persist<B: Owned>(&self, operation: Operation<B>) -> Result<Persistent<B>, Failed<B>> {
        self.0.persist(operation)
    }

    /// As [`Communicator::scope`], for operations between the groups.
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.0.scope(body)
    }

    /// As [`Communicator::try_scope`], for operations between the groups.
    pub fn try_scope<'env, R, E: From<Error> + fmt::Debug>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.0.try_scope(body)
    }
}

impl fmt::Debug for InterCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InterCommunicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("remote_size", &self.remote_size())
            .finish_non_exhaustive()
    }
}
