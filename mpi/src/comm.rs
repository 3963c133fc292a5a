//! Communicators.

use std::ops::Deref;
use std::sync::Arc;

use ringbell_collectives::{Communicator, Group, Likeness};

use crate::abi::*;
use crate::attribute::{self, Attributes, HasAttributes};
use crate::errhandler::{Errhandler, FindRecipient, Handler, Recipient};
use crate::error::{Result, fail};
use crate::info::{Info, MEMORY_KINDS};
use crate::p2p::Attachment;
use crate::session::{Model, process_set};
use crate::{environment, job};

constants! { Handle<Comm> as Handle::from_bits:
    MPI_COMM_NULL = 0x100,
    MPI_COMM_WORLD = 0x101,
    MPI_COMM_SELF = 0x102,
}

constants! { c_int:
    MPI_COMM_TYPE_SHARED = 221,
    MPI_COMM_TYPE_HW_UNGUIDED = 222,
    MPI_COMM_TYPE_HW_GUIDED = 223,
    MPI_COMM_TYPE_RESOURCE_GUIDED = 224,
}

pub(crate) struct Comm {
    pub(crate) communicator: Communicator,
    pub(crate) attachment: Attachment,
    pub(crate) model: Arc<Model>,
    handler: Handler,
    attributes: Attributes,
}

impl Kind for Comm {
    const NAME: &str = "MPI_Comm";
    const CLASS: c_int = MPI_ERR_COMM;
    const NULL: Handle<Self> = MPI_COMM_NULL;
    const RECIPIENT: Option<FindRecipient> = Some(Recipient::find::<Self>);
}

static COMMS: Table<Comm> = Table::new();

impl Object for Comm {
    const TABLE: &Table<Self> = &COMMS;

    #[inline(always)]
    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        let job = job::running()?;
        if handle == MPI_COMM_WORLD {
            Ok(&job.world)
        } else if handle == MPI_COMM_SELF {
            Ok(&job.alone)
        } else {
            Err(handle.invalid())
        }
    }
}

impl HasAttributes for Comm {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn default_name(handle: Handle<Self>) -> &'static str {
        let names = [(MPI_COMM_WORLD, "MPI_COMM_WORLD"), (MPI_COMM_SELF, "MPI_COMM_SELF")];
        names.into_iter().find(|&(named, _)| named == handle).map_or("", |(_, name)| name)
    }

    fn predefined_attribute(&self, key: c_int) -> Option<BufferMut> {
        environment::attribute(key)
    }
}

impl Deref for Comm {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}

impl Comm {
    pub(crate) fn new(communicator: Communicator) -> Self {
        let (attachment, handler, attributes) = Default::default();
        Self { communicator, attachment, model: Model::world(), handler, attributes }
    }

    /// A handle for a communicator made from this one, whose error handler it inherits.
    pub(crate) fn child(&self, made: impl Into<Option<Communicator>>) -> Handle<Comm> {
        made.into().map_or(MPI_COMM_NULL, |communicator| {
            let (handler, model) = (self.handler.clone(), self.model.clone());
            Handle::new(Self { handler, model, ..Self::new(communicator) })
        })
    }

    /// A stand-in for the parent of a communicator that is made from groups alone.
    pub(crate) fn parent_for(group: Handle<Group>, handler: Handle<Errhandler>) -> Result<Self> {
        handler.check_for::<Self>()?;
        let world = job::running()?.world.communicator.clone();
        let parent = Self { model: group.model(), ..Self::new(world) };
        parent.handler.set(handler);
        Ok(parent)
    }

    /// The job's number for one of this communicator's ranks.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: c_int) -> Result<usize> {
        match self.job_rank(rank as usize) {
            Some(peer) => Ok(peer),
            None => fail!(
                MPI_ERR_RANK,
                "rank {rank} is not in {}; pass 0 to {}",
                self.peers_name(),
                self.peers().size() - 1
            ),
        }
    }

    /// What an error calls the ranks that this one can name.
    pub(crate) fn peers_name(&self) -> &'static str {
        if self.is_inter() { "the remote group" } else { "this communicator" }
    }
}

impl Handle<Comm> {
    /// As `get`, for a function that refuses inter-communicators.
    pub(crate) fn intra(self) -> Result<Ref<Comm>> {
        let comm = self.get()?;
        comm.check_intra()?;
        Ok(comm)
    }
}

export!(
    fn MPI_Comm_rank(comm: Handle<Comm>, rank: Out<c_int>) -> Result {
        rank.give(narrow(comm.get()?.rank()))
    }

    fn MPI_Comm_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
        size.give(narrow(comm.get()?.size()))
    }

    fn MPI_Comm_compare(comm1: Handle<Comm>, comm2: Handle<Comm>, result: Out<c_int>) -> Result {
        result.give(match comm1.get()?.compare(&*comm2.get()?) {
            Likeness::Identical => MPI_IDENT,
            Likeness::Congruent => MPI_CONGRUENT,
            Likeness::Similar => MPI_SIMILAR,
            Likeness::Unequal => MPI_UNEQUAL,
        })
    }

    fn MPI_Comm_set_info(comm: Handle<Comm>, _info: Handle<Info>) -> Result {
        comm.get().map(drop)
    }

    fn MPI_Comm_get_info(comm: Handle<Comm>, info_used: Out<Handle<Info>>) -> Result {
        comm.get()?;
        info_used.give(Info::make([MEMORY_KINDS]))
    }

    fn MPI_Comm_get_parent(parent: Out<Handle<Comm>>) -> Result {
        parent.give(MPI_COMM_NULL)
    }

    fn MPI_Comm_split(
        comm: Handle<Comm>,
        color: c_int,
        key: c_int,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm.get()?;
        let colour = match color {
            MPI_UNDEFINED => None,
            0.. => Some(color.into()),
            _ => {
                return fail!(
                    MPI_ERR_ARG,
                    "the colour is {color}; pass 0 or more, or MPI_UNDEFINED"
                );
            }
        };
        newcomm.give(comm.child(comm.split(colour, key.into())?))
    }

    fn MPI_Comm_split_type(
        comm: Handle<Comm>,
        split_type: c_int,
        key: c_int,
        info: Handle<Info>,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm.get()?;
        if split_type == MPI_COMM_TYPE_RESOURCE_GUIDED
            && let Some(name) = info.hint("mpi_pset_name")
        {
            let set = process_set(name.as_bytes()).ok().filter(|_| comm.model.is_session());
            let colour = set.and_then(|set| set.job_rank(0)).map(narrow);
            return newcomm.give(comm.child(comm.split(colour, key.into())?));
        }
        let by_memory =
            info.hint("mpi_hw_resource_type").is_some_and(|it| it == "mpi_shared_memory");
        let key = match split_type {
            MPI_COMM_TYPE_SHARED => Some(key.into()),
            MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED if by_memory => {
                Some(key.into())
            }
            // The standard lets a library know of no finer hardware.
            MPI_UNDEFINED | MPI_COMM_TYPE_HW_UNGUIDED..=MPI_COMM_TYPE_RESOURCE_GUIDED => None,
            _ => {
                return fail!(
                    MPI_ERR_ARG,
                    "{split_type} is not a split type; pass MPI_COMM_TYPE_SHARED"
                );
            }
        };
        newcomm.give(comm.child(comm.split_by_machine(key)?))
    }

    fn MPI_Comm_free(comm: Out<Handle<Comm>>) -> Result {
        let recipient = Recipient::of(&comm.get().get()?);
        attribute::free(comm).map_err(|error| error.sent_to(recipient))
    }

    fn MPI_Comm_disconnect(comm: Out<Handle<Comm>>) -> Result {
        let recipient = Recipient::of(&comm.get().get()?);
        let disconnect = || {
            if comm.get().is_predefined() {
                return attribute::free(comm);
            }
            // It is freed after an error too, or a server would keep every client that has died.
            let connections = comm.get().get()?.begin_to_disconnect();
            attribute::free(comm)?;
            connections?.close();
            Ok(())
        };
        disconnect().map_err(|error| error.sent_to(recipient))
    }
);

attribute_functions!(Comm, "MPI_Comm");
errhandler_functions!(Comm, "MPI_Comm");
conversion_functions!(Comm, "MPI_Comm");
