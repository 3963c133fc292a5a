/* What a window knows of itself, and what it refuses. */
#include "windows.h"

static void *attribute(MPI_Win win, int key) {
    void *value = NULL;
    int found = 0;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

CASE(predefined_attributes, "rma/predefined-attributes", 1) {
    const int flavours[] = {MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_DYNAMIC};
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, rank + 1, 4);
        int fixed = flavour != DYNAMIC;
        CHECK(attribute(window.win, MPI_WIN_BASE) == (fixed ? window.memory : MPI_BOTTOM));
        CHECK(*(MPI_Aint *)attribute(window.win, MPI_WIN_SIZE) == (fixed ? 4 * (rank + 1) : 0));
        CHECK(*(int *)attribute(window.win, MPI_WIN_DISP_UNIT) == (fixed ? 4 : 1));
        CHECK(*(int *)attribute(window.win, MPI_WIN_CREATE_FLAVOR) == flavours[flavour]);
        CHECK(*(int *)attribute(window.win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
        close_window(&window);
    }
}

static int add_deleted(MPI_Win win, int key, void *value, void *total) {
    (void)key;
    *(int *)total += *(int *)value * *(int *)attribute(win, MPI_WIN_DISP_UNIT);
    return MPI_SUCCESS;
}

CASE(window_as_object, "rma/attributes-name-group-info", 1) {
    struct window window = open_window(ALLOCATED, 1, 1);
    int key, deleted = 0, values[] = {1, 10, 100}, length, likeness;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Group ours, world;
    MPI_Info info;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, add_deleted, &key, &deleted);
    MPI_Win_set_attr(window.win, key, values);
    MPI_Win_set_attr(window.win, key, values + 1);
    CHECK(deleted == 1 && attribute(window.win, key) == values + 1);
    MPI_Win_delete_attr(window.win, key);
    MPI_Win_set_attr(window.win, key, values + 2);
    MPI_Win_free_keyval(&key);
    MPI_Win_set_name(window.win, "halo");
    MPI_Win_get_name(window.win, name, &length);
    CHECK(length == 4 && !strcmp(name, "halo"));
    MPI_Win_get_group(window.win, &ours), MPI_Comm_group(WORLD, &world);
    MPI_Group_compare(ours, world, &likeness);
    CHECK(likeness == MPI_IDENT && MPI_Win_fromint(MPI_Win_toint(window.win)) == window.win);
    MPI_Win_get_info(window.win, &info);
    MPI_Win_set_info(window.win, info);
    MPI_Info_free(&info), MPI_Group_free(&ours), MPI_Group_free(&world);
    close_window(&window);
    CHECK(deleted == 111);
}

static MPI_Win recipient;
static int heard;

static void on_window_error(MPI_Win *win, int *code, ...) { recipient = *win, MPI_Error_class(*code, &heard); }

/* The call must return an error of this class, and tell the handler of `win` and no other. */
#define REFUSED(class, call) \
    (heard = MPI_SUCCESS, recipient = MPI_WIN_NULL, check((call) != MPI_SUCCESS && heard == (class) && recipient == win, #call " raises " #class, __FILE__, __LINE__))

static struct window watched_window(enum flavour flavour) {
    struct window window = open_window(flavour, 4, sizeof(int));
    MPI_Errhandler handler;
    MPI_Win_get_errhandler(window.win, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Win_create_errhandler(on_window_error, &handler);
    MPI_Win_set_errhandler(window.win, handler);
    MPI_Errhandler_free(&handler);
    return window;
}

/* Only the target knows what is attached to a dynamic window. */
#define OUTSIDE(call) REFUSED(MPI_ERR_RMA_RANGE, call || (flavour == DYNAMIC && MPI_Win_flush(next, win)))

CASE(outside, "guard-rma/outside-the-window", 1) {
    MPI_Datatype spread = vector(2, 1, 4, MPI_INT), backwards = vector(2, 1, -1, MPI_INT);
    IN_EVERY_FLAVOUR {
        struct window window = watched_window(flavour);
        MPI_Win win = window.win;
        MPI_Aint first = item(&window, next, 0), last = item(&window, next, 3), past = item(&window, next, 4);
        int data[5] = {0};
        MPI_Win_lock_all(0, win);
        OUTSIDE(MPI_Put(data, 5, MPI_INT, next, first, 5, MPI_INT, win));
        OUTSIDE(MPI_Get(data, 2, MPI_INT, next, last, 2, MPI_INT, win));
        OUTSIDE(MPI_Put(data, 2, MPI_INT, next, first, 1, spread, win));
        OUTSIDE(MPI_Accumulate(data, 2, MPI_INT, next, first, 1, backwards, MPI_SUM, win));
        OUTSIDE(MPI_Fetch_and_op(data, data + 1, MPI_INT, next, past, MPI_SUM, win));
        OUTSIDE(MPI_Compare_and_swap(data, data + 1, data + 2, MPI_INT, next, past, win));
        OUTSIDE(MPI_Put(data, 1, MPI_INT, next, (MPI_Aint)1 << 62, 1, MPI_INT, win));
        OUTSIDE(MPI_Put(data, 1, MPI_INT, next, INTPTR_MAX, 1, MPI_INT, win));
        REFUSED(MPI_ERR_DISP, MPI_Put(data, 1, MPI_INT, next, -1, 1, MPI_INT, win));
        flush_and_sync(win);
        CHECK(is_blank(window.memory, 4 * sizeof(int)));
        MPI_Win_unlock_all(win);
        close_window(&window);
    }
    MPI_Type_free(&spread), MPI_Type_free(&backwards);
}

CASE(bad_epochs, "guard-rma/epochs", 1) {
    struct window window = watched_window(ALLOCATED);
    MPI_Win win = window.win;
    int one = 1, key, deleted = 0;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, add_deleted, &key, &deleted);
    MPI_Win_set_attr(win, key, &one), MPI_Win_free_keyval(&key);
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Put(&one, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    REFUSED(MPI_ERR_LOCKTYPE, MPI_Win_lock(7, next, 0, win));
    REFUSED(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win));
    REFUSED(MPI_ERR_ASSERT, MPI_Win_fence(1, win));
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_free(&window.win));
    CHECK(deleted == 0);
    if (size > 1) REFUSED(MPI_ERR_RMA_SYNC, MPI_Get(&one, 1, MPI_INT, rank, 0, 1, MPI_INT, win));
    CHECK(MPI_Win_unlock(next, win) == MPI_SUCCESS);
    close_window(&window);
    CHECK(deleted == sizeof(int));
}

static void never_called(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)inout, (void)count, (void)type;
    abort();
}

CASE(bad_window_arguments, "guard-rma/arguments", 1) {
    struct window window = watched_window(ALLOCATED);
    MPI_Win win = window.win, none;
    MPI_Datatype pair = vector(2, 1, 1, MPI_INT);
    MPI_Op own;
    int data[4] = {0};
    MPI_Op_create(never_called, 1, &own);
    MPI_Win_lock_all(0, win);
    REFUSED(MPI_ERR_RANK, MPI_Put(data, 1, MPI_INT, size, 0, 1, MPI_INT, win));
    REFUSED(MPI_ERR_RANK, MPI_Win_flush(MPI_ANY_SOURCE, win));
    REFUSED(MPI_ERR_COUNT, MPI_Put(data, -1, MPI_INT, next, 0, -1, MPI_INT, win));
    REFUSED(MPI_ERR_BUFFER, MPI_Get(NULL, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    REFUSED(MPI_ERR_TYPE, MPI_Put(data, 1, MPI_INT, next, 0, 1, MPI_DATATYPE_NULL, win));
    REFUSED(MPI_ERR_COUNT, MPI_Put(data, 2, MPI_INT, next, 0, 1, MPI_INT, win));
    REFUSED(MPI_ERR_TYPE, MPI_Accumulate(data, 1, MPI_FLOAT, next, 0, 1, MPI_INT, MPI_SUM, win));
    REFUSED(MPI_ERR_TYPE, MPI_Fetch_and_op(data, data + 2, pair, next, 0, MPI_SUM, win));
    REFUSED(MPI_ERR_OP, MPI_Accumulate(data, 1, MPI_INT, next, 0, 1, MPI_INT, own, win));
    REFUSED(MPI_ERR_OP, MPI_Accumulate(data, 1, MPI_FLOAT, next, 0, 1, MPI_FLOAT, MPI_BXOR, win));
    REFUSED(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, data, sizeof data));
    flush_and_sync(win);
    CHECK(is_blank(window.memory, sizeof data));
    MPI_Win_unlock_all(win);
    MPI_Win_call_errhandler(win, MPI_ERR_OTHER);
    CHECK(heard == MPI_ERR_OTHER);
    close_window(&window);
    FAILS(MPI_ERR_WIN, MPI_Win_fence(0, win));
    FAILS(MPI_ERR_WIN, MPI_Win_free(&window.win));
    FAILS(MPI_ERR_SIZE, MPI_Win_create(data, -1, 1, MPI_INFO_NULL, WORLD, &none));
    FAILS(MPI_ERR_DISP, MPI_Win_create(data, sizeof data, 0, MPI_INFO_NULL, WORLD, &none));
    FAILS(MPI_ERR_BASE, MPI_Win_create(NULL, sizeof data, 1, MPI_INFO_NULL, WORLD, &none));
    MPI_Op_free(&own), MPI_Type_free(&pair);
}
