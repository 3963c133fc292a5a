/* Rank 1 of four dies, and the others go on by user-level failure mitigation. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 1 << 18 };

/* A wildcard receive stays pending through the death, and works once that is acknowledged. */
static void lose_a_rank(int rank) {
    int word = -1, flag = 1, count, first = 0, dead;
    MPI_Request receive, send;
    MPI_Group failed, world;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &receive);
    MPIX_Comm_agree(WORLD, &flag);
    if (rank == 1) raise(SIGKILL);
    assert(MPI_Wait(&receive, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED_PENDING);
    assert(MPI_Test(&receive, &flag, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED_PENDING && !flag);
    assert(MPI_Waitany(1, &receive, &count, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED_PENDING && count == 0);
    assert(MPI_Recv(&count, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Probe(MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Isend(&rank, 1, MPI_INT, 1, 0, WORLD, &send) == MPI_SUCCESS);
    assert(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Barrier(WORLD) == MPIX_ERR_PROC_FAILED);

    flag = ~(1 << rank);
    assert(MPIX_Comm_agree(WORLD, &flag) == MPIX_ERR_PROC_FAILED && flag == ~13);
    assert(MPIX_Comm_get_failed(WORLD, &failed) == MPI_SUCCESS);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(failed, &count);
    MPI_Group_translate_ranks(failed, 1, &first, world, &dead);
    assert(count == 1 && dead == 1);
    assert(MPIX_Comm_ack_failed(WORLD, 0, &count) == MPI_SUCCESS && count == 0);
    assert(MPIX_Comm_ack_failed(WORLD, 4, &count) == MPI_SUCCESS && count == 1);
    assert(MPIX_Comm_ack_failed(WORLD, 0, &count) == MPI_SUCCESS && count == 1);
    assert(MPIX_Comm_agree(WORLD, &flag) == MPI_SUCCESS);

    int next[] = {2, 0, 3, 0};
    assert(MPI_Send(&rank, 1, MPI_INT, next[rank], 0, WORLD) == MPI_SUCCESS);
    assert(MPI_Wait(&receive, MPI_STATUS_IGNORE) == MPI_SUCCESS && next[word] == rank);
}

/* A revocation ends a long send that nobody receives, and a receive for which nobody sends. */
static void revoke_the_world(int rank) {
    static int data[LONG];
    int flag;
    assert(MPIX_Comm_is_revoked(WORLD, &flag) == MPI_SUCCESS && !flag);
    assert(MPIX_Comm_agree(WORLD, &flag) == MPI_SUCCESS);
    if (rank == 0) {
        assert(MPI_Probe(2, 5, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        assert(MPIX_Comm_revoke(WORLD) == MPI_SUCCESS);
    }
    if (rank == 2) assert(MPI_Send(data, LONG, MPI_INT, 0, 5, WORLD) == MPIX_ERR_REVOKED);
    assert(MPI_Recv(data, LONG, MPI_INT, 2, 5, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_REVOKED);
    assert(MPI_Barrier(WORLD) == MPIX_ERR_REVOKED);
    assert(MPIX_Comm_is_revoked(WORLD, &flag) == MPI_SUCCESS && flag);
}

int main(void) {
    int rank, new_rank, sum;
    MPI_Comm survivors;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(WORLD, &rank);
    lose_a_rank(rank);
    revoke_the_world(rank);
    assert(MPIX_Comm_shrink(WORLD, &survivors) == MPI_SUCCESS);
    MPI_Comm_rank(survivors, &new_rank);
    assert(new_rank == rank - (rank > 1));
    assert(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, survivors) == MPI_SUCCESS && sum == 5);
    assert(MPI_Finalize() == MPI_SUCCESS);
    puts("survived");
}
