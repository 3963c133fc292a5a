/* Buffered and partitioned sends, generalised requests, and duplicates that do not block. */
#include "cases.h"

#include <pthread.h>

/* Long sends return before any receive is posted, and the original may then be overwritten. */
CASE(buffered, "p2p/buffered", 1) {
    enum { BYTES = 300000, ROOM = 3 * (BYTES + MPI_BSEND_OVERHEAD) };
    unsigned char *room = blank(ROOM), *data = blank(BYTES), *detached;
    int detached_size;
    MPI_Request requests[2];
    MPI_Buffer_attach(room, ROOM);
    MPI_Bsend_init(data, BYTES, MPI_BYTE, next, 0, WORLD, requests);
    for (int round = 0; round < 2; round++) {
        fill(data, BYTES, 0), MPI_Bsend(data, BYTES, MPI_BYTE, next, 0, WORLD);
        fill(data, BYTES, 1), MPI_Start(requests), MPI_Wait(requests, MPI_STATUS_IGNORE);
        fill(data, BYTES, 2), MPI_Ibsend(data, BYTES, MPI_BYTE, next, 0, WORLD, requests + 1);
        MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
        MPI_Buffer_iflush(requests + 1);
        for (int seed = 0; seed < 3; seed++) {
            MPI_Recv(data, BYTES, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(is_filled(data, BYTES, seed));
        }
        MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(requests);
    MPI_Buffer_detach(&detached, &detached_size);
    CHECK(detached == room && detached_size == ROOM);
    free(room), free(data);
}

/* A communicator's buffer comes before the process's, which bounds what may wait. */
CASE(buffer_bounds, "guard/buffered", 1) {
    unsigned char small[1024], *data = blank(MIB);
    void *detached;
    int bytes;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(data, 1, MPI_BYTE, next, 0, comm));
    MPI_Buffer_attach(small, sizeof small);
    FAILS(MPI_ERR_BUFFER, MPI_Buffer_attach(small, sizeof small));
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(data, MIB, MPI_BYTE, next, 0, comm));
    MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(data, MIB, MPI_BYTE, next, 0, comm);
    MPI_Buffer_detach(&detached, &bytes);
    MPI_Recv(data, MIB, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_detach_buffer(comm, &detached, &bytes);
    CHECK(detached == MPI_BUFFER_AUTOMATIC);
    MPI_Comm_free(&comm), free(data);
}

/* Ends pair up as they were made, however they are started, and no ordinary receive gets their data. */
CASE(partitioned, "p2p/partitioned", 1) {
    enum { PARTS = 4, BYTES = 40000 };
    static unsigned char out[2][BYTES], in[2][BYTES];
    int arrived, stray;
    MPI_Request sends[2], receives[2];
    for (int i = 0; i < 2; i++) {
        MPI_Psend_init(out[i], PARTS, BYTES / PARTS, MPI_BYTE, next, 5, WORLD, MPI_INFO_NULL, sends + i);
        MPI_Precv_init(in[i], 2, BYTES / 2, MPI_BYTE, previous, 5, WORLD, MPI_INFO_NULL, receives + i);
    }
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, receives);
        MPI_Parrived(receives[0], 1, &arrived);
        CHECK(!arrived);
        MPI_Barrier(WORLD);
        for (int i = 1; i >= 0; i--) {
            MPI_Start(sends + i);
            fill(out[i], BYTES, 2 * round + i);
            MPI_Pready(2, sends[i]), MPI_Pready_range(0, 1, sends[i]), MPI_Pready_list(1, (int[]){3}, sends[i]);
        }
        while (!arrived) MPI_Parrived(receives[0], 1, &arrived);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &stray, MPI_STATUS_IGNORE);
        MPI_Waitall(2, receives, MPI_STATUSES_IGNORE), MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
        CHECK(!stray && is_filled(in[0], BYTES, 2 * round) && is_filled(in[1], BYTES, 2 * round + 1));
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(sends + i), MPI_Request_free(receives + i);
}

CASE(partitioned_status, "p2p/partitioned-status", 1) {
    int out[6] = {0}, in[8], count;
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Psend_init(out, 2, 3, MPI_INT, next, 5, WORLD, MPI_INFO_NULL, &send);
    MPI_Precv_init(in, 2, 4, MPI_INT, previous, 5, WORLD, MPI_INFO_NULL, &receive);
    MPI_Start(&receive), MPI_Start(&send), MPI_Pready_range(0, 1, send);
    MPI_Wait(&receive, &status), MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 6 && status.MPI_SOURCE == previous && status.MPI_TAG == 5);
    MPI_Request_free(&send), MPI_Request_free(&receive);
}

typedef struct { int queries, frees, cancels, verdict; } calls;

/* A callback may make any call. */
static int query(void *state, MPI_Status *status) {
    int waiting;
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &waiting, MPI_STATUS_IGNORE);
    MPI_Status_set_elements(status, MPI_INT, 3), MPI_Status_set_cancelled(status, 0);
    MPI_Status_set_source(status, 1), MPI_Status_set_tag(status, 2);
    return ((calls *)state)->queries++, ((calls *)state)->verdict;
}

static int release(void *state) { return ((calls *)state)->frees++, MPI_SUCCESS; }
static int cancel(void *state, int complete) { return ((calls *)state)->cancels += !complete, MPI_SUCCESS; }

static void *complete_later(void *request) {
    usleep(20000);
    MPI_Grequest_complete(request);
    return NULL;
}

/* Another thread ends the wait. A request is freed once it is both complete and given up. */
CASE(generalised, "threads/generalised-request", 1) {
    calls seen = {0};
    int over, source;
    pthread_t thread;
    MPI_Request request, copy;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, &seen, &request);
    MPI_Cancel(&request);
    MPI_Test(&request, &over, &status);
    CHECK(!over && seen.cancels == 1);
    pthread_create(&thread, NULL, complete_later, request);
    MPI_Waitall(1, &request, &status);
    pthread_join(thread, NULL);
    MPI_Status_get_source(&status, &source);
    CHECK(source == 1 && status.MPI_TAG == 2 && count_of(&status, MPI_INT) == 3 && seen.frees == 1);
    MPI_Grequest_start(query, release, cancel, &seen, &request);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &over, &status);
    CHECK(over && seen.queries == 2 && seen.frees == 1);
    MPI_Request_free(&request);
    MPI_Grequest_start(query, release, cancel, &seen, &request);
    copy = request, MPI_Request_free(&request);
    CHECK(seen.frees == 2);
    MPI_Grequest_complete(copy);
    CHECK(seen.frees == 3 && seen.queries == 2);
}

CASE(failed_query, "guard/generalised-request", 1) {
    calls seen = {.verdict = MPI_ERR_IO};
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    MPI_Grequest_start(query, release, cancel, &seen, requests + 1);
    MPI_Grequest_complete(requests[1]);
    FAILS(MPI_ERR_REQUEST, MPI_Grequest_complete(requests[1]));
    FAILS(MPI_ERR_IO, CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS));
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_IO && seen.frees == 1);
}

static int refuse_release(void *state) { return release(state), MPI_ERR_IO; }

CASE(failed_release, "guard/generalised-request-free", 1) {
    calls seen = {0};
    MPI_Request request;
    MPI_Grequest_start(query, refuse_release, cancel, &seen, &request);
    MPI_Grequest_complete(request);
    FAILS(MPI_ERR_IO, MPI_Request_free(&request));
    CHECK(request == MPI_REQUEST_NULL && seen.frees == 1);
}

/* Looking at a list of requests leaves them as they are. */
CASE(looks, "p2p/get-status", 1) {
    int in[2], over = 0, index, count, indices[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(in + tag, 1, MPI_INT, previous, tag, WORLD, requests + tag);
    MPI_Send(&rank, 1, MPI_INT, next, 1, WORLD);
    while (!over) MPI_Request_get_status_any(2, requests, &index, &over, statuses);
    MPI_Request_get_status_some(2, requests, &count, indices, statuses);
    MPI_Request_get_status_all(2, requests, &over, MPI_STATUSES_IGNORE);
    CHECK(index == 1 && count == 1 && indices[0] == 1 && statuses[0].MPI_TAG == 1 && !over);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
    while (!over) MPI_Request_get_status_all(2, requests, &over, statuses);
    MPI_Waitall(2, requests, statuses);
    CHECK(statuses[0].MPI_TAG == 0 && statuses[1].MPI_TAG == 1 && in[1] == previous);
}

/* Rank 0 starts its duplicates before the others can, and each gets a context of its own. */
CASE(duplicates, "comm/idup", 1) {
    enum { N = 4 };
    int got, likeness;
    MPI_Comm copies[N];
    MPI_Request requests[N];
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 1; i < N; i++) MPI_Comm_idup(WORLD, copies + i, requests + i);
    if (next > 0) MPI_Ssend(NULL, 0, MPI_INT, next, 0, WORLD);
    MPI_Comm_dup(WORLD, copies);
    MPI_Waitall(N - 1, requests + 1, MPI_STATUSES_IGNORE);
    static const int numbers[N] = {0, 1, 2, 3};
    for (int i = 0; i < N; i++) MPI_Isend(numbers + i, 1, MPI_INT, next, 0, copies[i], requests + i);
    for (int i = N - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, previous, 0, copies[i], MPI_STATUS_IGNORE);
        MPI_Comm_compare(WORLD, copies[i], &likeness);
        CHECK(got == i && likeness == MPI_CONGRUENT);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) MPI_Comm_free(copies + i);
}

/* A duplicate takes its handler at once, but nothing else until it is made. */
CASE(early_duplicate, "guard/idup", 1) {
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm copy;
    MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_COMM, MPI_Barrier(copy));
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&copy));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_get_errhandler(copy, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
    MPI_Comm_free(&copy);
}
