/* Attributes, names, info objects, added error codes, handles as numbers, and MPI's allocator. */
#include "cases.h"

static intptr_t deleted[8];
static int ndeleted, verdict;

static int copy_doubled(MPI_Comm comm, int key, void *state, void *value, void *copy, int *flag) {
    (void)comm, (void)key;
    *(intptr_t *)copy = 2 * (intptr_t)value, *flag = state == deleted;
    return verdict;
}

/* A callback may make any call on its object. */
static int note_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)state;
    MPI_Barrier(comm);
    deleted[ndeleted++ % LENGTH(deleted)] = (intptr_t)value;
    return verdict;
}

static intptr_t value_of(MPI_Comm comm, int key) {
    intptr_t value;
    int found;
    MPI_Comm_get_attr(comm, key, &value, &found);
    return found ? value : -1;
}

/* Each key has its way of being copied, and a value is deleted once: when it is replaced, or goes. */
CASE(attributes, "object/attributes", 1) {
    int doubled, shared, private;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_doubled, note_deletion, &doubled, deleted);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &shared, NULL);
    MPI_Keyval_create(MPI_NULL_COPY_FN, note_deletion, &private, NULL);
    MPI_Comm_dup(WORLD, &comm);
    ndeleted = 0;
    MPI_Comm_set_attr(comm, doubled, (void *)1);
    MPI_Comm_set_attr(comm, doubled, (void *)3);
    MPI_Comm_set_attr(comm, shared, (void *)4);
    MPI_Attr_put(comm, private, (void *)5);
    CHECK(ndeleted == 1 && deleted[0] == 1 && value_of(WORLD, shared) == -1);
    MPI_Comm_dup(comm, &copy);
    CHECK(value_of(copy, doubled) == 6 && value_of(copy, shared) == 4 && value_of(copy, private) == -1);
    MPI_Comm_delete_attr(comm, private);
    CHECK(ndeleted == 2 && deleted[1] == 5 && value_of(comm, private) == -1);
    MPI_Comm_free_keyval(&doubled), MPI_Comm_free_keyval(&shared), MPI_Keyval_free(&private);
    MPI_Comm_free(&comm), MPI_Comm_free(&copy);
    CHECK(ndeleted == 4 && deleted[2] == 3 && deleted[3] == 6 && doubled == MPI_KEYVAL_INVALID);
    CHECK(*(int *)value_of(WORLD, MPI_TAG_UB) >= 32767 && *(int *)value_of(WORLD, MPI_IO) == MPI_ANY_SOURCE);
}

/* A callback's error is the call's, and loses nothing. Keys serve one kind of object. */
CASE(failed_callbacks, "guard/attributes", 1) {
    int key, found;
    void *value;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_doubled, note_deletion, &key, deleted);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_attr(comm, key, (void *)1);
    verdict = MPI_ERR_IO;
    FAILS(MPI_ERR_IO, MPI_Comm_dup(comm, &copy));
    /* The error goes to the handler of the communicator being freed: any other ends the job. */
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK(MPI_Comm_free(&comm) == MPI_ERR_IO && MPI_Comm_disconnect(&comm) == MPI_ERR_IO);
    verdict = MPI_SUCCESS;
    CHECK(copy == MPI_COMM_NULL && value_of(comm, key) == 1);
    FAILS(MPI_ERR_KEYVAL, MPI_Type_set_attr(MPI_INT, key, NULL));
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL));
    FAILS(MPI_ERR_KEYVAL, MPI_Type_get_attr(MPI_INT, MPI_APPNUM, &value, &found));
    CHECK(value_of(WORLD, MPI_APPNUM) != -1 && *(int *)value_of(WORLD, MPI_APPNUM) == 0);
    MPI_Comm_free(&comm), MPI_Comm_free_keyval(&key);
}

static int free_own_key(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)value, (void)state;
    return MPI_Comm_free_keyval(&key);
}

CASE(keys_freed_by_callbacks, "guard/key-freed-by-its-callback", 1) {
    int key;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, free_own_key, &key, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, key, (void *)1);
    MPI_Comm_dup(first, &second);
    MPI_Comm_free(&first);
    CHECK(value_of(second, key) == 1);
    FAILS(MPI_ERR_KEYVAL, MPI_Type_free_keyval(&key));
    MPI_Comm_free(&second);
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_free_keyval(&key));
}

static int count_deletion(MPI_Datatype type, int key, void *value, void *state) {
    (void)type, (void)key, (void)value;
    return ++*(int *)state, MPI_SUCCESS;
}

/* Freeing the handle that MPI_Type_get_contents gave does not strip the program's own. */
CASE(type_attributes, "object/type-attributes", 1) {
    int key, deletions = 0, found;
    void *value;
    MPI_Datatype inner = vector(2, 1, 2, MPI_INT), copy, part;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count_deletion, &key, &deletions);
    MPI_Type_set_attr(inner, key, &key);
    MPI_Type_dup(inner, &copy);
    MPI_Type_get_contents(copy, 0, 0, 1, NULL, NULL, &part);
    MPI_Type_free(&part);
    MPI_Type_get_attr(copy, key, &value, &found);
    CHECK(found && value == &key && deletions == 0);
    MPI_Type_free(&copy), MPI_Type_free(&inner), MPI_Type_free_keyval(&key);
    CHECK(deletions == 2);
}

CASE(names, "object/names", 1) {
    char name[MPI_MAX_OBJECT_NAME], endless[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    MPI_Comm comm;
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(!strcmp(name, "MPI_COMM_WORLD") && length == 14);
    MPI_Type_get_name(MPI_DOUBLE_INT, name, &length);
    CHECK(!strcmp(name, "MPI_DOUBLE_INT"));
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_get_name(comm, name, &length);
    CHECK(length == 0 && !*name);
    MPI_Comm_set_name(comm, memset(endless, 'x', sizeof endless - 1));
    MPI_Comm_get_name(comm, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && length == (int)strlen(name));
    MPI_Comm_free(&comm);
}

/* Keys keep their order, a copy is apart from its original, and a short buffer is not overrun. */
CASE(infos, "object/info", 1) {
    char text[MPI_MAX_INFO_KEY];
    int length = 3, found, keys;
    MPI_Info info, copy;
    MPI_Info_create(&info);
    MPI_Info_set(info, "b", "old"), MPI_Info_set(info, "a", "1"), MPI_Info_set(info, "b", "value");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "b");
    FAILS(MPI_ERR_INFO_NOKEY, MPI_Info_delete(info, "b"));
    MPI_Info_get_valuelen(info, "b", &length, &found);
    CHECK(!found && length == 3);
    MPI_Info_get_string(copy, "b", &length, memset(text, BLANK, sizeof text), &found);
    CHECK(found && length == 6 && !strcmp(text, "va") && is_blank(text + 3, 8));
    MPI_Info_get(copy, "b", 5, text, &found);
    CHECK(!strcmp(text, "value"));
    MPI_Info_get_nkeys(copy, &keys);
    MPI_Info_get_nthkey(copy, 1, text);
    CHECK(keys == 2 && !strcmp(text, "a"));
    MPI_Comm_set_info(WORLD, info);
    MPI_Info_free(&info), MPI_Info_free(&copy);
    MPI_Info_get(MPI_INFO_ENV, "maxprocs", 8, text, &found);
    CHECK(info == MPI_INFO_NULL && (!found || atoi(text) == size));
}

CASE(added_errors, "object/error-codes", 1) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, length;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "the mesh is tangled");
    CHECK(*(int *)value_of(WORLD, MPI_LASTUSEDCODE) >= class);
    FAILS(class, MPI_Comm_call_errhandler(WORLD, code));
    MPI_Error_string(code, text, &length);
    CHECK(!strcmp(text, "the mesh is tangled"));
    MPI_Remove_error_string(code), MPI_Remove_error_code(code), MPI_Remove_error_class(class);
}

#define SURVIVES(Kind, handle) (MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == (handle))

CASE(numbers, "object/numbers", 1) {
    MPI_Datatype type = vector(2, 1, 2, MPI_INT);
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Message message;
    MPI_Group group;
    MPI_Comm comm;
    int got;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_group(comm, &group), MPI_Comm_get_errhandler(comm, &handler);
    MPI_Issend(&rank, 1, MPI_INT, next, 0, comm, &request);
    MPI_Mprobe(previous, 0, comm, &message, MPI_STATUS_IGNORE);
    CHECK(SURVIVES(Comm, comm) && SURVIVES(Group, group) && SURVIVES(Type, type) && SURVIVES(Errhandler, handler));
    CHECK(SURVIVES(Request, request) && SURVIVES(Message, message) && SURVIVES(Op, MPI_SUM));
    CHECK(SURVIVES(File, MPI_FILE_NULL) && MPI_Comm_toint(WORLD) == (intptr_t)WORLD);
#ifdef RINGBELL_MPI_H
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Status_c2f(&(MPI_Status){.MPI_TAG = 7}, fortran);
    CHECK(fortran[MPI_F_TAG] == 7 && MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
#endif
    MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Type_free(&type), MPI_Errhandler_free(&handler);
}

CASE(allocated, "object/memory", 1) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    for (int bytes = 0; bytes <= MIB; bytes = bytes ? 32 * bytes : 1) {
        unsigned char *out, *in;
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &out), MPI_Alloc_mem(bytes, info, &in);
        fill(out, bytes, rank);
        ring(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE);
        CHECK(is_filled(in, bytes, previous) && (uintptr_t)out % 16 == 0 && (uintptr_t)in % 65536 == 0);
        MPI_Free_mem(out), MPI_Free_mem(in);
    }
    MPI_Info_free(&info);
}

CASE(bad_memory, "guard/memory", 1) {
    void *memory;
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &memory));
    FAILS(MPI_ERR_BASE, MPI_Free_mem(&memory));
}
