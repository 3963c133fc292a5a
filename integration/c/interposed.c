/* Replaces MPI_Send, as a profiler does, and malloc, to show that small messages allocate nothing. */
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>

enum { WINDOW = 16, ROUNDS = 100 };
#define WORLD MPI_COMM_WORLD

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static _Thread_local long allocations, sends;

void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *memory, size_t bytes) { return allocations++, __libc_realloc(memory, bytes); }

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buffer, count, type, dest, tag, comm);
}

/* Receives are posted before their messages can come, so each round is like the last. */
static void converse(int peer, MPI_Comm comm) {
    double out = 1, in[WINDOW];
    MPI_Request requests[2 * WINDOW];
    MPI_Status status;
    for (int i = 0; i < WINDOW; i++) MPI_Irecv(in + i, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, comm, requests + i);
    MPI_Allreduce(MPI_IN_PLACE, &out, 1, MPI_DOUBLE, MPI_MAX, comm);
    for (int i = 0; i < WINDOW; i++) MPI_Isend(&out, 1, MPI_DOUBLE, peer, 0, comm, requests + WINDOW + i);
    MPI_Wait(requests, &status);
    MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
    if (peer) MPI_Send(&out, 1, MPI_DOUBLE, peer, 1, comm);
    MPI_Recv(in, 1, MPI_DOUBLE, peer, 1, comm, &status);
    if (!peer) MPI_Send(&out, 1, MPI_DOUBLE, peer, 1, comm);
}

int main(void) {
    int rank, quiet = 0;
    MPI_Comm comm;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_dup(WORLD, &comm);
    long at_start = allocations;
    for (int round = 0; round < ROUNDS; round++) {
        long before = allocations;
        converse(1 - rank, round % 2 ? comm : WORLD);
        quiet += allocations == before;
    }
    MPI_Finalize();
    printf("rank %d: %ld sends, %d of %d rounds without an allocation\n", rank, sends, quiet, ROUNDS);
    /* Queues grow in the first round that needs them, whichever that is. */
    return !(at_start > 0 && sends == ROUNDS && quiet >= ROUNDS - 10);
}
