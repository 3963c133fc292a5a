/* Files and views that many cases use. */
#include "files.h"

char file_name[1024];

MPI_File open_new(int amode) {
    static int made;
    const char *folder = getenv("TMPDIR");
    MPI_File file;
    snprintf(file_name, sizeof file_name, "%s/mpi-case-%d-%d", folder ? folder : "/tmp", getpid(), made++);
    MPI_Bcast(file_name, sizeof file_name, MPI_CHAR, 0, WORLD);
    OK(MPI_File_open(WORLD, file_name, MPI_MODE_CREATE | amode, MPI_INFO_NULL, &file));
    return file;
}

MPI_File open_scratch(void) { return open_new(MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE); }

/* The standard's way to show each rank what the others have written. */
void publish(MPI_File file) {
    OK(MPI_File_sync(file));
    MPI_Barrier(WORLD);
    OK(MPI_File_sync(file));
}

/* One item, with the extent of `stride` of them. */
MPI_Datatype every(int stride, MPI_Datatype item) {
    MPI_Datatype made;
    int bytes;
    MPI_Type_size(item, &bytes);
    MPI_Type_create_resized(item, 0, stride * bytes, &made);
    return committed(made);
}
