/* Large-count constructors, distributed arrays, Fortran's kinds and external32. */
#include "cases.h"

/* A type from a _c function keeps its numbers as large counts. */
CASE(large_contents, "type/large-contents", 1) {
    const MPI_Count blocks = (MPI_Count)1 << 33;
    MPI_Count lengths[4], counts[6], bytes, lower;
    int combiner, integers[2];
    MPI_Datatype type, inner;
    MPI_Type_create_hvector_c(blocks, 2, 24, MPI_INT, &type);
    MPI_Type_get_envelope_c(type, lengths, lengths + 1, lengths + 2, lengths + 3, &combiner);
    CHECK(combiner == MPI_COMBINER_HVECTOR && !lengths[0] && !lengths[1] && lengths[2] == 3 && lengths[3] == 1);
    MPI_Type_get_contents_c(type, 0, 0, 3, 1, NULL, NULL, counts, &inner);
    CHECK(counts[0] == blocks && counts[1] == 2 && counts[2] == 24 && inner == MPI_INT);
    MPI_Type_size_x(type, &bytes);
    CHECK(bytes == 8 * blocks);
    MPI_Type_get_extent_c(type, &lower, &bytes);
    CHECK(lower == 0 && bytes == 24 * blocks - 16);
    MPI_Type_free(&type);
    MPI_Type_create_subarray_c(2, (MPI_Count[]){9, 8}, (MPI_Count[]){4, 3}, (MPI_Count[]){2, 1}, MPI_ORDER_C, MPI_INT, &type);
    MPI_Type_get_contents_c(type, 2, 0, 6, 1, integers, NULL, counts, &inner);
    CHECK(integers[0] == 2 && integers[1] == MPI_ORDER_C && !memcmp(counts, (MPI_Count[]){9, 8, 4, 3, 2, 1}, sizeof counts));
    MPI_Type_free(&type);
}

/* Of 5 by 7 items, rows go in blocks to 2 ranks, and pairs of columns in turn to 3. */
CASE(distributed, "type/darray", 1) {
    int whole[35], own[35], integers[12];
    for (int i = 0; i < 35; i++) whole[i] = i;
    for (int place = 0; place < 6; place++) {
        int bytes = 0, next_own = 0;
        MPI_Aint lower, extent;
        MPI_Datatype type, inner;
        MPI_Type_create_darray(6, place, 2, (int[]){5, 7}, (int[]){MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC},
                               (int[]){MPI_DISTRIBUTE_DFLT_DARG, 2}, (int[]){2, 3}, MPI_ORDER_C, MPI_INT, &type);
        MPI_Pack(whole, 1, committed(type), own, sizeof own, &bytes, WORLD);
        for (int i = 0; i < 35; i++)
            if (i / 7 / 3 == place / 3 && i % 7 / 2 % 3 == place % 3) CHECK(own[next_own++] == i);
        MPI_Type_get_extent(type, &lower, &extent);
        CHECK(bytes == 4 * next_own && lower == 0 && extent == sizeof whole);
        MPI_Type_get_contents(type, 12, 0, 1, integers, NULL, &inner);
        CHECK(integers[1] == place && integers[4] == 7 && integers[8] == 2 && integers[11] == MPI_ORDER_C);
        MPI_Type_free(&type);
    }
}

CASE(kinds, "guard/fortran-kinds", 1) {
    double one = 1, sum;
    int integers[2];
    MPI_Datatype kind, again;
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &kind), MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Allreduce(&one, &sum, 1, kind, MPI_SUM, WORLD);
    MPI_Type_get_contents(kind, 2, 0, 0, integers, NULL, NULL);
    CHECK(kind == again && sum == size && integers[0] == 10 && integers[1] == MPI_UNDEFINED);
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&kind));
    FAILS(MPI_ERR_ARG, MPI_Type_create_f90_integer(39, &kind));
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &kind), MPI_Type_get_value_index(MPI_LONG, MPI_INT, &again);
    CHECK(kind == MPI_COMPLEX16 && again == MPI_LONG_INT);
}

/* Numbers are big-endian, a long has four bytes, and a long double is IEEE's binary128. */
CASE(external, "type/external32", 1) {
    typedef struct { short small[2]; long wide; float _Complex point; long double precise; } item;
    static const unsigned char expected[32] = {1, 2, 0xFF, 0xFE, 0xFF, 0xFF, 0xFF, 0xFD, 0x3F, 0x80, 0, 0, 0, 0, 0, 0, 0xC0, 0, 0x80};
    item out[2] = {{{0x102, -2}, -3, 1, -3}, {{5, 6}, 7, 8, 1 / 3.0L}}, in[2] = {0};
    unsigned char packed[64];
    MPI_Aint bytes, written = 0, read = 0;
    MPI_Datatype type;
    MPI_Type_create_struct(4, (int[]){2, 1, 1, 1}, (MPI_Aint[]){0, offsetof(item, wide), offsetof(item, point), offsetof(item, precise)},
                           (MPI_Datatype[]){MPI_SHORT, MPI_LONG, MPI_C_FLOAT_COMPLEX, MPI_LONG_DOUBLE}, &type);
    MPI_Pack_external_size("external32", 2, committed(type), &bytes);
    MPI_Pack_external("external32", out, 2, type, packed, sizeof packed, &written);
    CHECK(bytes == 64 && written == 64 && !memcmp(packed, expected, sizeof expected));
    MPI_Unpack_external("external32", packed, sizeof packed, &read, in, 2, type);
    for (int i = 0; i < 2; i++)
        CHECK(in[i].small[1] == out[i].small[1] && in[i].wide == out[i].wide && in[i].point == out[i].point && in[i].precise == out[i].precise);
    MPI_Type_free(&type);
}
