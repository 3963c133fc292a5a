/* The floats that Rust lacks, against the C compiler's own arithmetic. */
#include "cases.h"

#include <complex.h>

enum { N = 500 };

/* Of either sign and mixed magnitude, with every digit in use. */
#define ROUGH(T, seed, i) (((T)noise(seed, i) - 0x1p63) / (T)(1 + (noise(seed + 9, i) >> i % 64)))

/* A scan gives rank 1 the result of one operation, whatever the number of ranks. */
#define CHECK_OPERATION(T, type, op, WANT)                                \
    {                                                                     \
        T got[N];                                                         \
        MPI_Scan(rank ? b : a, got, N, type, op, WORLD);                  \
        for (int i = 0; rank == 1 && i < N; i++) CHECK(got[i] == (WANT)); \
    }

#define CHECK_REAL(T, type)                                                       \
    {                                                                             \
        T a[N], b[N];                                                             \
        for (int i = 0; i < N; i++) a[i] = ROUGH(T, 1, i), b[i] = ROUGH(T, 2, i); \
        CHECK_OPERATION(T, type, MPI_SUM, a[i] + b[i])                            \
        CHECK_OPERATION(T, type, MPI_PROD, a[i] * b[i])                           \
        CHECK_OPERATION(T, type, MPI_MAX, a[i] > b[i] ? a[i] : b[i])              \
        CHECK_OPERATION(T, type, MPI_MIN, a[i] < b[i] ? a[i] : b[i])              \
    }

CASE(long_double, "coll/long-double", 2) {
    CHECK_REAL(long double, MPI_LONG_DOUBLE)
    long double complex a[N], b[N];
    for (int i = 0; i < N; i++) {
        a[i] = CMPLXL(ROUGH(long double, 1, i), ROUGH(long double, 2, i));
        b[i] = CMPLXL(ROUGH(long double, 3, i), ROUGH(long double, 4, i));
    }
    CHECK_OPERATION(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, a[i] + b[i])
    CHECK_OPERATION(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, a[i] * b[i])
}

#ifdef __x86_64__
typedef __float128 binary128;
#else
typedef long double binary128;
#endif

CASE(quadruple, "guard/binary128", 2) { CHECK_REAL(binary128, MPI_REAL16) }
