/* Collective accesses to one file in $TMPDIR, with each library's default hints. The file stays in the
 * page cache: nothing is synced. Every byte of it is checked, by plain reads, once the writes are timed. */
#include "timing.h"

enum { SIDE = 160, ITEMS = SIDE * SIDE * SIDE, PIECE = 8 };

static char path[1024];
static long *items, *indices, count, stamp;
static MPI_File file;

static void write_all(void) {
    require(!MPI_File_write_at_all(file, 0, items, count, MPI_LONG, MPI_STATUS_IGNORE), "a write");
}

static void read_all(void) {
    require(!MPI_File_read_at_all(file, 0, items, count, MPI_LONG, MPI_STATUS_IGNORE), "a read");
}

/* Each gives this rank's file type, and lists the indices of its items in the file. */
static MPI_Datatype box(const int ranks[3]) {
    int sizes[3], subsizes[3], starts[3];
    MPI_Datatype type;
    for (int axis = 2, rest = rank; axis >= 0; rest /= ranks[axis--]) {
        sizes[axis] = SIDE, starts[axis] = rest % ranks[axis] * SIDE / ranks[axis];
        subsizes[axis] = (rest % ranks[axis] + 1) * SIDE / ranks[axis] - starts[axis];
    }
    for (long x = starts[0]; x < starts[0] + subsizes[0]; x++)
        for (long y = starts[1]; y < starts[1] + subsizes[1]; y++)
            for (long z = starts[2]; z < starts[2] + subsizes[2]; z++) indices[count++] = (x * SIDE + y) * SIDE + z;
    MPI_Type_create_subarray(3, sizes, subsizes, starts, MPI_ORDER_C, MPI_LONG, &type);
    return type;
}

/* The last axis is cut most, so that even two ranks' blocks are interleaved in the file. */
static MPI_Datatype blocks(void) {
    int dims[3] = {0};
    MPI_Dims_create(size, 3, dims);
    return box((int[]){dims[2], dims[1], dims[0]});
}

static MPI_Datatype slabs(void) { return box((int[]){size, 1, 1}); }

static MPI_Datatype pieces(void) {
    MPI_Datatype strided, type;
    for (long i = 0; i < ITEMS; i++)
        if (i / PIECE % size == rank) indices[count++] = i;
    MPI_Type_vector(count / PIECE, PIECE, PIECE * size, MPI_LONG, &strided);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){8 * PIECE * rank}, strided, &type);
    MPI_Type_free(&strided);
    return type;
}

static void check_file(const char *name) {
    FILE *plain = fopen(path, "rb");
    long item, read = 0;
    require(plain != NULL, name);
    while (fread(&item, sizeof item, 1, plain)) require(item == stamp + read++, name);
    require(read == ITEMS, name);
    fclose(plain);
}

static void run(const char *shape, MPI_Datatype (*describe)(void)) {
    char writing[64], reading[64];
    sprintf(writing, "write/%s", shape), sprintf(reading, "read/%s", shape);
    if (!wanted(writing) && !wanted(reading)) return;
    count = 0, stamp += ITEMS;
    MPI_Datatype type = describe();
    MPI_Type_commit(&type);
    for (long i = 0; i < count; i++) items[i] = stamp + indices[i];
    if (MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file)) fail("cannot create", path);
    MPI_File_set_view(file, 0, MPI_LONG, type, "native", MPI_INFO_NULL);
    if (wanted(writing)) measure(writing, write_all, 1);
    else write_all();
    MPI_Barrier(WORLD);
    if (rank == 0) check_file(writing);
    if (wanted(reading)) {
        memset(items, 0, count * sizeof *items);
        measure(reading, read_all, 1);
        for (long i = 0; i < count; i++) require(items[i] == stamp + indices[i], reading);
    }
    MPI_Barrier(WORLD);
    MPI_File_close(&file);
    MPI_Type_free(&type);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    start(argc, argv);
    if (size > SIDE) fail("too many ranks for", argv[0]);
    snprintf(path, sizeof path, "%s/filebench-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    items = malloc(ITEMS * sizeof *items), indices = malloc(ITEMS * sizeof *indices);
    run("blocks", blocks);
    run("pieces", pieces);
    run("slabs", slabs);
    return MPI_Finalize();
}
