/* Point-to-point messages: their order, their bounds and the memory under them. */
#include "cases.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* 1 MiB into a shorter buffer gives MPI_ERR_TRUNCATE, writes nothing past it, and spares the next message. */
CASE(truncation, "p2p/truncation", 2) {
    static const int rooms[] = {1000, MIB / 2 + 1};
    unsigned char *data = blank(MIB);
    MPI_Status status;
    for (int i = 0; i < LENGTH(rooms); i++)
        if (rank == 0) {
            fill(data, MIB, 1);
            MPI_Send(data, MIB, MPI_BYTE, 1, 0, WORLD);
            fill(data, MIB, 2);
            CHECK(MPI_Send(data, MIB, MPI_BYTE, 1, 0, WORLD) == MPI_SUCCESS);
        } else if (rank == 1) {
            memset(data, BLANK, MIB);
            FAILS(MPI_ERR_TRUNCATE, MPI_Recv(data, rooms[i], MPI_BYTE, 0, 0, WORLD, &status));
            CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 0);
            CHECK(is_blank(data + rooms[i], MIB - rooms[i]));
            CHECK(MPI_Recv(data, MIB, MPI_BYTE, 0, 0, WORLD, &status) == MPI_SUCCESS);
            CHECK(count_of(&status, MPI_BYTE) == MIB && is_filled(data, MIB, 2));
        }
    free(data);
}

/* 70,000 messages of 0 to 300,000 bytes arrive in the order sent: short ones do not overtake long ones. */
CASE(order, "p2p/order", 2) {
    enum { MESSAGES = 70000, WINDOW = 100, LONGEST = 300000 };
    unsigned char *data = blank((size_t)WINDOW * LONGEST);
    MPI_Request requests[WINDOW];
    MPI_Status status;
    for (int i = 0; i < MESSAGES; i++) {
        int bytes = noise(0, i) % (i % 499 == 0 ? LONGEST + 1 : i % 23 == 0 ? 10000 : 130), slot = i % WINDOW;
        if (rank == 0) {
            fill(data + slot * LONGEST, bytes, i);
            MPI_Isend(data + slot * LONGEST, bytes, MPI_BYTE, 1, i % 3, WORLD, requests + slot);
            if (slot == WINDOW - 1) MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        } else if (rank == 1) {
            MPI_Recv(data, LONGEST, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
            CHECK(status.MPI_TAG == i % 3 && count_of(&status, MPI_BYTE) == bytes && is_filled(data, bytes, i));
        }
    }
    free(data);
}

/* A periodic 2-D exchange fills the whole halo, also when both neighbours are one rank, or oneself. */
CASE(halo, "p2p/halo", 1) {
    enum { ROWS = 4, COLUMNS = 5 };
    int dims[2] = {0, 0}, at[2], me, up, down, left, right, got[ROWS + 2][COLUMNS + 2], want[ROWS + 2][COLUMNS + 2];
    MPI_Datatype column = vector(ROWS, 1, COLUMNS + 2, MPI_INT), row = vector(1, COLUMNS + 2, 1, MPI_INT);
    MPI_Comm grid;
    MPI_Dims_create(size, 2, dims);
    CHECK(dims[0] * dims[1] == size && dims[0] >= dims[1]);
    MPI_Cart_create(WORLD, 2, dims, (int[]){1, 1}, 0, &grid);
    MPI_Comm_rank(grid, &me);
    MPI_Cart_coords(grid, me, 2, at);
    CHECK(me == rank && at[0] == rank / dims[1] && at[1] == rank % dims[1]);
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);
    for (int y = 0, height = dims[0] * ROWS, width = dims[1] * COLUMNS; y < ROWS + 2; y++)
        for (int x = 0; x < COLUMNS + 2; x++) {
            want[y][x] = (at[0] * ROWS + y - 1 + height) % height * 100 + (at[1] * COLUMNS + x - 1 + width) % width;
            got[y][x] = y >= 1 && y <= ROWS && x >= 1 && x <= COLUMNS ? want[y][x] : -1;
        }
    MPI_Sendrecv(&got[1][COLUMNS], 1, column, right, 0, &got[1][0], 1, column, left, 0, grid, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&got[1][1], 1, column, left, 0, &got[1][COLUMNS + 1], 1, column, right, 0, grid, MPI_STATUS_IGNORE);
    MPI_Sendrecv(got[ROWS], 1, row, down, 0, got[0], 1, row, up, 0, grid, MPI_STATUS_IGNORE);
    MPI_Sendrecv(got[1], 1, row, up, 0, got[ROWS + 1], 1, row, down, 0, grid, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, want, sizeof got));
    MPI_Type_free(&column), MPI_Type_free(&row);
    MPI_Comm_free(&grid);
}

/* A rank can send to itself, short or long, whichever of send and receive starts first. */
CASE(self_send, "p2p/self-send", 1) {
    for (int bytes = 1; bytes <= MIB; bytes *= 32)
        for (int send_first = 0; send_first < 2; send_first++) {
            unsigned char *out = blank(bytes), *in = blank(bytes + 1);
            MPI_Request request;
            MPI_Status status;
            fill(out, bytes, rank);
            if (send_first) {
                MPI_Isend(out, bytes, MPI_BYTE, rank, 4, WORLD, &request);
                MPI_Recv(in, bytes + 1, MPI_BYTE, rank, 4, WORLD, &status);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            } else {
                MPI_Irecv(in, bytes + 1, MPI_BYTE, rank, 4, WORLD, &request);
                MPI_Send(out, bytes, MPI_BYTE, rank, 4, WORLD);
                MPI_Wait(&request, &status);
            }
            CHECK(status.MPI_SOURCE == rank && status.MPI_TAG == 4 && count_of(&status, MPI_BYTE) == bytes);
            CHECK(is_filled(in, bytes, rank) && in[bytes] == BLANK);
            free(out), free(in);
        }
}

/* MPI_PROC_NULL takes and gives nothing; the status says MPI_PROC_NULL, MPI_ANY_TAG and count 0. */
CASE(proc_null, "p2p/proc-null", 1) {
    int value = 7;
    MPI_Request request;
    MPI_Status statuses[2];
    memset(statuses, 0x11, sizeof statuses);
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, statuses);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, &request);
    MPI_Wait(&request, statuses + 1);
    CHECK(value == 7 && request == MPI_REQUEST_NULL);
    for (MPI_Status *s = statuses; s < statuses + 2; s++)
        CHECK(s->MPI_SOURCE == MPI_PROC_NULL && s->MPI_TAG == MPI_ANY_TAG && count_of(s, MPI_INT) == 0);
}

/* A wildcard receive reports the true source, tag and count, and takes each message once. */
CASE(wildcards, "p2p/wildcards", 1) {
    int out[MAX_RANKS], seen = 0;
    MPI_Request request;
    for (int i = 0; i <= rank; i++) out[i] = 10 * rank + i;
    MPI_Isend(out, rank + 1, MPI_INT, 0, 32767 - rank, WORLD, &request);
    for (int message = 0; rank == 0 && message < size; message++) {
        int in[MAX_RANKS + 1];
        MPI_Status status;
        memset(in, -1, sizeof in);
        MPI_Recv(in, LENGTH(in), MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int from = status.MPI_SOURCE;
        CHECK(status.MPI_TAG == 32767 - from && count_of(&status, MPI_INT) == from + 1);
        for (int i = 0; i < LENGTH(in); i++) CHECK(in[i] == (i <= from ? 10 * from + i : -1));
        if (from >= 0 && from < size) seen |= 1 << from;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank != 0 || seen == (1 << size) - 1);
}

static unsigned char *map(void *at, size_t bytes) {
    void *made = mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    if (made == MAP_FAILED) perror("mmap"), exit(2);
    return made;
}

static void remap(int send_side) {
    enum { BYTES = 4 * MIB };
    unsigned char *out = map(NULL, BYTES), *in = map(NULL, BYTES), *renewed = send_side ? out : in;
    for (int round = 0; round < 3; round++) {
        if (round) munmap(renewed, BYTES), map(renewed, BYTES);
        fill(out, BYTES, round * MAX_RANKS + rank);
        ring(out, BYTES, MPI_BYTE, in, BYTES, MPI_BYTE);
        CHECK(is_filled(in, BYTES, round * MAX_RANKS + previous));
    }
    munmap(out, BYTES), munmap(in, BYTES);
}

/* After a receive buffer is unmapped and mapped again at its address, data lands in the new pages. */
CASE(remapped_receive, "p2p/remapped-receive", 1) { remap(0); }

/* After a send buffer is unmapped and mapped again at its address, data comes from the new pages. */
CASE(remapped_send, "p2p/remapped-send", 1) { remap(1); }

/* A million blocking sends to a sleeping receiver may have to wait, but all arrive, in order,
 * and no rank grows to 100 MiB. */
CASE(unexpected_flood, "heavy/unexpected-flood", 2) {
    if (rank == 1) sleep(2);
    for (int64_t i = 0; i < 1000000; i++) {
        int64_t got = -1;
        if (rank == 0) MPI_Send(&i, 1, MPI_INT64_T, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(&got, 1, MPI_INT64_T, 0, 0, WORLD, MPI_STATUS_IGNORE), CHECK(got == i);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 100 * 1024);
}
