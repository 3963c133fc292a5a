/* The errors of files: their classes, their texts, their handlers, and that all ranks get them. */
#include "files.h"
#include <signal.h>
#include <sys/resource.h>

static int is_error(int code, int expected, const char *name) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    return class == expected && strstr(text, name);
}

#define REFUSED(class, call) CHECK(is_error(call, class, file_name))

CASE(refused_opens, "guard/file-opening", 1) {
    MPI_File file = open_scratch(), other;
    char prefixed[1100];
    snprintf(prefixed, sizeof prefixed, "ufs:%.1024s", file_name);
    REFUSED(MPI_ERR_FILE_EXISTS, MPI_File_open(WORLD, prefixed, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, MPI_INFO_NULL, &other));
    REFUSED(MPI_ERR_AMODE, MPI_File_open(WORLD, file_name, MPI_MODE_RDONLY | (rank ? 0 : MPI_MODE_RDWR), MPI_INFO_NULL, &other));
    if (size > 1) REFUSED(MPI_ERR_NOT_SAME, MPI_File_open(WORLD, file_name, rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR, MPI_INFO_NULL, &other));
    CHECK(MPI_File_open(WORLD, rank ? file_name : NULL, MPI_MODE_RDONLY, MPI_INFO_NULL, &other) != MPI_SUCCESS);
    CHECK(is_error(MPI_File_open(WORLD, "/dev", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_BAD_FILE, "/dev"));
    OK(MPI_File_open(WORLD, file_name, MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    REFUSED(MPI_ERR_READ_ONLY, MPI_File_write_all(other, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&other));
    OK(MPI_File_close(&file));
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_open(WORLD, file_name, MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_delete(file_name, MPI_INFO_NULL));
    CHECK(other == MPI_FILE_NULL && is_error(MPI_File_sync(other), MPI_ERR_FILE, "null handle"));
}

/* Only rank 0's arguments are bad. */
CASE(refused_accesses, "guard/file-arguments", 1) {
    MPI_File file = open_scratch();
    MPI_Datatype falling;
    MPI_Request request;
    MPI_Type_create_indexed_block(2, 1, (int[]){1, rank ? 2 : 0}, MPI_INT, &falling);
    REFUSED(MPI_ERR_IO, MPI_File_set_view(file, 0, MPI_INT, committed(falling), "native", MPI_INFO_NULL));
    REFUSED(rank ? MPI_ERR_ARG : MPI_ERR_UNSUPPORTED_DATAREP, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, rank ? "native" : "own", MPI_INFO_NULL));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    REFUSED(MPI_ERR_TYPE, MPI_File_write_ordered(file, &rank, rank ? 4 : 3, MPI_BYTE, MPI_STATUS_IGNORE));
    REFUSED(MPI_ERR_ARG, MPI_File_write_at_all(file, rank ? 0 : INT64_MAX / 2, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    REFUSED(rank ? MPI_ERR_ARG : MPI_ERR_COUNT, MPI_File_write_all(file, &rank, rank ? 1 : -1, MPI_INT, MPI_STATUS_IGNORE));
    int code = MPI_File_iwrite_at_all(file, rank - 1, &rank, 1, MPI_INT, &request);
    REFUSED(MPI_ERR_ARG, rank ? MPI_Wait(&request, MPI_STATUS_IGNORE) : code);
    REFUSED(MPI_ERR_IO, MPI_File_write_all_end(file, &rank, MPI_STATUS_IGNORE));
    OK(MPI_File_write_at_all_begin(file, rank, &rank, 1, MPI_INT));
    if (rank) OK(MPI_File_write_at_all_end(file, &rank, MPI_STATUS_IGNORE));
    code = MPI_File_write_at_all_begin(file, rank, &rank, 1, MPI_INT);
    REFUSED(rank ? MPI_ERR_ARG : MPI_ERR_IO, rank ? MPI_File_write_at_all_end(file, &rank, MPI_STATUS_IGNORE) : code);
    MPI_Type_free(&falling);
    OK(MPI_File_close(&file));
}

/* The limit on a file's size cuts the last rank's bytes short. It is far above what shared memory needs. */
CASE(short_write, "guard/file-short-write", 1) {
    const MPI_Offset limit = 1LL << 38;
    MPI_File file = open_scratch();
    MPI_Request request;
    MPI_Status status;
    struct rlimit old;
    void (*handler)(int) = signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &old);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, old.rlim_max});
    MPI_Offset offset = limit + 1 - 4 * (size - rank);
    REFUSED(MPI_ERR_IO, MPI_File_write_at_all(file, offset, &rank, 1, MPI_INT, &status));
    OK(MPI_File_iwrite_at(file, limit - 1, &rank, 1, MPI_INT, &request));
    CHECK(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS && status.MPI_ERROR == MPI_ERR_IO);
    setrlimit(RLIMIT_FSIZE, &old);
    signal(SIGXFSZ, handler);
    OK(MPI_File_close(&file));
}

CASE(freed_request, "guard/file-freed-request", 1) {
    MPI_File file;
    MPI_Request request;
    OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_iwrite_at_all(file, rank, &rank, 1, MPI_BYTE, &request));
    if (rank == 0) MPI_Request_free(&request);
    else CHECK(is_error(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE, "/dev/full"));
    CHECK(is_error(MPI_File_close(&file), MPI_ERR_NO_SPACE, "/dev/full") && file == MPI_FILE_NULL);
}

static int convert(void *data, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    return (void)data, (void)type, (void)count, (void)file, (void)position, (void)state, MPI_SUCCESS;
}

static int native_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    return (void)state, MPI_Type_get_extent(type, &(MPI_Aint){0}, extent);
}

CASE(representations, "guard/file-representations", 1) {
    MPI_File file = open_scratch();
    MPI_Aint extent;
    CHECK(is_error(MPI_Register_datarep("plain", convert, convert, native_extent, NULL), MPI_ERR_UNSUPPORTED_OPERATION, "conversion"));
    OK(MPI_Register_datarep("plain", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, native_extent, NULL));
    CHECK(is_error(MPI_Register_datarep("plain", NULL, NULL, native_extent, NULL), MPI_ERR_DUP_DATAREP, "plain"));
    OK(MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "plain", MPI_INFO_NULL));
    CHECK(!MPI_File_get_type_extent(file, MPI_LONG, &extent) && extent == sizeof(long));
    OK(MPI_File_close(&file));
}

static MPI_File blamed;
static int calls;

static void on_file_error(MPI_File *file, int *code, ...) { blamed = *file, calls += *code != MPI_SUCCESS; }

CASE(file_handlers, "file/handlers", 1) {
    MPI_Errhandler handler, found;
    MPI_File file, missing;
    MPI_File_get_errhandler(MPI_FILE_NULL, &found);
    CHECK(found == MPI_ERRORS_RETURN);
    MPI_Errhandler_free(&found);
    MPI_File_create_errhandler(on_file_error, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    file = open_scratch();
    MPI_File_open(WORLD, "/no/such/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &missing);
    CHECK(calls == 1 && blamed == MPI_FILE_NULL);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    MPI_File_seek(file, -1, MPI_SEEK_SET);
    CHECK(calls == 2 && blamed == file);
    MPI_Errhandler_free(&handler);
    OK(MPI_File_close(&file));
}
