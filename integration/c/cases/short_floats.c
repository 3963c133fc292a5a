/* The 16-bit floats, by their bits, since not every compiler has the types. */
#include "cases.h"

#ifdef MPIX_BFLOAT16
/* A scan gives rank 1 the result of one operation, whatever the number of ranks. */
static uint16_t combined(MPI_Datatype type, MPI_Op op, uint16_t first, uint16_t second, uint16_t elsewhere) {
    uint16_t got;
    MPI_Scan(rank ? &second : &first, &got, 1, type, op, WORLD);
    return rank == 1 ? got : elsewhere;
}

CASE(short_floats, "guard/short-floats", 2) {
    /* 1.5 and -2, their sum, and their product. */
    const struct { MPI_Datatype type; uint16_t a, b, sum, product; } formats[] = {
        {MPIX_C_FLOAT16, 0x3E00, 0xC000, 0xB800, 0xC200},
        {MPIX_BFLOAT16, 0x3FC0, 0xC000, 0xBF00, 0xC040},
    };
    for (int i = 0; i < LENGTH(formats); i++) {
        const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
        uint16_t a = formats[i].a, b = formats[i].b, want[] = {formats[i].sum, formats[i].product, a, b};
        for (int op = 0; op < LENGTH(ops); op++) CHECK(combined(formats[i].type, ops[op], a, b, want[op]) == want[op]);
        FAILS(MPI_ERR_OP, MPI_Reduce_local(&a, &b, 1, formats[i].type, MPI_BAND));
    }
}
#endif
