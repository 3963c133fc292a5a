/* Making, comparing and freeing communicators. */
#include "cases.h"

/* Split gives MPI_COMM_NULL for MPI_UNDEFINED and orders the other ranks by key, here backwards. */
CASE(split, "comm/split", 1) {
    for (int colours = 1; colours <= 2; colours++)
        for (int absent = -1; absent < size; absent++) {
            int want[MAX_RANKS], got[MAX_RANKS] = {0}, members = 0, me = -1, n = -1;
            MPI_Comm part = WORLD;
            MPI_Comm_split(WORLD, rank == absent ? MPI_UNDEFINED : rank % colours, -rank, &part);
            CHECK((part == MPI_COMM_NULL) == (rank == absent));
            if (part == MPI_COMM_NULL) continue;
            for (int r = size - 1; r >= 0; r--)
                if (r != absent && r % colours == rank % colours) want[members++] = r;
            MPI_Comm_rank(part, &me);
            MPI_Comm_size(part, &n);
            CHECK(n == members && me >= 0 && me < n && want[me] == rank);
            MPI_Allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, part);
            CHECK(!memcmp(got, want, members * sizeof(int)));
            MPI_Comm_free(&part);
        }
}

static int likeness(MPI_Comm comm) {
    int result = -1;
    MPI_Comm_compare(WORLD, comm, &result);
    return result;
}

/* A duplicate has the same ranks, and messages of its own. */
CASE(duplicate, "comm/duplicate", 1) {
    int out[2] = {1, 2}, in[2] = {0, 0}, inter = 1;
    MPI_Request requests[2];
    MPI_Comm twin;
    MPI_Comm_dup(WORLD, &twin);
    MPI_Comm_test_inter(twin, &inter);
    CHECK(!inter && likeness(WORLD) == MPI_IDENT && likeness(twin) == MPI_CONGRUENT);
    CHECK(likeness(MPI_COMM_SELF) == (size == 1 ? MPI_CONGRUENT : MPI_UNEQUAL));
    MPI_Isend(out, 1, MPI_INT, next, 0, twin, requests);
    MPI_Isend(out + 1, 1, MPI_INT, next, 0, WORLD, requests + 1);
    MPI_Recv(in + 1, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, twin, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&twin);
    CHECK(in[0] == 1 && in[1] == 2 && twin == MPI_COMM_NULL);
}

/* A status names the source by its rank in the communicator, even after that was freed and another made. */
CASE(renumbered, "comm/renumbered", 2) {
    int me = size - 1 - rank, got = -1;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm reversed, other;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    CHECK(likeness(reversed) == MPI_SIMILAR);
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, requests);
    MPI_Issend(&me, 1, MPI_INT, (me + 1) % size, 0, reversed, requests + 1);
    MPI_Comm_free(&reversed);
    MPI_Comm_dup(WORLD, &other);
    MPI_Waitall(2, requests, statuses);
    CHECK(got == (me + size - 1) % size && statuses[0].MPI_SOURCE == got);
    MPI_Comm_free(&other);
}

/* Splitting by machine leaves out the ranks that ask for that, and puts every other in some part. */
CASE(by_machine, "comm/by-machine", 1) {
    int one = 1, members = 0, n = -1, last = -1;
    MPI_Comm part;
    MPI_Comm_split_type(WORLD, rank == 1 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &part);
    CHECK((part == MPI_COMM_NULL) == (rank == 1));
    if (part == MPI_COMM_NULL) return;
    MPI_Comm_size(part, &n);
    MPI_Allreduce(&one, &members, 1, MPI_INT, MPI_SUM, part);
    MPI_Allreduce(&rank, &last, 1, MPI_INT, MPI_MAX, part);
    CHECK(members == n && n <= size - (size > 1) && last >= rank);
    MPI_Comm_free(&part);
}

/* MPI_COMM_SELF holds this rank alone, as rank 0. */
CASE(alone, "comm/self", 1) {
    int got = -1, total = -1;
    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &status);
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    CHECK(got == rank && status.MPI_SOURCE == 0 && total == rank);
}

/* Only the members take part, and no communicator is named. */
CASE(from_group, "comm/from-group", 1) {
    int members = 0, one = 1;
    MPI_Group all, evens;
    MPI_Comm comm;
    if (rank % 2) return;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_range_incl(all, 1, (int[][3]){{0, size - 1, 2}}, &evens);
    MPI_Comm_create_from_group(evens, "evens", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Allreduce(&one, &members, 1, MPI_INT, MPI_SUM, comm);
    CHECK(members == (size + 1) / 2 && MPI_Bcast(&one, 1, MPI_INT, size, comm) != MPI_SUCCESS);
    MPI_Comm_disconnect(&comm), MPI_Group_free(&all), MPI_Group_free(&evens);
}

/* Every library knows one kind of hardware by name. */
CASE(guided, "comm/guided-split", 1) {
    int likeness;
    MPI_Comm shared, guided, unknown;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &unknown);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared);
    MPI_Comm_compare(shared, guided, &likeness);
    CHECK(likeness == MPI_CONGRUENT && unknown == MPI_COMM_NULL);
    MPI_Comm_free(&shared), MPI_Comm_free(&guided), MPI_Info_free(&info);
}
