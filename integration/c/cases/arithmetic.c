/* What reductions compute. */
#include "cases.h"

/* Sums of T at every count to 130, against a plain loop; VALUE is element i of rank r. */
#define CHECK_SUMS(T, type, VALUE)                                                     \
    for (int n = 1; n <= 130; n++) {                                                   \
        T in[131], got[131], want[131];                                                \
        for (int i = 0; i <= n; i++) in[i] = 1, got[i] = 99, want[i] = i < n ? 0 : 99; \
        for (int r = 0; r < size; r++)                                                 \
            for (int i = 0; i < n; i++) {                                              \
                T value = VALUE;                                                       \
                want[i] += value;                                                      \
                if (r == rank) in[i] = value;                                          \
            }                                                                          \
        MPI_Allreduce(in, got, n, type, MPI_SUM, WORLD);                               \
        CHECK(!memcmp(got, want, (n + 1) * sizeof(T)));                                \
    }

/* int8 and int16 sums that do not overflow are exact at every count from 1 to 130. */
CASE(narrow_sums, "coll/narrow-sums", 1) {
    CHECK_SUMS(int8_t, MPI_INT8_T, (int)(noise(r, n * 256 + i) % 31) - 15)
    CHECK_SUMS(int16_t, MPI_INT16_T, (int)(noise(r, n * 256 + i) % 8001) - 4000)
}

/* uint8 and uint16 sums wrap as they do in C; they do not saturate. */
CASE(wrapping_sums, "coll/wrapping-sums", 2) {
    CHECK_SUMS(uint8_t, MPI_UINT8_T, noise(r, n * 256 + i) | 0x80)
    CHECK_SUMS(uint16_t, MPI_UINT16_T, noise(r, n * 256 + i) | 0x8000)
}

/* Neighbouring ranks differ in the top bit of every element. */
#define CHECK_EXTREMES(T, type)                                                                                  \
    {                                                                                                            \
        T in[67], low[67] = {0}, high[67] = {0}, want_low[67], want_high[67], top = (T)1 << (8 * sizeof(T) - 1); \
        for (int r = 0; r < size; r++)                                                                           \
            for (int i = 0; i < 67; i++) {                                                                       \
                T value = (r + i) % 2 ? noise(r, i) | top : noise(r, i) % top;                                   \
                if (r == 0 || value < want_low[i]) want_low[i] = value;                                          \
                if (r == 0 || value > want_high[i]) want_high[i] = value;                                        \
                if (r == rank) in[i] = value;                                                                    \
            }                                                                                                    \
        MPI_Allreduce(in, low, 67, type, MPI_MIN, WORLD);                                                        \
        MPI_Allreduce(in, high, 67, type, MPI_MAX, WORLD);                                                       \
        CHECK(!memcmp(low, want_low, sizeof low));                                                               \
        CHECK(!memcmp(high, want_high, sizeof high));                                                            \
    }

/* MIN and MAX of an unsigned type take a value with the top bit set as large, not as negative. */
CASE(unsigned_extremes, "coll/unsigned-extremes", 2) {
    CHECK_EXTREMES(uint8_t, MPI_UINT8_T)
    CHECK_EXTREMES(uint16_t, MPI_UINT16_T)
    CHECK_EXTREMES(uint32_t, MPI_UINT32_T)
    CHECK_EXTREMES(uint64_t, MPI_UINT64_T)
    CHECK_EXTREMES(unsigned char, MPI_UNSIGNED_CHAR)
    CHECK_EXTREMES(unsigned short, MPI_UNSIGNED_SHORT)
    CHECK_EXTREMES(unsigned, MPI_UNSIGNED)
    CHECK_EXTREMES(unsigned long, MPI_UNSIGNED_LONG)
    CHECK_EXTREMES(unsigned long long, MPI_UNSIGNED_LONG_LONG)
}

/* Among equal maxima MAXLOC gives the lowest index, which need not come from the lowest rank. */
CASE(maxloc_ties, "coll/maxloc-ties", 2) {
    enum { N = 64 };
    double_int in[N], got[N] = {{0, 0}}, want[N];
    for (int r = 0; r < size; r++)
        for (int i = 0; i < N; i++) {
            double_int p = {i < N / 2 ? 2.5 : 1.5 + noise(r, i) % 2, 10 + (5 * r + i) % MAX_RANKS};
            if (r == 0 || p.value > want[i].value || (p.value == want[i].value && p.index < want[i].index)) want[i] = p;
            if (r == rank) in[i] = p;
        }
    MPI_Allreduce(in, got, N, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    for (int i = 0; i < N; i++) CHECK(got[i].value == want[i].value && got[i].index == want[i].index);
}

typedef struct { unsigned a, b, c, d; } matrix;

static matrix times(matrix x, matrix y) {
    return (matrix){x.a * y.a + x.b * y.c, x.a * y.b + x.b * y.d, x.c * y.a + x.d * y.c, x.c * y.b + x.d * y.d};
}

static matrix matrix_of(int r, int i) { return (matrix){r + 2, i + 1, 3 * r + i, r * r + 1}; }

static void multiply(void *in, void *inout, int *n, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *n; i++) ((matrix *)inout)[i] = times(((matrix *)in)[i], ((matrix *)inout)[i]);
}

/* Checks for the product over the first `ranks` ranks, then wipes it. */
static void check_products(matrix *got, int n, int ranks) {
    for (int i = 0; i < n; i++) {
        matrix want = matrix_of(0, i);
        for (int r = 1; r < ranks; r++) want = times(want, matrix_of(r, i));
        CHECK(!memcmp(got + i, &want, sizeof want));
    }
    memset(got, BLANK, n * sizeof *got);
}

/* A non-commutative op is applied in rank order by reduce at every root, by allreduce and by scan. */
CASE(non_commutative, "coll/non-commutative", 1) {
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_contiguous(4, MPI_UNSIGNED, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(multiply, 0, &op);
    for (int n = 1; n < 30000; n *= 29) {
        matrix *in = blank(n * sizeof *in), *got = blank(n * sizeof *got);
        for (int i = 0; i < n; i++) in[i] = matrix_of(rank, i);
        for (int root = 0; root < size; root++) {
            MPI_Reduce(in, got, n, type, op, root, WORLD);
            if (rank == root) check_products(got, n, size);
        }
        MPI_Allreduce(in, got, n, type, op, WORLD);
        check_products(got, n, size);
        MPI_Scan(in, got, n, type, op, WORLD);
        check_products(got, n, rank + 1);
        free(in), free(got);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

/* With MPI_IN_PLACE root 1 takes its share from the receive buffer; the others' data stays as it is. */
CASE(reduce_in_place, "coll/reduce-in-place", 2) {
    for (int n = 1; n < 200000; n *= 47) {
        int *data = blank((n + 1) * sizeof(int));
        for (int i = 0; i < n; i++) data[i] = (i + 1) * (rank + 1);
        MPI_Reduce(rank == 1 ? MPI_IN_PLACE : data, rank == 1 ? data : NULL, n, MPI_INT, MPI_SUM, 1, WORLD);
        for (int i = 0; i < n; i++) CHECK(data[i] == (i + 1) * (rank == 1 ? size * (size + 1) / 2 : rank + 1));
        CHECK(is_blank(data + n, sizeof(int)));
        free(data);
    }
}

/* Between -1 and 1, of mixed magnitude, so that the order of addition shows in the last bits. */
static double rough(int r, int i) { return ((double)noise(r, i) / 0x1p63 - 1) / (1 + noise(r + 8, i) % 9); }

/* However allreduce rounds a sum of doubles, every rank gets the same bits. */
CASE(identical_bits, "coll/identical-bits", 1) {
    for (int n = 1; n < 200000; n *= 19) {
        double *in = blank(n * sizeof *in), *got = blank(n * sizeof *got), *theirs = blank(n * sizeof *theirs);
        for (int i = 0; i < n; i++) in[i] = rough(rank, i);
        MPI_Allreduce(in, got, n, MPI_DOUBLE, MPI_SUM, WORLD);
        for (int i = 0; i < n; i++) {
            double error = got[i];
            for (int r = 0; r < size; r++) error -= rough(r, i);
            CHECK(error > -1e-13 && error < 1e-13);
        }
        ring(got, n, MPI_DOUBLE, theirs, n, MPI_DOUBLE);
        CHECK(!memcmp(got, theirs, n * sizeof *got));
        free(in), free(got), free(theirs);
    }
}
