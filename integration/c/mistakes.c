/* Programs that make a mistake, or have a habit that the standard forbids. Usage: mistakes NAME.
 * Status 0 says that the rank saw what it should; the test also reads what the library says. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, size;

/* After this many calls, collectives on one machine use shared memory. */
static void warm_up(void) {
    for (int call = 0; call < 12; call++) MPI_Barrier(WORLD);
}

static int operations(void) {
    int own = rank, result;
    return MPI_Allreduce(&own, &result, 1, MPI_INT, rank == 1 ? MPI_MAX : MPI_SUM, WORLD) == MPI_SUCCESS;
}

static int elements(void) {
    int own = 0, result;
    return MPI_Reduce(&own, &result, 1, rank == 1 ? MPI_FLOAT : MPI_INT, MPI_SUM, 0, WORLD) == MPI_SUCCESS;
}

/* Nobody receives anything, so only finalisation can tell. */
static int all_are_roots(void) {
    int value = rank;
    return MPI_Bcast(&value, 1, MPI_INT, rank, WORLD) == MPI_SUCCESS;
}

/* Nobody sends anything. */
static int none_is_root(void) {
    int value = rank;
    return MPI_Bcast(&value, 1, MPI_INT, (rank + 1) % size, WORLD) == MPI_SUCCESS;
}

static int none_is_root_of_a_started_call(void) {
    int value = rank;
    MPI_Request request;
    MPI_Ibcast(&value, 1, MPI_INT, (rank + 1) % size, WORLD, &request);
    return MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

static int roots_on_a_freed_communicator(void) {
    int value = rank;
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    for (int call = 0; call < 12; call++) MPI_Barrier(copy);
    MPI_Bcast(&value, 1, MPI_INT, rank, copy);
    MPI_Comm_free(&copy);
    return MPI_Barrier(WORLD) == MPI_SUCCESS;
}

/* So many calls follow that no rank remembers the one that differed. */
static int roots_long_ago(void) {
    all_are_roots();
    for (int call = 0; call < 100; call++) {
        MPI_Request request;
        MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return 1;
}

static int roots_after_a_refusal_on_all(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Bcast(&rank, -1, MPI_INT, 0, WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    return all_are_roots();
}

static int dup_against_split(void) {
    MPI_Comm made;
    return (rank ? MPI_Comm_dup(WORLD, &made) : MPI_Comm_split(WORLD, 0, 0, &made)) == MPI_SUCCESS;
}

/* The tag is the program's here, and must not be taken for the number of a call. */
static int late_in_a_group(void) {
    MPI_Group all;
    MPI_Comm made;
    MPI_Comm_group(WORLD, &all);
    if (rank == 1) usleep(1200000);
    return MPI_Comm_create_group(WORLD, all, 0, &made) == MPI_SUCCESS;
}

static int one_call_more(void) {
    int value = 0;
    MPI_Barrier(WORLD);
    return rank > 0 || MPI_Bcast(&value, 1, MPI_INT, 0, WORLD) == MPI_SUCCESS;
}

/* The root is refused by the C layer, and its next call looks just like the one that it missed. */
static int after_a_refusal(void) {
    int stale = 500, one = 1, sum = size;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int refused = MPI_Reduce(&stale, &sum, rank == 0 ? -1 : 1, MPI_INT, MPI_SUM, 0, WORLD);
    int next = MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
    return rank > 0 || (refused != MPI_SUCCESS && (next != MPI_SUCCESS || sum == size));
}

/* Types that differ in name, or in everything but length where only bytes move. */
static int legal_differences(void) {
    long long own = 1, sum;
    double values[2] = {rank + 1, 2};
    MPI_Allreduce(&own, &sum, 1, rank % 2 ? MPI_INT64_T : MPI_LONG_LONG, MPI_SUM, WORLD);
    MPI_Bcast(values, rank % 2 ? 16 : 2, rank % 2 ? MPI_PACKED : MPI_DOUBLE, 0, WORLD);
    if (rank == 1) usleep(800000);
    MPI_Bcast(values, rank % 2 ? 4 : 2, rank % 2 ? MPI_INT : MPI_DOUBLE, 1, WORLD);
    return sum == size && values[0] == 1;
}

static int message_in_a_freed_communicator(void) {
    int stale = 1, fresh = 2, got = fresh;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 0) MPI_Send(&stale, 1, MPI_INT, 1, 0, comm);
    MPI_Barrier(WORLD);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 0) MPI_Send(&fresh, 1, MPI_INT, 1, 0, comm);
    if (rank == 1) MPI_Recv(&got, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    return got == fresh;
}

/* The failed receive shows that rank 1 has finalised. */
static int sends_to_a_finalised_rank(void) {
    int stop = 1, right = 1;
    if (rank > 0) return 1;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    right &= MPI_Recv(&stop, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    for (int round = 0; round < 3; round++) right &= MPI_Send(&stop, 1, MPI_INT, 1, 0, WORLD) == MPI_SUCCESS;
    return right && MPI_Ssend(&stop, 1, MPI_INT, 1, 0, WORLD) != MPI_SUCCESS;
}

static void barrier(int polls) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int done = !polls; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The test sets a bound that these pass. */
static int flood(int receiver, int polls) {
    enum { MESSAGES = 5000 };
    int right = 1, got;
    for (int i = 0; rank == 0 && i < MESSAGES; i++) MPI_Send(&i, 1, MPI_INT, receiver, 0, WORLD);
    barrier(polls);
    for (int i = 0; rank == receiver && i < MESSAGES; i++) {
        MPI_Recv(&got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        right &= got == i;
    }
    return right;
}

static int sends_before_a_barrier(void) { return flood(1, 0); }
static int sends_before_polling(void) { return flood(1, 1); }
static int sends_to_self(void) { return flood(0, 0); }

/* The synchronous send tells rank 0 that rank 1 is over its bound. Rank 0 is away while that bound is
 * raised, so its last send still takes rank 1 to be over it. */
static int sends_after_the_raise(void) {
    enum { MESSAGES = 100 };
    static int values[MESSAGES];
    MPI_Request sends[MESSAGES];
    int right = 1, got = MESSAGES;
    if (rank == 0) {
        for (int i = 0; i < MESSAGES; i++) {
            values[i] = i;
            MPI_Isend(&values[i], 1, MPI_INT, 1, 0, WORLD, &sends[i]);
        }
        MPI_Ssend(&got, 1, MPI_INT, 1, 1, WORLD);
        usleep(1000000);
        MPI_Send(&got, 1, MPI_INT, 1, 0, WORLD);
        MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    } else {
        MPI_Recv(&got, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
    }
    barrier(1);
    for (int i = 0; rank == 1 && i <= MESSAGES; i++) {
        MPI_Recv(&got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        right &= got == i;
    }
    return right;
}

/* Root may reach any process, so the ranks first become another user, and dumpable again. */
static int undumpable(void) {
    enum { COUNT = 1100000 }; /* Long enough for the kernel to copy it. */
    static int values[COUNT];
    if (getuid() == 0 && (setuid(65534) || prctl(PR_SET_DUMPABLE, 1))) return 0;
    warm_up();
    for (int round = 0; round < 3; round++) {
        if (round == 1 && rank == 1 && prctl(PR_SET_DUMPABLE, 0)) return 0;
        for (int i = 0; i < COUNT; i++) values[i] = i + rank;
        MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_MAX, WORLD);
        for (int i = 0; i < COUNT; i++)
            if (values[i] != i + size - 1) return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
    static const struct {
        const char *name;
        int (*holds)(void);
    } cases[] = {
        CASE(operations), CASE(elements), CASE(all_are_roots), CASE(none_is_root),
        CASE(none_is_root_of_a_started_call), CASE(roots_on_a_freed_communicator), CASE(one_call_more),
        CASE(roots_long_ago), CASE(roots_after_a_refusal_on_all), CASE(dup_against_split),
        CASE(late_in_a_group), CASE(sends_before_polling), CASE(sends_after_the_raise),
        CASE(after_a_refusal), CASE(legal_differences), CASE(message_in_a_freed_communicator),
        CASE(sends_to_a_finalised_rank), CASE(sends_before_a_barrier), CASE(sends_to_self), CASE(undumpable),
    };
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name)) continue;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(WORLD, &rank);
        MPI_Comm_size(WORLD, &size);
        if (argc > 2 && !strcmp(argv[2], "warm")) warm_up();
        int holds = cases[i].holds();
        MPI_Finalize();
        return holds ? 0 : 99;
    }
    fputs("no case has that name\n", stderr);
    return 98;
}
