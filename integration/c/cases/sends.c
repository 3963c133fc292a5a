/* The kinds of send, receive and probe. */
#include "cases.h"

static int is_from(MPI_Status *status, int source, int tag, int count) {
    return status->MPI_SOURCE == source && status->MPI_TAG == tag && count_of(status, MPI_INT) == count;
}

/* A synchronous send is not over before its receive is posted, even if it is empty. */
CASE(synchronous, "p2p/synchronous", 1) {
    for (int persistent = 0; persistent < 2; persistent++)
        for (int count = 0; count < 2; count++) {
            int got = -1, over = 0;
            MPI_Request request;
            if (persistent) MPI_Ssend_init(&rank, count, MPI_INT, next, 1, WORLD, &request), MPI_Start(&request);
            else MPI_Issend(&rank, count, MPI_INT, next, 1, WORLD, &request);
            MPI_Probe(previous, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Barrier(WORLD);
            MPI_Test(&request, &over, MPI_STATUS_IGNORE);
            CHECK(!over);
            MPI_Barrier(WORLD);
            MPI_Recv(&got, 1, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(got == (count ? previous : -1));
            if (persistent) MPI_Request_free(&request);
        }
}

/* Sends that need a posted receive reach it. */
CASE(ready, "p2p/ready", 1) {
    enum { TAG = 32767 };
    int out[4] = {rank, rank + 10, rank + 20, rank + 30}, in[4] = {0};
    MPI_Request requests[6];
    for (int i = 0; i < 4; i++) MPI_Irecv(in + i, 1, MPI_INT, previous, TAG, WORLD, requests + i);
    MPI_Barrier(WORLD);
    MPI_Rsend(out, 1, MPI_INT, next, TAG, WORLD);
    MPI_Irsend(out + 1, 1, MPI_INT, next, TAG, WORLD, requests + 4);
    MPI_Rsend_init(out + 2, 1, MPI_INT, next, TAG, WORLD, requests + 5);
    MPI_Start(requests + 5);
    MPI_Ssend(out + 3, 1, MPI_INT, next, TAG, WORLD);
    MPI_Waitall(6, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(requests + 5);
    for (int i = 0; i < 4; i++) CHECK(in[i] == previous + 10 * i);
}

/* Persistent requests carry new data at each start, and outlive their datatype and communicator. */
CASE(persistent, "p2p/persistent", 1) {
    for (int bytes = 3; bytes < 2 * MIB; bytes *= 70) {
        unsigned char *out = blank(bytes), *in = blank(bytes);
        MPI_Datatype type = vector(bytes, 1, 1, MPI_BYTE);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Recv_init(in, 1, type, MPI_ANY_SOURCE, 5, comm, requests);
        MPI_Send_init(out, 1, type, next, 5, comm, requests + 1);
        MPI_Type_free(&type), MPI_Comm_free(&comm);
        for (int round = 0; round < 3; round++) {
            fill(out, bytes, round * MAX_RANKS + rank);
            MPI_Startall(2, requests);
            MPI_Waitall(2, requests, statuses);
            CHECK(statuses[0].MPI_SOURCE == previous && is_filled(in, bytes, round * MAX_RANKS + previous));
        }
        MPI_Wait(requests, statuses);
        CHECK(requests[0] != MPI_REQUEST_NULL && is_from(statuses, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
        MPI_Request_free(requests), MPI_Request_free(requests + 1);
        free(out), free(in);
    }
}

/* A send-receive in one buffer sends what was there before, and leaves the gaps alone.
 * MPICH 5.0.2 fails this: its non-blocking form delivers wrong data for a strided type. */
CASE(replace, "p2p/replace", 1) {
    for (int immediate = 0; immediate < 2; immediate++)
        for (int n = 1; n < 100000; n *= 300) {
            int *data = blank(2 * n * sizeof(int));
            MPI_Datatype type = vector(n, 1, 2, MPI_INT);
            MPI_Request request;
            MPI_Status status;
            for (int i = 0; i < n; i++) data[2 * i] = i * MAX_RANKS + rank;
            if (immediate) {
                MPI_Isendrecv_replace(data, 1, type, next, rank, previous, previous, WORLD, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            } else {
                MPI_Sendrecv_replace(data, 1, type, next, rank, previous, MPI_ANY_TAG, WORLD, &status);
                CHECK(is_from(&status, previous, previous, n));
            }
            for (int i = 0; i < n; i++) CHECK(data[2 * i] == i * MAX_RANKS + previous && is_blank(data + 2 * i + 1, 4));
            MPI_Type_free(&type), free(data);
        }
}

/* A shift along a line: the ends talk to the null rank, and a send's buffer is free once the call is over. */
CASE(shift, "p2p/shift", 1) {
    int to = next ? next : MPI_PROC_NULL, from = rank ? previous : MPI_PROC_NULL;
    unsigned char *out = blank(MIB), *in = blank(MIB);
    for (int immediate = 0; immediate < 2; immediate++) {
        MPI_Request request;
        MPI_Status status;
        fill(out, MIB, rank + immediate);
        if (immediate) {
            MPI_Isendrecv(out, MIB, MPI_BYTE, to, 2, in, MIB, MPI_BYTE, from, 2, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Sendrecv(out, MIB, MPI_BYTE, to, 2, in, MIB, MPI_BYTE, from, 2, WORLD, &status);
            CHECK(rank ? is_from(&status, from, 2, MIB / 4) : is_from(&status, from, MPI_ANY_TAG, 0));
        }
        memset(out, 0, MIB);
        CHECK(rank ? is_filled(in, MIB, previous + immediate) : is_blank(in, MIB));
    }
    free(out), free(in);
}

/* A probe tells a message's source, tag and length, and leaves it to be received. */
CASE(probes, "p2p/probes", 1) {
    for (int n = 0; n < 200000; n = 400 * n + 400) {
        int *out = blank(n * sizeof(int)), *in = blank(n * sizeof(int)), found = 1;
        MPI_Request request;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
        CHECK(!found);
        MPI_Barrier(WORLD);
        MPI_Isend(out, n, MPI_INT, next, 7, WORLD, &request);
        while (!found) MPI_Iprobe(previous, MPI_ANY_TAG, WORLD, &found, &status);
        CHECK(is_from(&status, previous, 7, n));
        MPI_Probe(MPI_ANY_SOURCE, 7, WORLD, &status);
        CHECK(is_from(&status, previous, 7, n));
        MPI_Recv(in, n, MPI_INT, previous, 7, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(out), free(in);
    }
}

/* A matched probe takes its message out of the queue, so a receive gets the one behind it. */
CASE(matched_probes, "p2p/matched-probes", 1) {
    int out[3] = {rank, rank + 10, rank + 20}, in[3] = {-1, -1, -1}, found = 0;
    MPI_Request requests[4];
    MPI_Message first, second;
    MPI_Status status;
    for (int i = 0; i < 3; i++) MPI_Isend(out + i, 1, MPI_INT, next, i, WORLD, requests + i);
    MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &first, &status);
    CHECK(is_from(&status, previous, 0, 1));
    while (!found) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &second, &status);
    CHECK(is_from(&status, previous, 1, 1));
    MPI_Recv(in + 2, 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Imrecv(in + 1, 1, MPI_INT, &second, requests + 3);
    MPI_Mrecv(in, 1, MPI_INT, &first, &status);
    CHECK(is_from(&status, previous, 0, 1) && first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 3; i++) CHECK(in[i] == previous + 10 * i);
}

/* The null rank always has an empty message. */
CASE(null_probes, "p2p/null-probes", 1) {
    int value = 7, found = 0;
    MPI_Message message;
    MPI_Status statuses[3];
    MPI_Iprobe(MPI_PROC_NULL, 1, WORLD, &found, statuses);
    MPI_Mprobe(MPI_PROC_NULL, 1, WORLD, &message, statuses + 1);
    CHECK(found && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, statuses + 2);
    CHECK(value == 7 && message == MPI_MESSAGE_NULL);
    for (int i = 0; i < 3; i++) CHECK(is_from(statuses + i, MPI_PROC_NULL, MPI_ANY_TAG, 0));
}

/* The large-count forms carry the same messages. */
CASE(large_counts, "p2p/large-counts", 1) {
    int out[3] = {rank, 1, 2}, in[4] = {0};
    MPI_Count count = -1;
    MPI_Request request;
    MPI_Status status;
    MPI_Isend_c(out, 3, MPI_INT, next, 0, WORLD, &request);
    MPI_Recv_c(in, (MPI_Count)1 << 33, MPI_INT, previous, 0, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Get_count_c(&status, MPI_INT, &count);
    CHECK(count == 3 && in[0] == previous && in[2] == 2 && in[3] == 0);
}
