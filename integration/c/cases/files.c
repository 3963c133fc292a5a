/* Files: modes, views, pointers, the forms of an access, and external32. */
#include "files.h"

CASE(modes, "file/modes", 1) {
    MPI_File file = open_new(MPI_MODE_WRONLY | MPI_MODE_EXCL);
    MPI_Offset bytes, position;
    MPI_Group group;
    int amode, members;
    MPI_File_get_amode(file, &amode);
    MPI_File_get_group(file, &group);
    MPI_Group_size(group, &members);
    MPI_Group_free(&group);
    CHECK(amode == (MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_EXCL) && members == size);
    OK(MPI_File_preallocate(file, 100));
    OK(MPI_File_preallocate(file, 10));
    CHECK(!MPI_File_get_size(file, &bytes) && bytes == 100);
    OK(MPI_File_set_size(file, 40));
    OK(MPI_File_sync(file));
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);

    OK(MPI_File_open(WORLD, file_name, MPI_MODE_RDWR | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    CHECK(!MPI_File_get_position(file, &position) && position == 40);
    CHECK(!MPI_File_get_position_shared(file, &position) && position == 40);
    OK(MPI_File_close(&file));
    MPI_Barrier(WORLD);
    CHECK(access(file_name, F_OK) != 0);
}

/* Each rank has every size-th int, from beyond 4 GiB on. */
CASE(views, "file/views", 1) {
    const MPI_Offset start = (5LL << 30) + 4 * rank;
    MPI_File file = open_scratch();
    MPI_Datatype etype, filetype = every(size, MPI_INT);
    MPI_Offset offset;
    MPI_Aint lower, extent;
    MPI_Status status;
    char datarep[MPI_MAX_DATAREP_STRING];
    int out[5], in[9] = {0};
    for (int i = 0; i < 5; i++) out[i] = size * i + rank;
    OK(MPI_File_set_view(file, start, MPI_INT, filetype, "native", MPI_INFO_NULL));
    MPI_Type_free(&filetype);
    OK(MPI_File_get_view(file, &offset, &etype, &filetype, datarep));
    MPI_Type_get_extent(filetype, &lower, &extent);
    CHECK(offset == start && etype == MPI_INT && extent == 4 * size && !strcmp(datarep, "native"));
    MPI_Type_free(&filetype);

    OK(MPI_File_write_all(file, out, 2, MPI_INT, &status));
    OK(MPI_File_write(file, out + 2, 3, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 3 && !MPI_File_get_position(file, &offset) && offset == 5);
    CHECK(!MPI_File_get_byte_offset(file, 3, &offset) && offset == start + 12 * size);
    publish(file);

    OK(MPI_File_seek(file, -4, MPI_SEEK_END));
    OK(MPI_File_read_all(file, in, 9, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 4 && !memcmp(in, out + 1, 16) && in[4] == 0);
    OK(MPI_File_read_at(file, 3, in, 9, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 2 && in[1] == out[4]);
    OK(MPI_File_close(&file));
}

/* As HDF5 does it: addresses in the memory's type, and an empty view on a rank with no data. */
CASE(empty_views, "file/empty-views", 1) {
    MPI_File file = open_scratch();
    MPI_Datatype filetype, memory;
    MPI_Aint addresses[2], offsets[] = {4 * rank, 4 * (size + rank)};
    int first = rank, second = size + rank, blocks = rank == 1 ? 0 : 2, in[2 * MAX_RANKS] = {0};
    MPI_Get_address(&first, addresses);
    MPI_Get_address(&second, addresses + 1);
    MPI_Type_create_hindexed_block(blocks, 4, addresses, MPI_BYTE, &memory);
    MPI_Type_create_hindexed_block(blocks, 4, offsets, MPI_BYTE, &filetype);
    OK(MPI_File_set_view(file, 0, MPI_BYTE, committed(filetype), "native", MPI_INFO_NULL));
    OK(MPI_File_write_at_all(file, 0, MPI_BOTTOM, 1, committed(memory), MPI_STATUS_IGNORE));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    publish(file);
    OK(MPI_File_read_all(file, in, 2 * size, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < 2 * size; i++) CHECK(in[i] == (i % size == 1 ? 0 : i));
    MPI_Type_free(&filetype), MPI_Type_free(&memory);
    OK(MPI_File_close(&file));
}

/* Rank r starts only after rank r - 1 has, and the last waits while the others are in a barrier. */
CASE(started, "file/started", 1) {
    enum { BYTES = 200000 };
    MPI_File file = open_scratch();
    MPI_Datatype filetype = every(size, MPI_DOUBLE);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    unsigned char *out = blank(2 * BYTES), *in = blank(2 * BYTES);
    fill(out, 2 * BYTES, rank);
    OK(MPI_File_set_view(file, 8 * rank, MPI_BYTE, filetype, "native", MPI_INFO_NULL));
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    OK(MPI_File_iwrite_all(file, out, BYTES, MPI_BYTE, requests));
    OK(MPI_File_iwrite_all(file, out + BYTES, BYTES, MPI_BYTE, requests + 1));
    if (next > 0) MPI_Send(NULL, 0, MPI_INT, next, 0, WORLD), MPI_Barrier(WORLD);
    MPI_Waitall(2, requests, statuses);
    if (next == 0) MPI_Barrier(WORLD);
    CHECK(count_of(statuses + 1, MPI_BYTE) == BYTES);
    publish(file);

    OK(MPI_File_iread_at(file, BYTES, in + BYTES, BYTES, MPI_BYTE, requests));
    OK(MPI_File_read_at_all_begin(file, 0, in, BYTES, MPI_BYTE));
    OK(MPI_File_read_at_all_end(file, in, statuses));
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    CHECK(count_of(statuses, MPI_BYTE) == BYTES && is_filled(in, 2 * BYTES, rank));
    MPI_Type_free(&filetype), free(out), free(in);
    OK(MPI_File_close(&file));
}

CASE(shared_pointer, "file/shared-pointer", 1) {
    enum { RECORDS = 20 };
    MPI_File file = open_new(MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    MPI_Offset position;
    int in[(RECORDS + 1) * MAX_RANKS], seen[RECORDS * MAX_RANKS] = {0}, all = RECORDS * size;
    for (int i = 0; i < RECORDS; i++) OK(MPI_File_write_shared(file, &(int){i * size + rank}, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));

    OK(MPI_File_open(WORLD, file_name, MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    OK(MPI_File_read(file, in, all + size, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < all; i++) CHECK(in[i] >= 0 && in[i] < all && !seen[in[i]]++);
    for (int i = 0; i < size; i++) CHECK(in[all + i] == i);
    OK(MPI_File_read_shared(file, in, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_seek_shared(file, 4 * (all - size), MPI_SEEK_CUR));
    OK(MPI_File_read_ordered_begin(file, in, 1, MPI_INT));
    OK(MPI_File_read_ordered_end(file, in, MPI_STATUS_IGNORE));
    CHECK(in[0] == rank && !MPI_File_get_position_shared(file, &position) && position == 4 * (all + size));
    OK(MPI_File_close(&file));
}

/* All ranks write the same scattered bytes, and no read finds a mixture. */
CASE(atomic_mode, "file/atomic", 2) {
    enum { PIECES = 200 };
    MPI_File file = open_scratch();
    MPI_Datatype filetype = every(2, MPI_INT);
    int items[PIECES], atomic;
    OK(MPI_File_set_view(file, 0, MPI_INT, filetype, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    CHECK(!MPI_File_get_atomicity(file, &atomic) && atomic);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < PIECES; i++) items[i] = round * size + rank;
        OK((round % 4 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, items, PIECES, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_read_at(file, 0, items, PIECES, MPI_INT, MPI_STATUS_IGNORE));
        CHECK(!memcmp(items, items + 1, sizeof items - sizeof *items));
    }
    MPI_Type_free(&filetype);
    OK(MPI_File_close(&file));
}

/* A long has four bytes there, and a distributed array of them shrinks to match. */
CASE(external_files, "guard/file-external32", 1) {
    MPI_File file = open_scratch();
    MPI_Datatype cyclic;
    MPI_Aint extent;
    MPI_Status status;
    long out[] = {-1 - rank, 256 + rank}, in[] = {7, 7, 7};
    unsigned char bytes[8 * MAX_RANKS];
    MPI_Type_create_darray(size, rank, 1, (int[]){2 * size}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){1}, &size, MPI_ORDER_C, MPI_LONG, &cyclic);
    OK(MPI_File_set_view(file, 0, MPI_LONG, committed(cyclic), "external32", MPI_INFO_NULL));
    CHECK(!MPI_File_get_type_extent(file, cyclic, &extent) && extent == 8 * size);
    OK(MPI_File_write_all(file, out, 2, MPI_LONG, &status));
    CHECK(count_of(&status, MPI_LONG) == 2);
    OK(MPI_File_read_at_all(file, 0, in, 3, MPI_LONG, &status));
    CHECK(count_of(&status, MPI_LONG) == 2 && in[0] == out[0] && in[1] == out[1] && in[2] == 7);

    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read(file, bytes, sizeof bytes, MPI_BYTE, &status));
    CHECK(count_of(&status, MPI_BYTE) == 8 * size);
    CHECK(!memcmp(bytes + 4 * rank, (unsigned char[]){255, 255, 255, 255 - rank}, 4));
    CHECK(!memcmp(bytes + 4 * (size + rank), (unsigned char[]){0, 0, 1, rank}, 4));
    MPI_Type_free(&cyclic);
    OK(MPI_File_close(&file));
}

static int has_hint(MPI_File file, const char *key, const char *expected) {
    MPI_Info info;
    char value[32];
    int length = sizeof value, found;
    MPI_File_get_info(file, &info);
    MPI_Info_get_string(info, key, &length, value, &found);
    MPI_Info_free(&info);
    return found && !strcmp(value, expected);
}

CASE(file_hints, "guard/file-hints", 1) {
    MPI_File file = open_scratch();
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_nodes", " 1\r\n");
    MPI_Info_set(info, "cb_buffer_size", rank == 0 ? "4096" : "512");
    OK(MPI_File_set_info(file, info));
    MPI_Info_set(info, "cb_buffer_size", "large");
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", info));
    CHECK(has_hint(file, "cb_nodes", "1") && has_hint(file, "cb_buffer_size", "4096"));
    MPI_Info_free(&info);
    OK(MPI_File_close(&file));
}
