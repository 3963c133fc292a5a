/* Uses the tool interface before MPI_Init and after MPI_Finalize, on two ranks, with
 * RINGBELL_HANG_REPORT=77 and RINGBELL_SECRET set. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char text[4096];

static MPI_T_cvar_handle control(const char *name) {
    MPI_T_cvar_handle handle;
    int index, count;
    assert(!MPI_T_cvar_get_index(name, &index) && !MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    assert(count <= (int)sizeof text);
    return handle;
}

static const char *value_of(MPI_T_cvar_handle handle) {
    assert(!MPI_T_cvar_read(handle, text));
    return text;
}

static void assert_refused(const char *name, const char *value, const char *remedy) {
    assert(MPI_T_cvar_write(control(name), value) == MPI_T_ERR_INVALID);
    MPI_Error_string(MPI_T_ERR_INVALID, text, &(int){0});
    assert(strstr(text, remedy));
}

/* Each variable is in one category, is found by its name, and does not show the secret. */
static void list_all(void) {
    int categories, cvars, pvars, seen[2] = {0}, counts[2], indices[64], index, kind;
    char name[64];
    MPI_T_category_get_num(&categories), MPI_T_cvar_get_num(&cvars), MPI_T_pvar_get_num(&pvars);
    for (int category = 0; category < categories; category++) {
        assert(!MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, counts, counts + 1, NULL));
        MPI_T_category_get_cvars(category, 64, indices);
        for (int i = 0; i < counts[0]; i++) {
            MPI_T_cvar_get_info(indices[i], name, &(int){64}, NULL, NULL, NULL, text, &(int){4096}, NULL, &kind);
            assert(strlen(text) > 10 && !MPI_T_cvar_get_index(name, &index) && index == seen[0]++);
            if (!strcmp(name, "RINGBELL_LINK")) assert(kind == MPI_T_SCOPE_ALL_EQ);
            assert(!strstr(value_of(control(name)), getenv("RINGBELL_SECRET")));
        }
        MPI_T_category_get_pvars(category, 64, indices);
        for (int i = 0; i < counts[1]; i++) {
            MPI_T_pvar_get_info(indices[i], name, &(int){64}, NULL, &kind, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
            assert(!MPI_T_pvar_get_index(name, kind, &index) && index == seen[1]++);
        }
    }
    assert(cvars > 30 && seen[0] == cvars && pvars > 10 && seen[1] == pvars);
    assert(MPI_T_cvar_get_index("RINGBELL_SECRET", &index) == MPI_T_ERR_INVALID_NAME);
    assert(MPI_T_cvar_handle_alloc(cvars, NULL, &(MPI_T_cvar_handle){0}, &index) == MPI_T_ERR_INVALID_INDEX);
    assert(MPI_T_category_get_cvars(-1, 64, indices) == MPI_T_ERR_INVALID_INDEX);
    assert(MPI_T_pvar_get_index("bytes_sent", MPI_T_PVAR_CLASS_TIMER, &index) == MPI_T_ERR_INVALID_NAME);
    assert(MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID && MPI_T_cvar_get_index(NULL, &index) == MPI_T_ERR_INVALID);
    assert(!MPI_T_event_get_num(counts) && !MPI_T_source_get_num(counts + 1) && !counts[0] && !counts[1]);
    assert(MPI_T_source_get_timestamp(0, &(MPI_Count){0}) == MPI_T_ERR_INVALID_INDEX);
}

static MPI_T_pvar_session session;

static MPI_T_pvar_handle counter(const char *name, int class) {
    MPI_T_pvar_handle handle;
    int index, count;
    assert(!MPI_T_pvar_get_index(name, class, &index));
    assert(!MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) && count == 1);
    return handle;
}

static unsigned long long count_of(MPI_T_pvar_handle handle) {
    unsigned long long count;
    assert(!MPI_T_pvar_read(session, handle, &count));
    return count;
}

static void exchange(int peer) {
    MPI_Sendrecv(text, 100, MPI_CHAR, peer, 0, text + 100, 100, MPI_CHAR, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static MPI_T_pvar_handle measured;
static int reductions;

static void measure_in_reduction(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)count, (void)type;
    assert(MPI_T_pvar_read(session, measured, &(unsigned long long){0}) == MPI_T_ERR_NOT_ACCESSIBLE);
    assert(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES) == MPI_T_ERR_NOT_ACCESSIBLE);
    /* The other thread now waits for this reduction, and must not block the tool interface. */
    usleep(20000);
    assert(!MPI_T_pvar_get_num(&(int){0}));
    *(int *)inout += *(int *)in, reductions++;
}

static atomic_int is_reduced;

static void *keep_reading(void *unused) {
    while (!is_reduced) count_of(measured);
    return unused;
}

static void reduce_while_measuring(void) {
    MPI_Op op;
    pthread_t reader;
    int sum = 1;
    measured = counter("messages_sent", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_start(session, measured);
    MPI_Op_create(measure_in_reduction, 1, &op);
    assert(!pthread_create(&reader, NULL, keep_reading, NULL));
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD);
    is_reduced = 1;
    pthread_join(reader, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &reductions, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(sum == 2 && reductions > 0 && count_of(measured) > 0);
    MPI_Op_free(&op);
}

int main(void) {
    int number, rank;
    unsigned long long count;
    assert(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
    assert(!MPI_T_init_thread(MPI_THREAD_MULTIPLE, &number) && number == MPI_THREAD_MULTIPLE);
    list_all();
    MPI_T_cvar_handle report = control("RINGBELL_HANG_REPORT"), machine = control("RINGBELL_RANKS_PER_MACHINE");
    assert(!strcmp(value_of(report), "77"));
    assert(!MPI_T_cvar_write(machine, " 1\r"));
    assert_refused("RINGBELL_RANKS_PER_MACHINE", "0", "a whole number from 1");
    assert_refused("RINGBELL_LINK", "pigeon", "must be shm");
    assert_refused("RINGBELL_ALGORITHM", "guess", "tuned");
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle bytes = counter("bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle messages = counter("messages_sent", MPI_T_PVAR_CLASS_COUNTER), stale = messages;
    assert(!MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES) && count_of(bytes) == 0);

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &number);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    exchange(!rank);
    assert(count_of(messages) == 1 && count_of(bytes) == 100);
    MPI_T_pvar_stop(session, messages), exchange(!rank);
    assert(!MPI_T_pvar_readreset(session, bytes, &count) && count == 200);
    MPI_T_pvar_start(session, messages), exchange(!rank);
    assert(count_of(messages) == 2 && count_of(bytes) == 100);
    MPI_T_pvar_stop(session, bytes);
    MPI_Comm neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours);
    MPI_Comm_size(neighbours, &number), MPI_Comm_free(&neighbours);
    assert(number == 1);
    reduce_while_measuring();
    setenv("RINGBELL_HANG_REPORT", "5", 1);
    assert(MPI_T_cvar_write(report, "6") == MPI_T_ERR_CVAR_SET_NEVER);
    MPI_Finalize();

    assert(!strcmp(value_of(report), "77") && !strcmp(value_of(machine), "1") && count_of(bytes) == 100);
    assert(!MPI_T_pvar_write(session, bytes, &count) && count_of(bytes) == 200);
    assert(!MPI_T_pvar_handle_free(session, &messages) && messages == MPI_T_PVAR_HANDLE_NULL);
    assert(MPI_T_pvar_read(session, stale, &count) == MPI_T_ERR_INVALID_HANDLE);
    assert(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    assert(MPI_T_cvar_read(report, text) == MPI_T_ERR_INVALID_HANDLE);
    assert(MPI_T_pvar_read(session, bytes, &count) == MPI_T_ERR_INVALID_SESSION);
    return MPI_T_finalize();
}
