/* Waiting for requests, testing, cancelling and freeing them, also from several threads. */
#include "cases.h"

#include <pthread.h>

enum { N = 4 };

/* Posts receives with tags 0 to N - 1, and puts a null request after them. */
static void post(int in[N], MPI_Request requests[N + 1]) {
    for (int tag = 0; tag < N; tag++) in[tag] = -1, MPI_Irecv(in + tag, 1, MPI_INT, previous, tag, WORLD, requests + tag);
    requests[N] = MPI_REQUEST_NULL;
}

/* Sends only once every rank has come here, so that no earlier test can see the message. */
static void release(int tag) {
    MPI_Barrier(WORLD);
    MPI_Ssend(&tag, 1, MPI_INT, next, tag, WORLD);
}

static int was_cancelled(MPI_Status *status) {
    int cancelled = -1;
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

/* "Any" gives the one request that is over, and MPI_UNDEFINED once none is left. */
CASE(any, "p2p/wait-any", 1) {
    int in[N], index, over;
    MPI_Request requests[N + 1];
    MPI_Status status;
    post(in, requests);
    for (int tag = N - 1; tag >= 0; tag--) {
        MPI_Testany(N + 1, requests, &index, &over, &status);
        CHECK(!over && index == MPI_UNDEFINED);
        release(tag);
        if (tag % 2) MPI_Waitany(N + 1, requests, &index, &status);
        else while (!over) MPI_Testany(N + 1, requests, &index, &over, &status);
        CHECK(index == tag && status.MPI_TAG == tag && in[tag] == tag && requests[tag] == MPI_REQUEST_NULL);
    }
    status.MPI_ERROR = MPI_ERR_OTHER;
    MPI_Waitany(N + 1, requests, &index, &status);
    CHECK(index == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE && status.MPI_TAG == MPI_ANY_TAG);
    CHECK(status.MPI_ERROR == MPI_SUCCESS);
    MPI_Testany(0, NULL, &index, &over, &status);
    CHECK(over && index == MPI_UNDEFINED);
}

/* "Some" lists indices and statuses side by side, from the start of both arrays. */
CASE(some, "p2p/wait-some", 1) {
    int in[N], indices[N + 1], count;
    MPI_Request requests[N + 1];
    MPI_Status statuses[N + 1];
    post(in, requests);
    for (int odd = 0; odd < 2; odd++) {
        MPI_Testsome(N + 1, requests, &count, indices, statuses);
        CHECK(count == 0);
        release(odd), release(odd + 2);
        for (int left = 2; left > 0; left -= count) {
            (odd ? MPI_Waitsome : MPI_Testsome)(N + 1, requests, &count, indices, statuses);
            CHECK(count >= odd && count <= left);
            for (int i = 0; i < count; i++) CHECK(indices[i] % 2 == odd && statuses[i].MPI_TAG == indices[i]);
        }
    }
    MPI_Waitsome(N + 1, requests, &count, indices, statuses);
    CHECK(count == MPI_UNDEFINED);
    for (int tag = 0; tag < N; tag++) CHECK(in[tag] == tag);
}

/* Testall touches no request until all are over, and Request_get_status never does. */
CASE(all, "p2p/test-all", 1) {
    int in[N], over = 0;
    MPI_Request requests[N + 1];
    MPI_Status statuses[N + 1];
    post(in, requests);
    for (int tag = 0; tag < N; tag++) {
        MPI_Testall(N + 1, requests, &over, statuses);
        CHECK(!over);
        MPI_Request_get_status(requests[tag], &over, statuses);
        CHECK(!over);
        release(tag);
        while (!over) MPI_Request_get_status(requests[tag], &over, statuses);
        CHECK(statuses[0].MPI_TAG == tag && in[tag] == tag && requests[0] != MPI_REQUEST_NULL);
    }
    MPI_Testall(N + 1, requests, &over, statuses);
    CHECK(over && statuses[N].MPI_TAG == MPI_ANY_TAG);
    for (int tag = 0; tag < N; tag++) CHECK(requests[tag] == MPI_REQUEST_NULL && statuses[tag].MPI_TAG == tag);
}

/* A cancelled receive takes no message; one that has matched cannot be cancelled. */
CASE(cancel, "p2p/cancel", 1) {
    int got = -1, over = 0;
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(&got, 1, MPI_INT, previous, 3, WORLD, &request);
    MPI_Start(&request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(was_cancelled(&status) && got == -1);
    MPI_Request_free(&request);
    MPI_Irecv(&got, 1, MPI_INT, previous, 3, WORLD, &request);
    release(3);
    while (!over) MPI_Request_get_status(request, &over, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(!was_cancelled(&status) && got == 3);
}

/* A send whose request was freed still arrives, short or long. */
CASE(freed, "p2p/freed-request", 1) {
    for (int bytes = 1; bytes <= MIB; bytes *= 1024) {
        unsigned char *out = blank(bytes), *in = blank(bytes);
        MPI_Request request;
        fill(out, bytes, rank);
        MPI_Isend(out, bytes, MPI_BYTE, next, 0, WORLD, &request);
        MPI_Request_free(&request);
        CHECK(request == MPI_REQUEST_NULL);
        MPI_Recv(in, bytes, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(in, bytes, previous));
        MPI_Barrier(WORLD);
        free(out), free(in);
    }
}

/* When one request of a list fails, the statuses tell which, and the handler gets that one's code.
 * MPICH gives the handler MPI_ERR_IN_STATUS, against the standard. */
CASE(in_status, "p2p/error-in-status", 2) {
    int out[2] = {1, 2}, in[2] = {0, 0}, code, class;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(in + tag, 1, MPI_INT, previous, tag, WORLD, requests + tag);
    MPI_Send(out, 1, MPI_INT, next, 0, WORLD);
    MPI_Send(out, 2, MPI_INT, next, 1, WORLD);
    FAILS(MPI_ERR_TRUNCATE, code = MPI_Waitall(2, requests, statuses));
    MPI_Error_class(code, &class);
    CHECK(class == MPI_ERR_IN_STATUS);
    MPI_Error_class(statuses[1].MPI_ERROR, &class);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && in[0] == 1 && class == MPI_ERR_TRUNCATE);
}

static void *converse(void *own) {
    MPI_Comm comm = *(MPI_Comm *)own;
    int is_main = 1;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int i = 0; i < 100; i++) {
        int out[3] = {i, -1, rank}, in[2] = {-1, -1}, total = 0;
        MPI_Datatype type = vector(2, 1, 2, MPI_INT);
        MPI_Request requests[2];
        MPI_Irecv(in, 2, MPI_INT, MPI_ANY_SOURCE, 0, comm, requests);
        MPI_Issend(out, 1, type, next, 0, comm, requests + 1);
        MPI_Type_free(&type);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Allreduce(&i, &total, 1, MPI_INT, MPI_SUM, comm);
        CHECK(in[0] == i && in[1] == previous && total == i * size);
    }
    return NULL;
}

/* Threads make types, requests and collectives at once, each on its own communicator. */
CASE(threads, "threads/converse", 1) {
    pthread_t threads[3];
    MPI_Comm comms[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, comms + i);
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, converse, comms + i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 3; i++) MPI_Comm_free(comms + i);
}

static void *await_cancel(void *request) {
    MPI_Status status;
    MPI_Wait(request, &status);
    CHECK(was_cancelled(&status));
    return NULL;
}

/* One thread ends another's wait by cancelling its receive. */
CASE(interrupted, "threads/cancel", 1) {
    MPI_Request request, copy;
    pthread_t listener;
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, &request);
    copy = request;
    pthread_create(&listener, NULL, await_cancel, &copy);
    usleep(50000);
    MPI_Cancel(&request);
    pthread_join(listener, NULL);
}
