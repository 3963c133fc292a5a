/* Usage: lifetime STORY. Starts and ends a job in one of several ways, most of them bad. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, value[2];

static void assert_phase(int initialised, int finalised) {
    MPI_Initialized(value), MPI_Finalized(value + 1);
    assert(value[0] == initialised && value[1] == finalised);
}

static int count_environment_keys(void) {
    MPI_Info info;
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_get_nkeys(info, value);
    MPI_Info_free(&info);
    return value[0];
}

static void describe(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING], name[MPI_MAX_PROCESSOR_NAME], host[256];
    MPI_Get_version(value, value + 1);
    assert(value[0] == MPI_VERSION && value[1] == MPI_SUBVERSION);
    MPI_Abi_get_version(value, value + 1);
    assert(value[0] == MPI_ABI_VERSION && value[1] == MPI_ABI_SUBVERSION);
    MPI_Get_processor_name(name, value);
    gethostname(host, sizeof host);
    assert(!strcmp(name, host) && value[0] == (int)strlen(host));
    MPI_Query_thread(value), MPI_Is_thread_main(value + 1);
    assert(value[0] == MPI_THREAD_SINGLE && value[1]);
    double start = MPI_Wtime();
    usleep(10000);
    assert(MPI_Wtime() - start >= 0.01 && MPI_Wtick() > 0 && MPI_Wtick() <= 0.01);
    MPI_Get_library_version(library, value);
    printf("rank %d runs %s\n", rank, library);
}

/* Rank 1 has finalised. What does not wait for it still works; waiting for it is an error. */
static void outlive(void) {
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++) MPI_Irecv(value + i, 1, MPI_INT, 1, 1, WORLD, requests + i);
    assert(MPI_Probe(1, 2, WORLD, &status) == MPI_ERR_PROC_ABORTED);
    assert(MPI_Iprobe(1, 2, WORLD, value, &status) == MPI_SUCCESS && !value[0]);
    assert(MPI_Test(requests, value, &status) == MPI_SUCCESS && !value[0]);
    MPI_Cancel(requests);
    assert(MPI_Wait(requests, &status) == MPI_SUCCESS);
    assert(MPI_Waitany(2, requests, value, &status) == MPI_ERR_PROC_ABORTED && value[0] == 1);
    assert(MPI_Recv(value, 1, MPI_INT, 1, 0, WORLD, &status) == MPI_SUCCESS && value[0] == 1);
}

static void truncate_before_a_message_that_never_comes(void) {
    MPI_Request requests[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(value + tag, 1, MPI_INT, 1, tag, WORLD, requests + tag);
    MPI_Send((int[]){1, 2}, 2, MPI_INT, 1, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static int report_deletion(MPI_Comm comm, int key, void *name, void *state) {
    (void)comm, (void)key, (void)state;
    assert_phase(1, 0);
    MPI_Barrier(WORLD);
    if (rank == 0) printf("%s deleted; ", (char *)name);
    return MPI_SUCCESS;
}

/* Libraries clean up in this way. */
static void leave_attribute(char *name) {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, report_deletion, value, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, value[0], name);
    MPI_Comm_free_keyval(value);
}

int main(int argc, char **argv) {
#define STORY(name, who) (!strcmp(argv[1], name) && (who))
    if (STORY("early", 1)) MPI_Comm_rank(WORLD, &rank);
    assert_phase(0, 0);
    int keys = count_environment_keys();
    MPI_Init(&argc, &argv);
    assert_phase(1, 0);
    assert(keys > 0 && count_environment_keys() == keys);
    MPI_Comm_rank(WORLD, &rank);
    if (STORY("plain", 1)) describe();
    if (STORY("clean-up", 1)) leave_attribute("older"), leave_attribute("newer");
    if (STORY("file", rank == 1)) {
        MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
        MPI_File_open(MPI_COMM_SELF, "no/data", MPI_MODE_RDONLY, MPI_INFO_NULL, &(MPI_File){0});
    }
    if (STORY("abort", rank == 1)) printf("last words"), MPI_Abort(WORLD, 7);
    if (STORY("bad-rank", rank == 1)) MPI_Send(value, 1, MPI_INT, 5, 0, WORLD);
    if (STORY("truncated", rank == 1)) truncate_before_a_message_that_never_comes();
    if (STORY("killed", rank == 1)) puts("last line"), raise(SIGKILL);
    if (STORY("unfinished", rank == 1)) return 0;
    if (STORY("outlive", rank == 1)) MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
    else if (STORY("outlive", rank == 0)) outlive();
    else MPI_Barrier(WORLD);
    MPI_Finalize();
    assert_phase(1, 1);
    if (STORY("late", 1)) MPI_Barrier(WORLD);
    return 0;
}
