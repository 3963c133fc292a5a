/* Memory that is freed, remapped, forked or watched. Usage: memory CASE, on two ranks. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, LONG = 256 << 10 };
#define WORLD MPI_COMM_WORLD
#define CHECK(claim) ((claim) ? (void)0 : fail(#claim, __LINE__))

static int rank, peer;

static void fail(const char *claim, int line) {
    fprintf(stderr, "rank %d, line %d: not %s\n", rank, line, claim);
    MPI_Abort(WORLD, 1);
}

static int all_are(const char *bytes, long length, char value) {
    return bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1);
}

/* Puts new pages at `address`, as free and malloc may; or anywhere, if that is null. */
static char *new_pages(char *address) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    char *pages = mmap(address, LONG, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Moves a value from rank 0 to rank 1, by the request or else by plain calls. */
static void pass(char *data, char value, MPI_Request *request) {
    memset(data, rank == 0 ? value : '-', LONG);
    if (request) MPI_Start(request), MPI_Wait(request, MPI_STATUS_IGNORE);
    else if (rank == 0) MPI_Send(data, LONG, MPI_CHAR, 1, 1, WORLD);
    else MPI_Recv(data, LONG, MPI_CHAR, 0, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(all_are(data, LONG, value));
}

static void outlive_pages(char *data, MPI_Request request) {
    pass(data, 'a', &request);
    pass(new_pages(data), 'b', NULL);
    pass(new_pages(data), 'c', &request);
    madvise(data, LONG, MADV_DONTNEED);
    pass(data, 'd', &request);
    MPI_Request_free(&request);
}

static void stale_message(void) {
    MPI_Request request;
    char *data = new_pages(NULL);
    if (rank == 0) MPI_Send_init(data, LONG, MPI_CHAR, 1, 0, WORLD, &request);
    else MPI_Recv_init(data, LONG, MPI_CHAR, 0, 0, WORLD, &request);
    outlive_pages(data, request);
}

static void stale_collective(void) {
    MPI_Request request;
    char *data = new_pages(NULL);
    MPI_Bcast_init(data, LONG, MPI_CHAR, 0, WORLD, MPI_INFO_NULL, &request);
    outlive_pages(data, request);
}

/* The program is done with the window, and frees its memory first. */
static void stale_window(void) {
    MPI_Win window;
    char *data = new_pages(NULL);
    MPI_Win_create(data, LONG, 1, MPI_INFO_NULL, WORLD, &window);
    pass(data, 'a', NULL);
    pass(new_pages(data), 'b', NULL);
    MPI_Win_free(&window);

    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, data, LONG);
    pass(data, 'c', NULL);
    pass(new_pages(data), 'd', NULL);
    MPI_Win_free(&window);
}

static void stale_allocation(void) {
    for (char value = 'a', *data; value < 'e'; value++) {
        MPI_Alloc_mem(LONG, MPI_INFO_NULL, &data);
        pass(data, value, NULL);
        MPI_Free_mem(data);
    }
}

/* More blocks than a process may have mappings. */
static void many_blocks(void) {
    enum { BLOCKS = 70000 };
    static char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS && rank == 0; i++) MPI_Alloc_mem(4096, MPI_INFO_NULL, blocks + i);
    pass(new_pages(NULL), 'a', NULL);
    for (int i = 0; i < BLOCKS; i++) MPI_Free_mem(blocks[i]);
}

/* Under `ulimit -v` and `ulimit -f`, which hold a few of these blocks but not all. */
static void freed_blocks(void) {
    for (char value = 0, *data; value < 40; value++) {
        MPI_Alloc_mem(256 * MIB, MPI_INFO_NULL, &data);
        pass(data, value, NULL);
        MPI_Free_mem(data);
    }
    void *volatile more = malloc(1024 * MIB);
    CHECK(more);
}

/* Parent and child each keep what the block held at the fork, whatever the other stores. */
static void forked(void) {
    int stored[2], status;
    char *data, byte;
    MPI_Alloc_mem(LONG, MPI_INFO_NULL, &data);
    pass(data, 'a', NULL);
    CHECK(!pipe(stored));
    if (!fork()) {
        int unchanged = read(stored[0], &byte, 1) == 1 && all_are(data, LONG, 'a');
        memset(data, 'c', LONG);
        _exit(!unchanged || !all_are(data, LONG, 'c'));
    }
    pass(data, 'b', NULL);
    CHECK(write(stored[1], ".", 1) == 1 && wait(&status) > 0 && status == 0);
    CHECK(all_are(data, LONG, 'b'));
}

/* For valgrind: a branch depends on each byte that the peer has written. */
static void fresh_buffers(void) {
    char *out = memset(malloc(MIB), 1, MIB), *in;
    for (int round = 0; round < 12; round++) {
        in = malloc(MIB);
        if (round % 2 == rank) MPI_Send(out, MIB, MPI_CHAR, peer, 0, WORLD);
        else MPI_Recv(in, MIB, MPI_CHAR, peer, 0, WORLD, MPI_STATUS_IGNORE), CHECK(all_are(in, MIB, 1));
        free(in), in = malloc(MIB);
        MPI_Allreduce(out, in, MIB, MPI_UNSIGNED_CHAR, MPI_SUM, WORLD);
        CHECK(all_are(in, MIB, 2));
        free(in), in = malloc(MIB);
        MPI_Gather(out, MIB / 2, MPI_CHAR, in, MIB / 2, MPI_CHAR, 0, WORLD);
        CHECK(rank != 0 || all_are(in, MIB, 1));
        free(in);
    }
    MPI_Win window;
    MPI_Win_create(in = malloc(MIB), MIB, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, MIB, MPI_CHAR, peer, 0, MIB, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(all_are(in, MIB, 1));
    MPI_Win_free(&window);
}

/* Rank 1 finalises with its window locked, and so takes no part in freeing it. Status 7 is right. */
static void window_without_peer(void) {
    MPI_Win window;
    char *base;
    unsigned char resident;
    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        MPI_Finalize(), pause();
    }
    CHECK(MPI_Win_free(&window) != MPI_SUCCESS && window == MPI_WIN_NULL);
    CHECK(mincore(base, 1, &resident) != 0);
    MPI_Abort(WORLD, 7);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"stale/message", stale_message}, {"stale/collective", stale_collective},
        {"stale/window", stale_window}, {"stale/allocation", stale_allocation},
        {"many-blocks", many_blocks}, {"freed-blocks", freed_blocks}, {"forked", forked},
        {"fresh-buffers", fresh_buffers}, {"window-without-peer", window_without_peer},
    };
    int ran = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++)
        if (!strncmp(cases[i].name, argv[1], strlen(argv[1]))) cases[i].run(), ran++;
    CHECK(ran > 0);
    MPI_Finalize();
}
