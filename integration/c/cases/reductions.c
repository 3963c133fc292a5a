/* Collectives that combine data, each in its blocking, non-blocking and persistent form. */
#include "cases.h"

#include <complex.h>

enum { N = 3 * MAX_RANKS };

static int in[N], got[N];

/* Element i of rank r is (i + 1) * (r + 1). Gives what to send. */
static const void *contribute(int in_place) {
    for (int i = 0; i < N; i++) in[i] = (i + 1) * (rank + 1), got[i] = in_place ? in[i] : -1;
    return in_place ? MPI_IN_PLACE : in;
}

/* Checks for `count` sums over the first `ranks` ranks, starting with that of element `first`. */
static void check_sums(int first, int count, int ranks) {
    for (int i = 0; i < count; i++) CHECK(got[i] == (first + i + 1) * ranks * (ranks + 1) / 2);
}

CASE(reductions, "coll/reductions", 1) {
    IN_EVERY_FORM for (int in_place = 0; in_place < 2; in_place++) {
        int root = size / 2, here = rank == root;
        COLLECTIVE(MPI_Reduce, MPI_Ireduce, contribute(in_place && here), here ? got : NULL, N, MPI_INT, MPI_SUM, root, WORLD);
        check_sums(0, here ? N : 0, size);
        COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, contribute(in_place), got, N, MPI_INT, MPI_SUM, WORLD);
        check_sums(0, N, size);
        COLLECTIVE(MPI_Scan, MPI_Iscan, contribute(in_place), got, N, MPI_INT, MPI_SUM, WORLD);
        check_sums(0, N, rank + 1);
        COLLECTIVE(MPI_Exscan, MPI_Iexscan, contribute(in_place), got, N, MPI_INT, MPI_SUM, WORLD);
        check_sums(0, rank ? N : 0, rank);
    }
}

CASE(reduce_scatter, "coll/reduce-scatter", 1) {
    int counts[MAX_RANKS], first = 0;
    for (int r = 0; r < size; r++) counts[r] = (r + 2) % 4, first += r < rank ? counts[r] : 0;
    IN_EVERY_FORM for (int in_place = 0; in_place < 2; in_place++) {
        COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, contribute(in_place), got, 2, MPI_INT, MPI_SUM, WORLD);
        check_sums(2 * rank, 2, size);
        CHECK(in_place || got[2] == -1);
        COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, contribute(in_place), got, counts, MPI_INT, MPI_SUM, WORLD);
        check_sums(first, counts[rank], size);
        CHECK(in_place || got[counts[rank]] == -1);
    }
}

#define CHECK_OP(T, type, op, VALUE, COMBINED)         \
    {                                                  \
        T want = 0, own = 0, result = 0;               \
        for (int r = 0; r < size; r++) {               \
            T a = want, b = VALUE;                     \
            want = r ? COMBINED : b;                   \
            if (r == rank) own = b;                    \
        }                                              \
        MPI_Allreduce(&own, &result, 1, type, op, WORLD); \
        CHECK(result == want);                         \
    }

/* Each named operation is the one of its name, and wide and complex numbers compute as in C. */
CASE(operations, "coll/operations", 1) {
    int pair[2] = {rank % 2, 10 - rank}, least[2];
    CHECK_OP(long, MPI_LONG, MPI_PROD, -r - 2, a * b)
    CHECK_OP(float, MPI_FLOAT, MPI_MAX, 2.5f - r % 3, a > b ? a : b)
    CHECK_OP(signed char, MPI_SIGNED_CHAR, MPI_MIN, 1 - r, a < b ? a : b)
    CHECK_OP(unsigned, MPI_UNSIGNED, MPI_BAND, noise(r, 0) | noise(r, 1), a & b)
    CHECK_OP(unsigned char, MPI_BYTE, MPI_BOR, 3 << r % 5, a | b)
    CHECK_OP(uint64_t, MPI_UINT64_T, MPI_BXOR, noise(r, 0), a ^ b)
    CHECK_OP(int, MPI_INT, MPI_LAND, 1 << r, a && b)
    CHECK_OP(_Bool, MPI_C_BOOL, MPI_LOR, r == 1, a || b)
    CHECK_OP(short, MPI_SHORT, MPI_LXOR, r + 1, !a != !b)
    CHECK_OP(long double, MPI_LONG_DOUBLE, MPI_SUM, 1 + 0x1p-58L * r, a + b)
    CHECK_OP(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, r + I, a * b)
    MPI_Allreduce(pair, least, 1, MPI_2INT, MPI_MINLOC, WORLD);
    CHECK(least[0] == 0 && least[1] == 10 - (size - 1) / 2 * 2);
}

static MPI_Datatype spaced;

/* Adds ints that lie two apart. */
static void add_spaced(void *left, void *inout, MPI_Count *n, MPI_Datatype *type) {
    int bytes = 0;
    MPI_Type_size(*type, &bytes);
    CHECK(*type == spaced && bytes == sizeof(int));
    for (MPI_Count i = 0; i < *n; i++) ((int *)inout)[2 * i] += ((int *)left)[2 * i];
}

/* A user function gets its data laid out as its type, and both may be freed while in use. */
CASE(user_function, "coll/user-function", 1) {
    int commutes = 0;
    MPI_Request request;
    MPI_Op op;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Op_create_c(add_spaced, 1, &op);
    MPI_Op_commutative(op, &commutes);
    MPI_Iallreduce(contribute(0), got, N / 2, committed(spaced), op, WORLD, &request);
    MPI_Op_free(&op);
    MPI_Type_free((MPI_Datatype[]){spaced});
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(commutes && op == MPI_OP_NULL);
    for (int i = 0; i < N; i++) CHECK(got[i] == (i % 2 ? -1 : (i + 1) * size * (size + 1) / 2));
}

/* Collectives overlap with one another and with messages; a persistent one reads new data at each start. */
CASE(overlap, "coll/overlap", 1) {
    int value = 0, total, shared, passed;
    MPI_Request requests[3];
    MPI_Allreduce_init(&value, &total, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests + 2);
    for (int round = 0; round < 5; round++) {
        value = round + rank, shared = rank ? -1 : round;
        MPI_Start(requests + 2);
        MPI_Ibcast(&shared, 1, MPI_INT, 0, WORLD, requests + 1);
        MPI_Irecv(&passed, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
        MPI_Barrier(WORLD);
        MPI_Send(&round, 1, MPI_INT, next, 0, WORLD);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        CHECK(total == round * size + size * (size - 1) / 2 && shared == round && passed == round);
    }
    MPI_Request_free(requests + 2);
}

static void subtract(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count && *type == MPI_INT; i++) ((int *)inout)[i] = ((int *)in)[i] - ((int *)inout)[i];
}

/* The first buffer is the left operand, and pairs have padding. */
CASE(local, "coll/reduce-local", 1) {
    int left[2] = {10, 20}, right[2] = {1, 2};
    double_int offers[2] = {{1, 7}, {5, 8}}, best[2] = {{2, 0}, {3, 1}};
    MPI_Op op;
    MPI_Op_create(subtract, 0, &op);
    MPI_Reduce_local(left, right, 2, MPI_INT, op);
    MPI_Reduce_local_c(left, right, 1, MPI_INT, MPI_SUM);
    MPI_Reduce_local(offers, best, 2, MPI_DOUBLE_INT, MPI_MAXLOC);
    CHECK(right[0] == 19 && right[1] == 18 && best[0].index == 0 && best[1].value == 5 && best[1].index == 8);
    MPI_Op_commutative(MPI_REPLACE, left);
    CHECK(left[0] == 0);
    MPI_Op_free(&op);
}
