/* MPI_THREAD_MULTIPLE and the progress thread. Usage: threads stress ROUNDS | overlap | late-sender | no-sender */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

enum { THREADS = 6, LONG = 40000, SHARED_TAG = 100, STOP_TAG };

static int rank, size, next, previous, rounds;
static MPI_Comm own[THREADS], shared;
static MPI_Datatype pair;
static MPI_Op add;
static _Atomic long claimed;

static void fail(const char *condition, int line) {
    fprintf(stderr, "rank %d, line %d: %s does not hold\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, body, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static int *series(int count, int first) {
    int *items = malloc(count * sizeof *items);
    for (int i = 0; i < count; i++) items[i] = first + i;
    return items;
}

static int is_series(const int *items, int count, int first, int step) {
    for (int i = 0; i < count; i++)
        if (items[i] != first + i * step) return 0;
    return 1;
}

/* It may run on any thread, and looks its datatype up there. */
static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++) ((int *)inout)[i] += ((int *)in)[i];
}

/* All threads use one communicator, and free their datatypes while those are in use. */
static void exchange(int thread, int round) {
    int count = (int[]){2, 800, LONG}[(round + thread) % 3], done = 0, index;
    int *out = series(count, rank + round), *in = series(count, -count);
    MPI_Datatype type;
    MPI_Request requests[2];
    MPI_Type_contiguous(count / 2, pair, &type);
    MPI_Type_commit(&type);
    MPI_Irecv(in, 1, type, previous, thread, shared, &requests[0]);
    (round % 2 ? MPI_Issend : MPI_Isend)(out, 1, type, next, thread, shared, &requests[1]);
    MPI_Type_free(&type);
    if (round % 4 == 0) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    while (round % 4 == 1 && !done) {
        MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
        sched_yield();
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(is_series(in, count, previous + round, 1));
    free(out), free(in);
}

static void reduce(MPI_Comm comm, int thread, int round) {
    int count = round % 5 ? 4 : LONG, *items = series(count, thread);
    MPI_Request request;
    if (round % 2) {
        MPI_Iallreduce(MPI_IN_PLACE, items, count / 2, pair, add, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Allreduce(MPI_IN_PLACE, items, count, MPI_INT, MPI_SUM, comm);
    }
    CHECK(is_series(items, count, thread * size, size));
    free(items);
}

/* Were two new communicators to share a context, their equal tags would cross. */
static void create(int thread, int round) {
    MPI_Comm made;
    MPI_Group group;
    MPI_Comm_group(shared, &group);
    if (round % 3 == 0) MPI_Comm_dup(own[thread], &made);
    if (round % 3 == 1) MPI_Comm_split(own[thread], 0, rank, &made);
    if (round % 3 == 2) MPI_Comm_create_group(shared, group, thread, &made);
    MPI_Group_free(&group);
    int got = -1;
    MPI_Sendrecv(&thread, 1, MPI_INT, next, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, made, MPI_STATUS_IGNORE);
    CHECK(got == thread);
    /* Enough of them for a shared segment. */
    for (int i = 0; i < (round % 10 ? 1 : 12); i++) reduce(made, thread, 2);
    MPI_Comm_free(&made);
}

/* Any thread may get any thread's message, but each goes to one, whole. */
static void claim(int thread, int round) {
    int count = 1 + thread + round % 7, *out = series(count, count), in[THREADS + 7];
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    MPI_Isend(out, count, MPI_INT, next, SHARED_TAG, shared, &send);
    claimed -= count;
    MPI_Mprobe(MPI_ANY_SOURCE, SHARED_TAG, shared, &message, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    MPI_Mrecv(in, count, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(is_series(in, count, count, 1));
    claimed += count;
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
}

static void err(int thread) {
    char text[MPI_MAX_ERROR_STRING], expected[32];
    int length, code = MPI_Send(NULL, 0, MPI_INT, size + thread, 0, own[thread]);
    MPI_Error_string(code, text, &length);
    snprintf(expected, sizeof expected, "rank %d ", size + thread);
    CHECK(strstr(text, expected) != NULL);
}

static void *work(void *index) {
    int thread = (int)(intptr_t)index;
    for (int round = 0; round < rounds; round++) {
        exchange(thread, round);
        reduce(own[thread], thread, round);
        create(thread, round);
        claim(thread, round);
        err(thread);
    }
    return NULL;
}

static void *listen_to_anybody(void *code) {
    *(int *)code = MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, STOP_TAG, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void stress(void) {
    pthread_t listener;
    int code = -1;
    CHECK(pthread_create(&listener, NULL, listen_to_anybody, &code) == 0);
    MPI_Comm_dup(WORLD, &shared);
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(WORLD, &own[i]);
        MPI_Comm_set_errhandler(own[i], MPI_ERRORS_RETURN);
    }
    in_threads(work);
    CHECK(claimed == 0);
    MPI_Send(NULL, 0, MPI_INT, rank, STOP_TAG, WORLD);
    pthread_join(listener, NULL);
    CHECK(code == MPI_SUCCESS);
}

static const char *sign_of(int signer) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("INTEGRATION_SCRATCH"), signer);
    return path;
}

static void await_sign(int signer) {
    while (access(sign_of(signer), F_OK) != 0) usleep(1000);
}

/* The others start after rank 0 has made its last call, and must end before it makes the next. */
static void overlap(void) {
    int *out = series(LONG, rank), *in = series(LONG, -LONG), *sum = series(LONG, 0);
    MPI_Request requests[4];
    if (rank > 0) await_sign(0);
    MPI_Irecv(in, LONG, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Issend(out, LONG, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Iallreduce(MPI_IN_PLACE, sum, LONG / 2, pair, add, WORLD, &requests[2]);
    MPI_Ibarrier(WORLD, &requests[3]);
    if (rank > 0) MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    fclose(fopen(sign_of(rank), "w"));
    for (int other = 1; other < size; other++) await_sign(other);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    CHECK(is_series(in, LONG, previous, 1) && is_series(sum, LONG, 0, size));
    free(out), free(in), free(sum);
}

static void *send_late(void *unused) {
    sleep(2);
    MPI_Send(NULL, 0, MPI_INT, 0, STOP_TAG, WORLD);
    return unused;
}

/* In these two, the other ranks have finalised. */
static void late_sender(void) {
    pthread_t sender;
    int code = -1;
    CHECK(pthread_create(&sender, NULL, send_late, NULL) == 0);
    listen_to_anybody(&code);
    pthread_join(sender, NULL);
}

static void no_sender(void) {
    int code = MPI_SUCCESS;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    listen_to_anybody(&code);
    CHECK(code != MPI_SUCCESS);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    int provided, required = strcmp(argv[1], "no-sender") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, required, &provided);
    CHECK(provided >= required);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    rounds = argc > 2 ? atoi(argv[2]) : 1;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(add_ints, 1, &add);

    void (*story)(void) = !strcmp(argv[1], "stress")        ? stress
                          : !strcmp(argv[1], "overlap")     ? overlap
                          : !strcmp(argv[1], "late-sender") ? late_sender
                          : !strcmp(argv[1], "no-sender")   ? no_sender
                                                            : NULL;
    CHECK(story != NULL);
    if (rank == 0 || story == stress || story == overlap) story();
    printf("ok %s\n", argv[1]);
    return MPI_Finalize();
}
