/* Derived datatypes in messages. */
#include "cases.h"

static void check_bounds(MPI_Datatype type, int want_size, MPI_Aint want_lb, MPI_Aint want_extent) {
    int bytes = -1;
    MPI_Aint lb = -1, extent = -1;
    MPI_Type_size(type, &bytes);
    MPI_Type_get_extent(type, &lb, &extent);
    CHECK(bytes == want_size);
    CHECK(lb == want_lb);
    CHECK(extent == want_extent);
}

static void check_packs(const int *from, MPI_Datatype type, const int want[4]) {
    char packed[256] = {0};
    int end = 0, position = 0, got[4] = {-1, -1, -1, -1};
    MPI_Pack(from, 1, type, packed, sizeof packed, &end, WORLD);
    MPI_Unpack(packed, end, &position, got, 4, MPI_INT, WORLD);
    CHECK(position == end);
    CHECK(!memcmp(got, want, sizeof got));
}

/* A vector of 4 blocks with stride -1 walks backwards: it packs 3, 2, 1, 0. */
CASE(negative_stride, "type/negative-stride", 1) {
    int data[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    MPI_Datatype type = vector(4, 1, -1, MPI_INT);
    check_bounds(type, 16, -12, 16);
    check_packs(data + 3, type, (int[]){3, 2, 1, 0});
    MPI_Type_free(&type);
}

/* Empty blocks add nothing to a type, wherever they lie: size, lb and extent are 0. */
CASE(empty_blocks, "type/empty-blocks", 1) {
    MPI_Datatype type;
    MPI_Type_indexed(3, (int[]){0, 0, 0}, (int[]){5, -3, 9}, MPI_INT, &type);
    MPI_Type_commit(&type);
    check_bounds(type, 0, 0, 0);
    MPI_Type_free(&type);
}

/* A send with stride 0 repeats one element. */
CASE(zero_stride, "type/zero-stride", 1) {
    int out[5] = {100 + rank, 1, 2, 3, 4}, in[6] = {-1, -1, -1, -1, -1, -1};
    MPI_Datatype type = vector(5, 1, 0, MPI_INT);
    ring(out, 1, type, in, 6, MPI_INT);
    for (int i = 0; i < 6; i++) CHECK(in[i] == (i < 5 ? 100 + previous : -1));
    MPI_Type_free(&type);
}

/* struct {double, int} has size 12 and extent 16, so an array of them travels whole. */
CASE(struct_padding, "type/struct-padding", 1) {
    double_int out[3], in[3] = {{0, 0}};
    MPI_Aint offsets[2] = {offsetof(double_int, value), offsetof(double_int, index)};
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, offsets, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
    MPI_Type_commit(&type);
    check_bounds(type, 12, 0, 16);
    for (int i = 0; i < 3; i++) out[i] = (double_int){rank + i + 0.5, 10 * rank + i + 1};
    ring(out, 3, type, in, 3, type);
    for (int i = 0; i < 3; i++) CHECK(in[i].value == previous + i + 0.5 && in[i].index == 10 * previous + i + 1);
    MPI_Type_free(&type);
}

/* The 2x2 centre of a 4x4 array is 5, 6, 9, 10, and its extent is the whole array. */
CASE(subarray_centre, "type/subarray-centre", 1) {
    int data[16];
    MPI_Datatype type;
    for (int i = 0; i < 16; i++) data[i] = i;
    MPI_Type_create_subarray(2, (int[]){4, 4}, (int[]){2, 2}, (int[]){1, 1}, MPI_ORDER_C, MPI_INT, &type);
    MPI_Type_commit(&type);
    check_bounds(type, 16, 0, 64);
    check_packs(data, type, (int[]){5, 6, 9, 10});
    MPI_Type_free(&type);
}

static void relayout(int n) {
    int *out = blank(n / 3 * 5 * sizeof(int)), *in = blank(n / 7 * 9 * sizeof(int));
    MPI_Datatype threes = vector(n / 3, 3, 5, MPI_INT), sevens = vector(n / 7, 7, 9, MPI_INT);
    for (int i = 0; i < n; i++) out[i / 3 * 5 + i % 3] = i * MAX_RANKS + rank;
    ring(out, 1, threes, in, 1, sevens);
    for (int i = 0; i < n; i++) CHECK(in[i / 7 * 9 + i % 7] == i * MAX_RANKS + previous);
    for (int i = 0; i < n / 7; i++) CHECK(is_blank(in + 9 * i + 7, 2 * sizeof(int)));
    MPI_Type_free(&threes), MPI_Type_free(&sevens);
    free(out), free(in);
}

/* Only signatures must match: 42 ints sent in blocks of 3 arrive in blocks of 7, gaps untouched. */
CASE(layouts_small, "type/layouts-small", 1) { relayout(42); }

/* The same holds for a message of over 5 MiB. */
CASE(layouts_large, "type/layouts-large", 1) { relayout(21 * 65537); }

/* Freeing a type, and making others, does not disturb a send that still uses it. */
CASE(freed_while_pending, "type/freed-while-pending", 1) {
    enum { N = 300000 };
    int *out = blank(2 * N * sizeof(int)), *in = blank(N * sizeof(int));
    MPI_Datatype type = vector(N, 1, 2, MPI_INT), others[16];
    MPI_Request request;
    for (int i = 0; i < N; i++) out[2 * i] = i * MAX_RANKS + rank;
    MPI_Isend(out, 1, type, next, 0, WORLD, &request);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
    for (int i = 0; i < LENGTH(others); i++) others[i] = vector(i + 2, 3, 7, MPI_SHORT);
    MPI_Barrier(WORLD);
    MPI_Recv(in, N, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK(in[i] == i * MAX_RANKS + previous);
    for (int i = 0; i < LENGTH(others); i++) MPI_Type_free(others + i);
    free(out), free(in);
}
