/* Usage: sessions STORY. Uses sessions before, beside, after and without MPI_Init. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONG = 1 << 20, THREADS = 3 };

typedef struct { MPI_Session session; MPI_Comm comm; int rank, size; } library;

static library open_library(const char *tag) {
    library it;
    MPI_Group all, same;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &it.session);
    MPI_Group_from_session_pset(it.session, "mpi://WORLD", &all);
    MPI_Group_excl(all, 0, NULL, &same);
    MPI_Comm_create_from_group(same, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &it.comm);
    MPI_Group_free(&all), MPI_Group_free(&same);
    MPI_Comm_rank(it.comm, &it.rank), MPI_Comm_size(it.comm, &it.size);
    return it;
}

static void close_library(library it) {
    MPI_Comm_free(&it.comm);
    MPI_Session_finalize(&it.session);
    assert(it.session == MPI_SESSION_NULL);
}

static void assert_sum(MPI_Comm comm) {
    int rank, sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    assert(sum == 0 + 1 + 2);
}

static void *use_once(void *tag) {
    library it = open_library(tag);
    assert_sum(it.comm);
    close_library(it);
    return NULL;
}

static void assert_phase(int initialised, int finalised) {
    int flags[2];
    MPI_Initialized(flags), MPI_Finalized(flags + 1);
    assert(flags[0] == initialised && flags[1] == finalised);
}

static void assert_hint(MPI_Info info, const char *key, const char *expected) {
    char value[64] = "";
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &(int){0});
    assert(!strcmp(value, expected));
    MPI_Info_free(&info);
}

static MPI_Session handled;

static void on_error(MPI_Session *session, int *code, ...) { (void)code, handled = *session; }

static void queries(void) {
    MPI_Session session;
    MPI_Errhandler handler;
    MPI_Info asked, info;
    MPI_Group group;
    char name[8];
    int number = sizeof name;
    MPI_Session_create_errhandler(on_error, &handler);
    MPI_Info_create(&asked);
    MPI_Info_set(asked, "thread_level", "many");
    assert(MPI_Session_init(asked, handler, &session) == MPI_ERR_INFO_VALUE && handled == MPI_SESSION_NULL);
    MPI_Info_set(asked, "thread_level", " MPI_THREAD_FUNNELED\r");
    MPI_Session_init(asked, handler, &session);
    MPI_Session_get_info(session, &info), assert_hint(info, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_get_info(session, &info), assert_hint(info, "mpi_memory_alloc_kinds", "mpi,system");
    MPI_Session_get_pset_info(session, "mpi://world", &info), assert_hint(info, "mpi_size", "3");
    MPI_Session_get_pset_info(session, "mpi://SELF", &info), assert_hint(info, "mpi_size", "1");
    MPI_Session_get_nth_pset(session, asked, 0, &number, name);
    assert(number == sizeof "mpi://WORLD" && !strcmp(name, "mpi://W"));
    MPI_Query_thread(&number);
    assert(number == MPI_THREAD_MULTIPLE);
    MPI_Session_get_num_psets(session, asked, &number);
    assert(number == 2 && MPI_Session_get_nth_pset(session, asked, 2, &number, name) == MPI_ERR_ARG);
    assert(MPI_Group_from_session_pset(session, "mpi://MOON", &group) == MPI_ERR_ARG && handled == session);
    MPI_Info_free(&asked);
    MPI_Session_finalize(&session);
}

static void windows_and_datatypes(void) {
    library it = open_library("objects");
    MPI_Datatype pair;
    MPI_Request request;
    MPI_Win window;
    int *shared, got[2];
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Win_allocate(sizeof got, sizeof *got, MPI_INFO_NULL, it.comm, &shared, &window);
    shared[0] = shared[1] = it.rank;
    MPI_Barrier(it.comm);
    MPI_Win_lock_all(0, window);
    MPI_Rget(got, 1, pair, 2, 0, 1, pair, window, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    assert(got[0] == 2 && got[1] == 2);
    MPI_Win_free(&window), MPI_Type_free(&pair);
    close_library(it);
}

static void split_by_process_set(void) {
    library it = open_library("split");
    const char *names[] = {"mpi://MOON", "mpi://SELF", "mpi://WORLD"};
    MPI_Info info;
    MPI_Info_create(&info);
    for (int i = 0; i < 3; i++) {
        MPI_Comm part;
        int size = 0;
        MPI_Info_set(info, "mpi_pset_name", names[i]);
        MPI_Comm_split_type(it.comm, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &part);
        if (part != MPI_COMM_NULL) MPI_Comm_size(part, &size), MPI_Comm_free(&part);
        assert(size == (i == 2 ? it.size : i));
    }
    MPI_Info_free(&info);
    close_library(it);
}

/* A session's buffer serves its own communicators, and no other session's. */
static void buffers(void) {
    library mine = open_library("mine"), other = open_library("other");
    MPI_Comm copy;
    void *address;
    int got = -1;
    MPI_Comm_dup(mine.comm, &copy);
    MPI_Session_attach_buffer(mine.session, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Comm_set_errhandler(other.comm, MPI_ERRORS_RETURN);
    assert(MPI_Bsend(&mine.rank, 1, MPI_INT, mine.rank, 0, other.comm) == MPI_ERR_BUFFER);
    MPI_Bsend(&mine.rank, 1, MPI_INT, mine.rank, 0, copy);
    MPI_Recv(&got, 1, MPI_INT, mine.rank, 0, copy, MPI_STATUS_IGNORE);
    assert(got == mine.rank);
    MPI_Session_flush_buffer(mine.session);
    MPI_Session_detach_buffer(mine.session, &address, &got);
    assert(address == MPI_BUFFER_AUTOMATIC);
    MPI_Comm_free(&copy);
    close_library(mine), close_library(other);
}

/* A group keeps its session, so a communicator that is made from it has the session's buffer. */
static void groups(void) {
    library it = open_library("groups");
    MPI_Group all, groups[3];
    MPI_Win window;
    MPI_File file;
    MPI_Session_attach_buffer(it.session, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Win_create_dynamic(MPI_INFO_NULL, it.comm, &window);
    MPI_Win_get_group(window, groups), MPI_Win_free(&window);
    assert(!MPI_File_open(it.comm, "/proc/self/exe", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    MPI_File_get_group(file, groups + 1), MPI_File_close(&file);
    MPI_Comm_group(it.comm, &all), MPI_Group_union(MPI_GROUP_EMPTY, all, groups + 2), MPI_Group_free(&all);
    for (int i = 0; i < 3; i++) {
        MPI_Comm comm;
        MPI_Comm_create_from_group(groups[i], "derived", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
        assert(!MPI_Bsend(&i, 1, MPI_INT, it.rank, 0, comm));
        MPI_Recv(&(int){0}, 1, MPI_INT, it.rank, 0, comm, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm), MPI_Group_free(groups + i);
    }
    close_library(it);
}

/* The end of a session completes a send whose request was freed, so its buffer may be reused. */
static void last_words(void) {
    static char data[LONG];
    library it = open_library("last");
    MPI_Request request;
    if (it.rank == 0) {
        MPI_Isend(memset(data, 7, LONG), LONG, MPI_CHAR, 1, 0, it.comm, &request);
        MPI_Request_free(&request);
        MPI_Send(NULL, 0, MPI_CHAR, 2, 0, it.comm);
    } else if (it.rank == 2) {
        MPI_Recv(NULL, 0, MPI_CHAR, 0, 0, it.comm, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_CHAR, 1, 0, it.comm);
    } else {
        MPI_Recv(NULL, 0, MPI_CHAR, 2, 0, it.comm, MPI_STATUS_IGNORE);
        MPI_Recv(data, LONG, MPI_CHAR, 0, 0, it.comm, MPI_STATUS_IGNORE);
        assert(data[0] == 7 && !memcmp(data, data + 1, LONG - 1));
    }
    close_library(it);
    memset(data, 0, LONG);
}

static void alone(void) {
    pthread_t threads[THREADS];
    char *tags[THREADS] = {"a", "b", "c"};
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, use_once, tags[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    queries(), windows_and_datatypes(), split_by_process_set(), buffers(), groups();
    /* A child's exit must not take its parent out of the job. */
    if (!fork()) exit(0);
    assert(wait(NULL) > 0);
    last_words();
    assert_phase(0, 0);
}

static void around(void) {
    use_once("before");
    library it = open_library("around");
    MPI_Init(NULL, NULL);
    use_once("beside");
    assert_phase(1, 0);
    assert_sum(MPI_COMM_WORLD);
    MPI_Finalize();
    assert_sum(it.comm);
    close_library(it);
    use_once("after");
    assert_phase(1, 1);
}

static void after(void) {
    MPI_Init(NULL, NULL);
    assert_sum(MPI_COMM_WORLD);
    MPI_Finalize();
    use_once("after");
    last_words();
    assert_phase(1, 1);
}

static library global;

static void close_global(void) {
    assert_sum(global.comm);
    close_library(global);
}

static void finalise(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
#define STORY(name) (argc == 2 && !strcmp(argv[1], name))
    if (STORY("alone")) alone();
    else if (STORY("around")) around();
    else if (STORY("after")) after();
    else if (STORY("at-exit")) atexit(close_global), global = open_library("global");
    else if (STORY("world-at-exit")) atexit(finalise), MPI_Init(NULL, NULL), assert_sum(MPI_COMM_WORLD);
    else if (STORY("unfinished")) {
        library it = open_library("unfinished");
        if (it.rank != 1) assert_sum(it.comm);
    } else if (STORY("late")) use_once("late"), MPI_Alloc_mem(1, MPI_INFO_NULL, &(void *){0});
    else return 2;
    return 0;
}
