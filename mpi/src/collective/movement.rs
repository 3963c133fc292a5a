//! Collectives that only move data, among all ranks or among the neighbours of a topology.

use ringbell_collectives::Call;

use super::Launch;
use super::side::{Even, Uneven, own_block, unless_in_place};
use crate::abi::*;
use crate::datatype::{MPI_BYTE, Type};
use crate::error::Result;

collectives! {
    taking(launch: Launch, buffer: BufferMut, count: Count, datatype: Handle<Type>, root: c_int)
    fn MPI_Bcast, MPI_Ibcast {
        let (root, part) = launch.root(root)?;
        let side = match part.is_root || part.has_block {
            true => Even::new(buffer, count, datatype)?,
            false => Even::new(buffer, 0, MPI_BYTE)?,
        };
        launch.run(&Call::Broadcast { data: side.data(), root })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>,
        recvbuf: BufferMut, recvcount: Count, recvtype: Handle<Type>, root: c_int,
    )
    fn MPI_Gather, MPI_Igather {
        let (root, part) = launch.root(root)?;
        let send = own_block(part, sendbuf, || Even::new(sendbuf, sendcount, sendtype))?;
        let recv = part.is_root.then(|| Even::new(recvbuf, recvcount, recvtype)).transpose()?;
        let (send, recv) = (send.as_ref().map(Even::data), recv.as_ref().map(Even::blocks));
        launch.run(&Call::Gather { send, recv, root, varying: false })
    }
    fn MPI_Scatter, MPI_Iscatter {
        let (root, part) = launch.root(root)?;
        let send = part.is_root.then(|| Even::new(sendbuf, sendcount, sendtype)).transpose()?;
        let recv = own_block(part, recvbuf, || Even::new(recvbuf, recvcount, recvtype))?;
        let (send, recv) = (send.as_ref().map(Even::blocks), recv.as_ref().map(Even::data));
        launch.run(&Call::Scatter { send, recv, root, varying: false })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>,
        recvbuf: BufferMut, recvcounts: Array<Count>, displs: Array<Displacement>,
        recvtype: Handle<Type>, root: c_int,
    )
    fn MPI_Gatherv, MPI_Igatherv {
        let (root, part) = launch.root(root)?;
        let send = own_block(part, sendbuf, || Even::new(sendbuf, sendcount, sendtype))?;
        let recv = part.is_root
            .then(|| Uneven::varying(launch.size(), recvbuf, recvcounts, displs, recvtype))
            .transpose()?;
        let (send, recv) = (send.as_ref().map(Even::data), recv.as_ref().map(Uneven::blocks));
        launch.run(&Call::Gather { send, recv, root, varying: true })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcounts: Array<Count>, displs: Array<Displacement>,
        sendtype: Handle<Type>, recvbuf: BufferMut, recvcount: Count, recvtype: Handle<Type>,
        root: c_int,
    )
    fn MPI_Scatterv, MPI_Iscatterv {
        let (root, part) = launch.root(root)?;
        let send = part.is_root
            .then(|| Uneven::varying(launch.size(), sendbuf, sendcounts, displs, sendtype))
            .transpose()?;
        let recv = own_block(part, recvbuf, || Even::new(recvbuf, recvcount, recvtype))?;
        let (send, recv) = (send.as_ref().map(Uneven::blocks), recv.as_ref().map(Even::data));
        launch.run(&Call::Scatter { send, recv, root, varying: true })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>,
        recvbuf: BufferMut, recvcount: Count, recvtype: Handle<Type>,
    )
    fn MPI_Allgather, MPI_Iallgather {
        let send = unless_in_place(sendbuf, || Even::new(sendbuf, sendcount, sendtype))?;
        let recv = Even::new(recvbuf, recvcount, recvtype)?;
        let (send, recv) = (send.as_ref().map(Even::data), recv.blocks());
        launch.run(&Call::Allgather { send, recv })
    }
    fn MPI_Alltoall, MPI_Ialltoall {
        let send = unless_in_place(sendbuf, || Even::new(sendbuf, sendcount, sendtype))?;
        let recv = Even::new(recvbuf, recvcount, recvtype)?;
        let (send, recv) = (send.as_ref().map(Even::blocks), recv.blocks());
        launch.run(&Call::Alltoall { send, recv })
    }

    fn MPI_Neighbor_allgather, MPI_Ineighbor_allgather {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Even::among(destinations, sendbuf, sendcount, sendtype)?;
        let recv = Even::among(sources, recvbuf, recvcount, recvtype)?;
        launch.run(&Call::NeighbourAllgather { send: send.data(), recv: recv.blocks() })
    }

    fn MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Even::among(destinations, sendbuf, sendcount, sendtype)?;
        let recv = Even::among(sources, recvbuf, recvcount, recvtype)?;
        launch.run(&Call::NeighbourAlltoall { send: send.blocks(), recv: recv.blocks() })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>,
        recvbuf: BufferMut, recvcounts: Array<Count>, displs: Array<Displacement>,
        recvtype: Handle<Type>,
    )
    fn MPI_Allgatherv, MPI_Iallgatherv {
        let send = unless_in_place(sendbuf, || Even::new(sendbuf, sendcount, sendtype))?;
        let recv = Uneven::varying(launch.size(), recvbuf, recvcounts, displs, recvtype)?;
        let (send, recv) = (send.as_ref().map(Even::data), recv.blocks());
        launch.run(&Call::Allgather { send, recv })
    }

    fn MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Even::among(destinations, sendbuf, sendcount, sendtype)?;
        let recv = Uneven::varying(sources, recvbuf, recvcounts, displs, recvtype)?;
        launch.run(&Call::NeighbourAllgather { send: send.data(), recv: recv.blocks() })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcounts: Array<Count>, sdispls: Array<Displacement>,
        sendtype: Handle<Type>, recvbuf: BufferMut, recvcounts: Array<Count>,
        rdispls: Array<Displacement>, recvtype: Handle<Type>,
    )
    fn MPI_Alltoallv, MPI_Ialltoallv {
        let size = launch.size();
        let send = unless_in_place(sendbuf, || {
            Uneven::varying(size, sendbuf, sendcounts, sdispls, sendtype)
        })?;
        let recv = Uneven::varying(size, recvbuf, recvcounts, rdispls, recvtype)?;
        let (send, recv) = (send.as_ref().map(Uneven::blocks), recv.blocks());
        launch.run(&Call::Alltoall { send, recv })
    }

    fn MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Uneven::varying(destinations, sendbuf, sendcounts, sdispls, sendtype)?;
        let recv = Uneven::varying(sources, recvbuf, recvcounts, rdispls, recvtype)?;
        launch.run(&Call::NeighbourAlltoall { send: send.blocks(), recv: recv.blocks() })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcounts: Array<Count>, sdispls: Array<Displacement>,
        sendtypes: Array<Handle<Type>>, recvbuf: BufferMut, recvcounts: Array<Count>,
        rdispls: Array<Displacement>, recvtypes: Array<Handle<Type>>,
    )
    fn MPI_Alltoallw, MPI_Ialltoallw {
        let size = launch.size();
        let send = unless_in_place(sendbuf, || {
            Uneven::typed(size, sendbuf, sendcounts, sdispls, sendtypes)
        })?;
        let recv = Uneven::typed(size, recvbuf, recvcounts, rdispls, recvtypes)?;
        let (send, recv) = (send.as_ref().map(Uneven::blocks), recv.blocks());
        launch.run(&Call::Alltoall { send, recv })
    }

    taking(
        launch: Launch, sendbuf: Buffer, sendcounts: Array<Count>, sdispls: Array<Aint>,
        sendtypes: Array<Handle<Type>>, recvbuf: BufferMut, recvcounts: Array<Count>,
        rdispls: Array<Aint>, recvtypes: Array<Handle<Type>>,
    )
    fn MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Uneven::typed(destinations, sendbuf, sendcounts, sdispls, sendtypes)?;
        let recv = Uneven::typed(sources, recvbuf, recvcounts, rdispls, recvtypes)?;
        launch.run(&Call::NeighbourAlltoall { send: send.blocks(), recv: recv.blocks() })
    }
}
