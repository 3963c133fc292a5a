//! Collectives among the neighbours of a topology.

use ringbell_collectives::Call;

use super::Launch;
use super::side::{Even, Uneven};
use crate::abi::*;
use crate::datatype::Type;
use crate::error::Result;

collectives! {
    taking(
        launch: Launch, sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>,
        recvbuf: BufferMut, recvcount: Count, recvtype: Handle<Type>,
    )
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
    fn MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv {
        let (sources, destinations) = launch.comm.degrees()?;
        let send = Uneven::varying(destinations, sendbuf, sendcounts, sdispls, sendtype)?;
        let recv = Uneven::varying(sources, recvbuf, recvcounts, rdispls, recvtype)?;
        launch.run(&Call::NeighbourAlltoall { send: send.blocks(), recv: recv.blocks() })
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
