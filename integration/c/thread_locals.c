/* A job whose every thread has much thread-local data, which glibc takes out of its stack. */
#include <assert.h>
#include <mpi.h>

#ifndef KIB
#define KIB 65536
#endif

__thread volatile char scratch[KIB << 10];

int main(void) {
    int one = 1, sum, size;
    MPI_Request request;
    scratch[0] = 1;
    MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert(sum == size);
    return MPI_Finalize();
}
