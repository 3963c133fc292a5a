/* Collectives that move data, each in its blocking, non-blocking and persistent form. */
#include "cases.h"

enum { SLOT = 12, ALL = SLOT * MAX_RANKS };

/* One block for each rank: of 2 ints in order, or of uneven lengths in reverse order with gaps. */
static int counts[MAX_RANKS], places[MAX_RANKS], mine[SLOT], whole[ALL], got[ALL];

static void lay_out(int uneven) {
    memset(whole, -1, sizeof whole), memset(got, -1, sizeof got), memset(mine, -1, sizeof mine);
    for (int r = 0; r < size; r++) {
        counts[r] = uneven ? (r + 1) % 4 : 2, places[r] = uneven ? (size - 1 - r) * SLOT + 1 : 2 * r;
        for (int i = 0; i < counts[r]; i++) whole[places[r] + i] = 100 * r + i;
    }
    memcpy(mine, whole + places[rank], counts[rank] * sizeof(int));
}

/* What to send: this rank's block, or MPI_IN_PLACE with that block where it will be received. */
static const void *share(int in_place) {
    if (!in_place) return mine;
    memcpy(got + places[rank], mine, counts[rank] * sizeof(int));
    return MPI_IN_PLACE;
}

#define IN_EVERY_VARIANT \
    IN_EVERY_FORM for (int uneven = 0; uneven < 2; uneven++) for (int in_place = 0; in_place < 2; in_place++)

/* No rank leaves a barrier before the last has entered it. */
CASE(barrier, "coll/barrier", 2) {
    IN_EVERY_FORM {
        double entered = 0, left;
        if (rank == 1) usleep(20000), entered = MPI_Wtime();
        COLLECTIVE(MPI_Barrier, MPI_Ibarrier, WORLD);
        left = MPI_Wtime();
        MPI_Bcast(&entered, 1, MPI_DOUBLE, 1, WORLD);
        CHECK(left >= entered);
    }
}

/* A broadcast from a strided layout fills a dense one, short or long, from every root. */
CASE(broadcast, "coll/broadcast", 1) {
    IN_EVERY_FORM for (int root = 0; root < size; root++) {
        int n = root % 2 ? 3 : 40000, *data = blank(2 * n * sizeof(int));
        MPI_Datatype type = vector(n, 1, rank == root ? 2 : 1, MPI_INT);
        for (int i = 0; rank == root && i < n; i++) data[2 * i] = i + root;
        COLLECTIVE(MPI_Bcast, MPI_Ibcast, data, 1, type, root, WORLD);
        for (int i = 0; rank != root && i < n; i++) CHECK(data[i] == i + root && is_blank(data + n + i, sizeof(int)));
        MPI_Type_free(&type), free(data);
    }
}

/* Away from the root, the receiving side's arguments mean nothing. */
CASE(gather, "coll/gather", 1) {
    IN_EVERY_VARIANT for (int root = 0; root < size; root += 2) {
        int here = rank == root, *into = here ? got : NULL;
        MPI_Datatype type = here ? MPI_INT : MPI_DATATYPE_NULL;
        lay_out(uneven);
        const void *from = share(here && in_place);
        if (uneven)
            COLLECTIVE(MPI_Gatherv, MPI_Igatherv, from, counts[rank], MPI_INT, into, here ? counts : NULL,
                       here ? places : NULL, type, root, WORLD);
        else COLLECTIVE(MPI_Gather, MPI_Igather, from, 2, MPI_INT, into, 2, type, root, WORLD);
        CHECK(!here || !memcmp(got, whole, sizeof got));
    }
}

CASE(scatter, "coll/scatter", 1) {
    IN_EVERY_VARIANT for (int root = size - 1; root >= 0; root -= 2) {
        int here = rank == root, *from = here ? whole : NULL;
        void *into = here && in_place ? MPI_IN_PLACE : got;
        MPI_Datatype type = here ? MPI_INT : MPI_DATATYPE_NULL;
        lay_out(uneven);
        if (uneven)
            COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, from, here ? counts : NULL, here ? places : NULL, type, into,
                       counts[rank], MPI_INT, root, WORLD);
        else COLLECTIVE(MPI_Scatter, MPI_Iscatter, from, 2, type, into, 2, MPI_INT, root, WORLD);
        CHECK(into == MPI_IN_PLACE || !memcmp(got, mine, sizeof mine));
    }
}

CASE(allgather, "coll/allgather", 1) {
    IN_EVERY_VARIANT {
        lay_out(uneven);
        const void *from = share(in_place);
        MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT;
        if (uneven)
            COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, from, counts[rank], type, got, counts, places, MPI_INT, WORLD);
        else COLLECTIVE(MPI_Allgather, MPI_Iallgather, from, 2, type, got, 2, MPI_INT, WORLD);
        CHECK(!memcmp(got, whole, sizeof got));
    }
}

/* Two ints for each rank: dense, with gaps between blocks, or with a strided type for odd ranks. */
CASE(alltoall, "coll/alltoall", 1) {
    MPI_Datatype strided = vector(2, 1, 3, MPI_INT), types[MAX_RANKS];
    IN_EVERY_FORM for (int kind = 0; kind < 3; kind++) for (int in_place = 0; in_place < 2; in_place++) {
        int out[ALL], bytes[MAX_RANKS];
        memset(out, -1, sizeof out), memset(whole, -1, sizeof whole), memset(got, -1, sizeof got);
        for (int r = 0; r < size; r++) {
            int step = kind == 2 && r % 2 ? 3 : 1;
            places[r] = kind ? (size - 1 - r) * SLOT : 2 * r, bytes[r] = places[r] * sizeof(int);
            counts[r] = step == 1 ? 2 : 1, types[r] = step == 1 ? MPI_INT : strided;
            for (int i = 0; i < 2; i++)
                out[places[r] + step * i] = 100 * rank + 10 * r + i, whole[places[r] + step * i] = 100 * r + 10 * rank + i;
        }
        const void *from = in_place ? (memcpy(got, out, sizeof out), MPI_IN_PLACE) : out;
        if (kind == 0) COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, from, 2, MPI_INT, got, 2, MPI_INT, WORLD);
        if (kind == 1)
            COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, from, counts, places, MPI_INT, got, counts, places, MPI_INT, WORLD);
        if (kind == 2)
            COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, from, counts, bytes, types, got, counts, bytes, types, WORLD);
        CHECK(!memcmp(got, whole, sizeof got));
    }
    MPI_Type_free(&strided);
}

/* The large-count forms take their lists as MPI_Count and MPI_Aint. */
CASE(large_lists, "coll/large-counts", 1) {
    MPI_Count wide_counts[MAX_RANKS];
    MPI_Aint wide_places[MAX_RANKS];
    lay_out(1);
    for (int r = 0; r < size; r++) wide_counts[r] = counts[r], wide_places[r] = places[r];
    MPI_Allgatherv_c(mine, counts[rank], MPI_INT, got, wide_counts, wide_places, MPI_INT, WORLD);
    CHECK(!memcmp(got, whole, sizeof got));
}

/* On a line, block 0 comes from the left and block 1 from the right; the ends' blocks stay as they are. */
CASE(neighbours, "coll/neighbours", 1) {
    int ones[2] = {1, 1}, swapped[2] = {1, 0}, out[2] = {10 * rank, 10 * rank + 1};
    MPI_Aint swapped_bytes[2] = {sizeof(int), 0}, bytes[2] = {0, sizeof(int)};
    MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    IN_EVERY_FORM for (int kind = 0; kind < 5; kind++) {
        int in[2] = {-1, -1}, in_order[2] = {0, 1}, left = kind == 1 || kind > 2;
        if (kind == 0) COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, 1, MPI_INT, in, 1, MPI_INT, line);
        if (kind == 1)
            COLLECTIVE(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, out, 1, MPI_INT, in, ones, swapped, MPI_INT, line);
        if (kind == 2) COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 1, MPI_INT, in, 1, MPI_INT, line);
        if (kind == 3)
            COLLECTIVE(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, ones, in_order, MPI_INT, in, ones, swapped,
                       MPI_INT, line);
        if (kind == 4)
            COLLECTIVE(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, out, ones, bytes, types, in, ones, swapped_bytes,
                       types, line);
        CHECK(in[left] == (rank ? 10 * previous + (kind >= 2) : -1) && in[!left] == (next ? 10 * next : -1));
    }
    MPI_Comm_free(&line);
}

/* Alltoallv honours zero counts and displacements in any order, and leaves the gaps alone. */
CASE(alltoallv_gaps, "coll/alltoallv-gaps", 1) {
    for (int round = 0; round < 4; round++) {
        int out[ALL], got[ALL], want[ALL], nout[MAX_RANKS], nin[MAX_RANKS], out_at[MAX_RANKS], in_at[MAX_RANKS];
        for (int i = 0; i < ALL; i++) out[i] = -2, got[i] = want[i] = -1;
        for (int r = 0; r < size; r++) {
            nout[r] = (rank + 2 * r + round) % 4 * 3, out_at[r] = r * SLOT + 1;
            nin[r] = (r + 2 * rank + round) % 4 * 3, in_at[r] = (size - 1 - r) * SLOT + 2;
            for (int i = 0; i < nout[r]; i++) out[out_at[r] + i] = 100 * rank + 10 * r + i;
            for (int i = 0; i < nin[r]; i++) want[in_at[r] + i] = 100 * r + 10 * rank + i;
        }
        MPI_Alltoallv(out, nout, out_at, MPI_INT, got, nin, in_at, MPI_INT, WORLD);
        CHECK(!memcmp(got, want, sizeof got));
    }
}
