//! Making, merging and asking about inter-communicators.

use ringbell_collectives::{Bridge, Communicator, Group};

use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_NULL};
use crate::errhandler::Errhandler;
use crate::error::{Result, fail};
use crate::group::{self, handle_of};
use crate::info::Info;

/// The job's number for the leader of a group.
fn leader_of(group: &Group, leader: c_int) -> Result<usize> {
    match group.job_rank(leader as usize) {
        Some(leader) => Ok(leader),
        None => {
            let last = group.size() - 1;
            fail!(MPI_ERR_RANK, "the leader {leader} is not in its group; pass 0 to {last}")
        }
    }
}

/// `reach` gives the bridge, the remote leader's rank in it, and the tag. Only the leader calls it,
/// and goes on after an error, so that its group gets one too.
fn create(
    local: &Communicator,
    leader: c_int,
    reach: impl FnOnce() -> Result<(Communicator, usize, c_int)>,
) -> Result<Communicator> {
    leader_of(local.group(), leader)?;
    let reached = (local.rank() == leader as usize).then(reach).transpose();
    let bridge = reached.as_ref().ok().and_then(Option::as_ref);
    let bridge = bridge.map(|&(ref communicator, remote_leader, tag)| Bridge {
        communicator,
        remote_leader,
        tag,
    });
    let made = local.create_inter(leader as usize, bridge);
    reached?;
    Ok(made?)
}

export!(
    fn MPI_Intercomm_create(
        local_comm: Handle<Comm>,
        local_leader: c_int,
        peer_comm: Handle<Comm>,
        remote_leader: c_int,
        tag: c_int,
        newintercomm: Out<Handle<Comm>>,
    ) -> Result {
        let local = local_comm.intra()?;
        let made = create(&local, local_leader, || {
            let bridge = peer_comm.get()?;
            tag.unsigned(MPI_ERR_TAG, "tag")?;
            if local.rank_of(bridge.peer(remote_leader)?).is_some() {
                return fail!(
                    MPI_ERR_RANK,
                    "the remote leader is in the local group; pass a rank of the other group"
                );
            }
            Ok((Communicator::clone(&bridge), remote_leader as usize, tag))
        })?;
        newintercomm.give(local.child(made))
    }

    fn MPI_Intercomm_create_from_groups(
        local_group: Handle<Group>,
        local_leader: c_int,
        remote_group: Handle<Group>,
        remote_leader: c_int,
        stringtag: Text,
        _info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        newintercomm: Out<Handle<Comm>>,
    ) -> Result {
        let (world, members) = (Comm::parent_for(local_group, errhandler)?, local_group.get()?);
        let tag = group::tag_of(stringtag)?;
        if members.is_empty() || remote_group == group::MPI_GROUP_EMPTY {
            return newintercomm.give(MPI_COMM_NULL);
        }
        let Some(local) = world.create_group(&members, tag)? else {
            return fail!(
                MPI_ERR_GROUP,
                "this rank is not in the local group; pass a group that contains this rank"
            );
        };
        let made = create(&local, local_leader, || {
            Ok((Communicator::clone(&world), leader_of(&*remote_group.get()?, remote_leader)?, tag))
        })?;
        newintercomm.give(world.child(made))
    }

    fn MPI_Intercomm_merge(
        intercomm: Handle<Comm>,
        high: c_int,
        newintracomm: Out<Handle<Comm>>,
    ) -> Result {
        let comm = intercomm.get()?;
        newintracomm.give(comm.child(comm.merge(high != 0)?))
    }

    fn MPI_Comm_test_inter(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        flag.give(comm.get()?.is_inter().into())
    }

    fn MPI_Comm_remote_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
        size.give(narrow(comm.get()?.remote_group()?.size()))
    }

    fn MPI_Comm_remote_group(comm: Handle<Comm>, group: Out<Handle<Group>>) -> Result {
        let comm = comm.get()?;
        group.give(handle_of(comm.remote_group()?.clone()).within(&comm.model))
    }
);
