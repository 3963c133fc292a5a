/* Usage: streams STORY [FILE]. Starts, finalises or aborts while a stream is in use. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

static void *read_for_ever(void *stream) {
    char line[80];
    return fgets(line, sizeof line, stream);
}

static void *flush_for_ever(void *unused) {
    fflush(NULL);
    return unused;
}

static void *lock_for_ever(void *stream) {
    flockfile(stream);
    while (pause()) {}
    return NULL;
}

/* Returns once the thread holds the stream's lock. */
static void start(void *(*body)(void *), FILE *stream) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, body, stream));
    while (!ftrylockfile(stream)) funlockfile(stream), usleep(1000);
}

static void start_reader(void) {
    int ends[2];
    assert(!pipe(ends));
    start(read_for_ever, fdopen(ends[0], "r"));
}

/* From now on, a write to stdout blocks. */
static void fill_stdout(void) {
    int ends[2];
    assert(!pipe2(ends, O_NONBLOCK));
    while (write(ends[1], ".", 1) == 1) {}
    assert(!fcntl(ends[1], F_SETFL, 0) && dup2(ends[1], STDOUT_FILENO) == STDOUT_FILENO);
}

int main(int argc, char **argv) {
#define STORY(name) (!strcmp(argv[1], name))
    static char buffer[1 << 16];
    int rank;
    if (STORY("read-at-init")) start_reader();
    if (STORY("locked-stdout")) start(lock_for_ever, stdout);
    if (STORY("unbuffered")) setvbuf(stdout, NULL, _IONBF, 0);
    if (STORY("own-buffer")) setvbuf(stdout, buffer, _IOFBF, sizeof buffer), puts("banner");
    if (STORY("banner")) puts("banner");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (STORY("unbuffered") || STORY("own-buffer")) assert(!__flbf(stdout));
    if (STORY("banner")) assert(__flbf(stdout));

    /* glibc flushes the newest stream first, so this one comes after the reader's. */
    if (argc > 2 && rank == 0) fputs("last record", fopen(argv[2], "w"));
    if (!STORY("locked-stdout")) printf("last words");
    start_reader();
    if (rank == 0) {
        if (STORY("full-stdout")) fill_stdout();
        if (STORY("flushing")) pthread_create(&(pthread_t){0}, NULL, flush_for_ever, NULL), usleep(100000);
        if (STORY("abort") || STORY("full-stdout") || STORY("flushing")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (STORY("fatal")) MPI_Send(&rank, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    /* With `exit`, the C library would flush, and some versions would wait for the reader. */
    _exit(0);
}
