/* Times a cache line between the cores of ranks 0 and 1, through a file that both map. No library
 * has a part in it, so it tells whether two libraries were timed on cores equally far apart. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CROSSING_TRIES = 3, CROSSING_TRIPS = 200 };

typedef struct { _Alignas(128) atomic_int trip; } bell;

static bell *map_bells(const char *path) {
    bell *bells = MAP_FAILED;
    int file = open(path, O_RDWR);
    if (file >= 0 && ftruncate(file, 2 * sizeof *bells) == 0)
        bells = mmap(NULL, 2 * sizeof *bells, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bells == MAP_FAILED) perror(path), MPI_Abort(MPI_COMM_WORLD, 1);
    close(file);
    return bells;
}

/* In microseconds. Both ranks of a job of two call it. */
static double crossing(bell *bells, int rank) {
    double least = 0;
    atomic_store(&bells[rank].trip, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int try = 0, trip = 1; try < CROSSING_TRIES; try++) {
        double start = MPI_Wtime();
        for (int i = 0; i < CROSSING_TRIPS; i++, trip++) {
            if (rank == 0) atomic_store_explicit(&bells[0].trip, trip, memory_order_release);
            while (atomic_load(&bells[!rank].trip) != trip) {}
            if (rank == 1) atomic_store_explicit(&bells[1].trip, trip, memory_order_release);
        }
        double time = MPI_Wtime() - start;
        if (try == 0 || time < least) least = time;
    }
    /* Neither may clear its bell until the other has seen the last trip. */
    MPI_Barrier(MPI_COMM_WORLD);
    return 1e6 * least / CROSSING_TRIPS / 2;
}
