/* Making datatypes, asking about them, and packing by hand. */
#include "cases.h"

#include <complex.h>
#include <stdbool.h>
#include <wchar.h>

#define LIST(type, ...) (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), (type[]){__VA_ARGS__}
#define NONE 0, NULL

/* Checks which of the ints 0, 1, 2 ... a type packs, and what it says of its making. Frees it. */
static void check_made(MPI_Datatype type, int npicks, const int *picks, int combiner, int nints, const int *ints,
                       int naddresses, const MPI_Aint *addresses) {
    int data[32], packed[32], position = 0, envelope[4], got_ints[16];
    MPI_Aint got_addresses[4];
    MPI_Datatype parts[2];
    for (int i = 0; i < LENGTH(data); i++) data[i] = i;
    MPI_Pack(data, 1, committed(type), packed, sizeof packed, &position, WORLD);
    CHECK(position == npicks * (int)sizeof(int) && !memcmp(packed, picks, position));
    MPI_Type_get_envelope(type, envelope, envelope + 1, envelope + 2, envelope + 3);
    CHECK(envelope[0] == nints && envelope[1] == naddresses && envelope[3] == combiner);
    CHECK(envelope[2] == (combiner == MPI_COMBINER_STRUCT ? 2 : 1));
    MPI_Type_get_contents(type, envelope[0], envelope[1], envelope[2], got_ints, got_addresses, parts);
    for (int i = 0; i < nints; i++) CHECK(got_ints[i] == ints[i]);
    for (int i = 0; i < naddresses; i++) CHECK(got_addresses[i] == addresses[i]);
    for (int i = 0; i < envelope[2]; i++) CHECK(parts[i] == (i ? MPI_INT32_T : MPI_INT));
    MPI_Type_free(&type);
}

/* Each constructor picks the right elements, and gives its arguments back. */
CASE(constructors, "type/constructors", 1) {
    int lengths[2] = {2, 1}, places[2] = {5, 1};
    MPI_Aint bytes[2] = {20, 4};
    MPI_Datatype t;
    MPI_Type_dup(MPI_INT, &t);
    check_made(t, LIST(int, 0), MPI_COMBINER_DUP, NONE, NONE);
    MPI_Type_contiguous(3, MPI_INT, &t);
    check_made(t, LIST(int, 0, 1, 2), MPI_COMBINER_CONTIGUOUS, LIST(int, 3), NONE);
    MPI_Type_vector(3, 2, 4, MPI_INT, &t);
    check_made(t, LIST(int, 0, 1, 4, 5, 8, 9), MPI_COMBINER_VECTOR, LIST(int, 3, 2, 4), NONE);
    MPI_Type_create_hvector(2, 1, 12, MPI_INT, &t);
    check_made(t, LIST(int, 0, 3), MPI_COMBINER_HVECTOR, LIST(int, 2, 1), LIST(MPI_Aint, 12));
    MPI_Type_indexed(2, lengths, places, MPI_INT, &t);
    check_made(t, LIST(int, 5, 6, 1), MPI_COMBINER_INDEXED, LIST(int, 2, 2, 1, 5, 1), NONE);
    MPI_Type_create_hindexed(2, lengths, bytes, MPI_INT, &t);
    check_made(t, LIST(int, 5, 6, 1), MPI_COMBINER_HINDEXED, LIST(int, 2, 2, 1), 2, bytes);
    MPI_Type_create_indexed_block(2, 3, places, MPI_INT, &t);
    check_made(t, LIST(int, 5, 6, 7, 1, 2, 3), MPI_COMBINER_INDEXED_BLOCK, LIST(int, 2, 3, 5, 1), NONE);
    MPI_Type_create_hindexed_block(2, 1, bytes, MPI_INT, &t);
    check_made(t, LIST(int, 5, 1), MPI_COMBINER_HINDEXED_BLOCK, LIST(int, 2, 1), 2, bytes);
    MPI_Type_create_struct(2, lengths, bytes, (MPI_Datatype[]){MPI_INT, MPI_INT32_T}, &t);
    check_made(t, LIST(int, 5, 6, 1), MPI_COMBINER_STRUCT, LIST(int, 2, 2, 1), 2, bytes);
    MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){1, 2}, (int[]){2, 3}, MPI_ORDER_FORTRAN, MPI_INT, &t);
    check_made(t, LIST(int, 14, 18), MPI_COMBINER_SUBARRAY, LIST(int, 2, 4, 5, 1, 2, 2, 3, MPI_ORDER_FORTRAN), NONE);
    MPI_Type_create_resized(MPI_INT, -4, 16, &t);
    check_made(t, LIST(int, 0), MPI_COMBINER_RESIZED, NONE, LIST(MPI_Aint, -4, 16));
}

/* A type keeps its parts after they are freed, and hands them out to be freed again. */
CASE(nested_contents, "type/nested-contents", 1) {
    int bytes = 0, ints[3];
    MPI_Aint bounds[2], lb, extent;
    MPI_Datatype inner = vector(2, 1, 3, MPI_INT), outer, parts[2];
    MPI_Type_create_resized(inner, -8, 100, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_true_extent(outer, &lb, &extent);
    CHECK(lb == 0 && extent == 16);
    for (int i = 0; i < 2; i++) MPI_Type_get_contents(outer, 0, 2, 1, ints, bounds, parts + i);
    MPI_Type_free(&outer), MPI_Type_free(parts);
    MPI_Type_size(parts[1], &bytes);
    MPI_Type_get_contents(parts[1], 3, 0, 1, ints, bounds, parts);
    CHECK(bytes == 8 && ints[2] == 3 && parts[0] == MPI_INT);
    MPI_Type_free(parts + 1);
}

#define PAIR(type) sizeof(type) + sizeof(int), sizeof(struct { type value; int index; })
#define PLAIN(type) sizeof(type), sizeof(type)

/* Named types have the size and extent of their C types. */
CASE(named, "type/named", 1) {
    const struct { MPI_Datatype type; int size, extent; } types[] = {
        {MPI_CHAR, PLAIN(char)}, {MPI_WCHAR, PLAIN(wchar_t)}, {MPI_C_BOOL, PLAIN(bool)}, {MPI_SHORT, PLAIN(short)},
        {MPI_INT, PLAIN(int)}, {MPI_LONG, PLAIN(long)}, {MPI_LONG_LONG, PLAIN(long long)}, {MPI_FLOAT, PLAIN(float)},
        {MPI_DOUBLE, PLAIN(double)}, {MPI_LONG_DOUBLE, PLAIN(long double)}, {MPI_AINT, PLAIN(MPI_Aint)},
        {MPI_COUNT, PLAIN(MPI_Count)}, {MPI_OFFSET, PLAIN(MPI_Offset)}, {MPI_C_COMPLEX, PLAIN(float complex)},
        {MPI_C_DOUBLE_COMPLEX, PLAIN(double complex)}, {MPI_C_LONG_DOUBLE_COMPLEX, PLAIN(long double complex)},
        {MPI_FLOAT_INT, PAIR(float)}, {MPI_DOUBLE_INT, PAIR(double)}, {MPI_LONG_INT, PAIR(long)}, {MPI_2INT, PAIR(int)},
        {MPI_SHORT_INT, PAIR(short)}, {MPI_LONG_DOUBLE_INT, PAIR(long double)}};
    for (int i = 0; i < LENGTH(types); i++) {
        int bytes = 0, none, combiner = 0;
        MPI_Aint lb = -1, extent = 0;
        MPI_Type_size(types[i].type, &bytes);
        MPI_Type_get_extent(types[i].type, &lb, &extent);
        MPI_Type_get_envelope(types[i].type, &none, &none, &none, &combiner);
        CHECK(bytes == types[i].size && lb == 0 && extent == types[i].extent && combiner == MPI_COMBINER_NAMED);
    }
}

/* A size past the range of an int is MPI_UNDEFINED there, and exact as an MPI_Count. */
CASE(huge, "type/huge", 1) {
    int bytes = 0;
    MPI_Count exact = 0;
    MPI_Datatype type = vector(1000000000, 1, 2, MPI_DOUBLE);
    MPI_Type_size(type, &bytes);
    MPI_Type_size_c(type, &exact);
    CHECK(bytes == MPI_UNDEFINED && exact == 8000000000);
    MPI_Type_free(&type);
}

/* A message that ends inside a copy of its type has no count, but has a number of elements. */
CASE(elements, "type/elements", 1) {
    int out[5] = {0}, in[12], elements = 0;
    MPI_Datatype type = vector(3, 1, 2, MPI_INT), empty = vector(0, 1, 1, MPI_INT);
    MPI_Status status;
    MPI_Sendrecv(out, 5, MPI_INT, next, 0, in, 2, type, previous, 0, WORLD, &status);
    MPI_Get_elements(&status, type, &elements);
    CHECK(count_of(&status, type) == MPI_UNDEFINED && elements == 5);
    MPI_Status_set_elements(&status, MPI_INT, 6);
    CHECK(count_of(&status, type) == 2 && status.MPI_SOURCE == previous);
    CHECK(count_of(&status, empty) == MPI_UNDEFINED);
    MPI_Status_set_elements(&status, MPI_INT, 0);
    CHECK(count_of(&status, empty) == 0);
    MPI_Type_free(&type), MPI_Type_free(&empty);
}

static MPI_Datatype addresses_of(int *number, double *fraction) {
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(number, addresses);
    MPI_Get_address(fraction, addresses + 1);
    CHECK(MPI_Aint_add(addresses[0], MPI_Aint_diff(addresses[1], addresses[0])) == (MPI_Aint)fraction);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
    return committed(type);
}

/* With MPI_BOTTOM a type names variables that lie far apart, in messages and in collectives. */
CASE(bottom, "type/bottom", 1) {
    static double fractions[2];
    int numbers[2] = {rank, -1};
    MPI_Datatype out = addresses_of(numbers, fractions), in = addresses_of(numbers + 1, fractions + 1);
    fractions[0] = rank + 0.5;
    ring(MPI_BOTTOM, 1, out, MPI_BOTTOM, 1, in);
    CHECK(numbers[1] == previous && fractions[1] == previous + 0.5);
    MPI_Bcast(MPI_BOTTOM, 1, out, size - 1, WORLD);
    CHECK(numbers[0] == size - 1 && fractions[0] == size - 0.5);
    MPI_Type_free(&out), MPI_Type_free(&in);
}

/* Several packs make one message, which unpacks in other layouts. */
CASE(packed, "type/packed", 1) {
    char out[256], in[256];
    int numbers[4] = {rank, -1, 7, -1}, got[2], end = 0, position = 0, room = 0;
    double fraction = 0.25;
    MPI_Datatype type = vector(2, 1, 2, MPI_INT);
    MPI_Pack(numbers, 1, type, out, sizeof out, &end, WORLD);
    MPI_Pack_size(1, type, WORLD, &room);
    CHECK(end > 0 && end <= room);
    MPI_Pack(&fraction, 1, MPI_DOUBLE, out, sizeof out, &end, WORLD);
    ring(out, end, MPI_PACKED, in, sizeof in, MPI_PACKED);
    fraction = 0;
    MPI_Unpack(in, end, &position, got, 2, MPI_INT, WORLD);
    MPI_Unpack(in, end, &position, &fraction, 1, MPI_DOUBLE, WORLD);
    CHECK(position == end && got[0] == previous && got[1] == 7 && fraction == 0.25);
    MPI_Type_free(&type);
}
