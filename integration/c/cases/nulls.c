/* Null handles and ranks where the standard wants real ones, but other libraries accept them. */
#include "cases.h"

#define NONE MPI_DATATYPE_NULL

CASE(empty_messages, "p2p/null-datatype", 1) {
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Message message;
    int elements = -1, item = 7;
    MPI_Irecv(NULL, 0, NONE, previous, 1, WORLD, requests);
    MPI_Ssend(NULL, 0, NONE, next, 1, WORLD);
    MPI_Wait(requests, &status);
    CHECK(status.MPI_SOURCE == previous && count_of(&status, MPI_INT) == 0);
    FAILS(MPI_ERR_TYPE, MPI_Get_count(&status, NONE, &elements));
    FAILS(MPI_ERR_TYPE, MPI_Get_elements(&status, NONE, &elements));
    FAILS(MPI_ERR_TYPE, MPI_Status_set_elements(&status, NONE, 0));
    MPI_Sendrecv(NULL, 0, NONE, next, 2, &item, 1, MPI_INT, previous, 2, WORLD, &status);
    CHECK(item == 7 && count_of(&status, MPI_INT) == 0);
    MPI_Sendrecv_replace(NULL, 0, NONE, next, 3, previous, 3, WORLD, &status);
    MPI_Send_init(NULL, 0, NONE, next, 4, WORLD, requests);
    MPI_Start(requests);
    MPI_Mprobe(previous, 4, WORLD, &message, &status);
    MPI_Mrecv(NULL, 0, NONE, &message, &status);
    CHECK(status.MPI_TAG == 4);
    MPI_Wait(requests, &status);
    MPI_Request_free(requests);
}

CASE(empty_packing, "type/null-datatype", 1) {
    char packed[4];
    int position = 1, bytes = -1;
    MPI_Aint place = 1, external_bytes = -1;
    MPI_Pack_size(0, NONE, WORLD, &bytes);
    MPI_Pack(NULL, 0, NONE, packed, sizeof packed, &position, WORLD);
    MPI_Unpack(packed, sizeof packed, &position, NULL, 0, NONE, WORLD);
    CHECK(bytes == 0 && position == 1);
    MPI_Pack_external_size("external32", 0, NONE, &external_bytes);
    MPI_Pack_external("external32", NULL, 0, NONE, packed, sizeof packed, &place);
    MPI_Unpack_external("external32", packed, sizeof packed, &place, NULL, 0, NONE);
    CHECK(external_bytes == 0 && place == 1);
    FAILS(MPI_ERR_TYPE, MPI_Pack_size(1, NONE, WORLD, &bytes));
}

CASE(empty_collectives, "coll/null-datatype", 1) {
    int zeros[MAX_RANKS] = {0}, first_only[MAX_RANKS] = {1}, item = 5;
    MPI_Datatype nones[MAX_RANKS];
    for (int i = 0; i < size; i++) nones[i] = NONE;
    IN_EVERY_FORM {
        COLLECTIVE(MPI_Bcast, MPI_Ibcast, NULL, 0, NONE, 0, WORLD);
        COLLECTIVE(MPI_Scatter, MPI_Iscatter, NULL, 0, NONE, NULL, 0, NONE, 0, WORLD);
        COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, NULL, 0, NONE, NULL, zeros, zeros, NONE, WORLD);
        COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, NULL, zeros, zeros, NONE, NULL, zeros, zeros, NONE, WORLD);
        COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, NULL, zeros, zeros, nones, NULL, zeros, zeros, nones, WORLD);
        COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, NULL, NULL, 0, NONE, MPI_SUM, WORLD);
        COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, NULL, NULL, 0, rank ? MPI_DOUBLE : NONE, MPI_MAX, WORLD);
        COLLECTIVE(MPI_Reduce, MPI_Ireduce, NULL, NULL, 0, NONE, MPI_MAXLOC, 0, WORLD);
        COLLECTIVE(MPI_Scan, MPI_Iscan, NULL, NULL, 0, NONE, MPI_LAND, WORLD);
        COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, NULL, NULL, zeros, NONE, MPI_BOR, WORLD);

        int got = 0, count = rank == 0;
        COLLECTIVE(MPI_Gatherv, MPI_Igatherv, &item, count, count ? MPI_INT : NONE, &got, first_only, zeros, MPI_INT, 0, WORLD);
        CHECK(got == (rank ? 0 : item));
    }
    MPI_Reduce_local(NULL, NULL, 0, NONE, MPI_SUM);
}

CASE(empty_accesses, "object/null-datatype-in-windows", 1) {
    int item = 7;
    MPI_Win win;
    MPI_Win_create(&item, sizeof item, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(NULL, 0, NONE, next, 0, 0, NONE, win);
    MPI_Get(NULL, 0, NONE, next, 0, 0, MPI_INT, win);
    MPI_Accumulate(NULL, 0, NONE, next, 0, 0, NONE, MPI_SUM, win);
    MPI_Get_accumulate(NULL, 0, NONE, NULL, 0, NONE, next, 0, 0, NONE, MPI_MAX, win);
    MPI_Win_fence(0, win);
    CHECK(item == 7);
    MPI_Win_free(&win);
}

/* The graph's sources are MPI_PROC_NULL and `previous`; `next` is its destination number `block`. */
static void exchange_past_null(MPI_Comm graph, int block) {
    IN_EVERY_FORM {
        int sent[2] = {100 + rank, 200 + rank}, got[2] = {-7, -7};
        COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, sent, 1, MPI_INT, got, 1, MPI_INT, graph);
        CHECK(got[0] == -7 && got[1] == 100 * (block + 1) + previous);
        COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, sent, 1, MPI_INT, got, 1, MPI_INT, graph);
        CHECK(got[0] == -7 && got[1] == 100 + previous);
    }
    MPI_Comm_free(&graph);
}

CASE(null_adjacent, "comm/null-neighbour-adjacent", 1) {
    int sources[2] = {MPI_PROC_NULL, previous}, destinations[2] = {next, MPI_PROC_NULL};
    int weights[2] = {3, 4}, ins[2], outs[2], in_weights[2], out_weights[2];
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 2, sources, weights, 2, destinations, weights, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors(graph, 2, ins, in_weights, 2, outs, out_weights);
    CHECK(!memcmp(ins, sources, sizeof ins) && !memcmp(outs, destinations, sizeof outs) && out_weights[1] == 4);
    exchange_past_null(graph, 0);
}

/* Rank 0 names all the edges, since they keep the order in which they are named. */
CASE(null_edges, "comm/null-neighbour-edges", 1) {
    int sources[2 * MAX_RANKS], degrees[2 * MAX_RANKS], destinations[3 * MAX_RANKS];
    MPI_Comm graph;
    for (int i = 0; i < size; i++) {
        sources[i] = MPI_PROC_NULL, degrees[i] = 1, destinations[i] = i;
        sources[size + i] = i, degrees[size + i] = 2;
        destinations[size + 2 * i] = MPI_PROC_NULL, destinations[size + 2 * i + 1] = (i + 1) % size;
    }
    MPI_Dist_graph_create(WORLD, rank ? 0 : 2 * size, sources, degrees, destinations, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    exchange_past_null(graph, 1);
}

/* Each rank's neighbours are MPI_PROC_NULL and itself. */
CASE(null_whole, "comm/null-neighbour-whole", 1) {
    int index[MAX_RANKS], edges[2 * MAX_RANKS], listed[2], got[2] = {-7, -7};
    MPI_Comm graph;
    for (int i = 0; i < size; i++) index[i] = 2 * i + 2, edges[2 * i] = MPI_PROC_NULL, edges[2 * i + 1] = i;
    MPI_Graph_create(WORLD, size, index, edges, 0, &graph);
    MPI_Graph_neighbors(graph, rank, 2, listed);
    CHECK(listed[0] == MPI_PROC_NULL && listed[1] == rank);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, graph);
    CHECK(got[0] == -7 && got[1] == rank);
    MPI_Comm_free(&graph);
}
