/* Bad arguments and error handlers. The guard/ cases ask for more than the standard promises. */
#include "cases.h"

static int data[4];

/* Each bad argument of a message has its class, and the job goes on. */
CASE(bad_messages, "errors/messages", 1) {
    MPI_Datatype raw;
    MPI_Request request;
    MPI_Type_contiguous(2, MPI_INT, &raw);
    FAILS(MPI_ERR_RANK, MPI_Send(data, 1, MPI_INT, size, 0, WORLD));
    FAILS(MPI_ERR_RANK, MPI_Isend(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request));
    FAILS(MPI_ERR_RANK, MPI_Recv(data, 1, MPI_INT, -9, 0, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_RANK, MPI_Probe(1, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_TAG, MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(MPI_ERR_TAG, MPI_Irecv(data, 1, MPI_INT, 0, -7, WORLD, &request));
    FAILS(MPI_ERR_COUNT, MPI_Send_init(data, -1, MPI_INT, 0, 0, WORLD, &request));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(data, 1, raw, 0, 0, WORLD));
    FAILS(MPI_ERR_COMM, MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
    FAILS(MPI_ERR_ARG, MPI_Irecv(data, 1, MPI_INT, 0, 0, WORLD, NULL));
    FAILS(MPI_ERR_RANK, MPI_Sendrecv(data, 1, MPI_INT, size, 0, data + 1, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE));
    MPI_Type_free(&raw);
    ring(&rank, 1, MPI_INT, data, 1, MPI_INT);
    CHECK(data[0] == previous);
}

CASE(bad_requests, "errors/requests", 1) {
    MPI_Request request = MPI_REQUEST_NULL;
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
    FAILS(MPI_ERR_REQUEST, MPI_Request_free(&request));
    FAILS(MPI_ERR_COUNT, MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE));
    MPI_Irecv(data, 1, MPI_INT, 0, 1, WORLD, &request);
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(bad_types, "errors/types", 1) {
    MPI_Datatype type = MPI_INT;
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&type));
    FAILS(MPI_ERR_TYPE, MPI_Type_dup(MPI_DATATYPE_NULL, &type));
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
    FAILS(MPI_ERR_COUNT, MPI_Type_indexed(1, (int[]){-1}, (int[]){0}, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_indexed(1, NULL, NULL, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){0}, 0, MPI_INT, &type));
}

CASE(bad_collectives, "errors/collectives", 1) {
    float fractions[2] = {0};
    MPI_Comm comm = WORLD;
    MPI_Op op = MPI_SUM;
    FAILS(MPI_ERR_ROOT, MPI_Bcast(data, 1, MPI_INT, size, WORLD));
    FAILS(MPI_ERR_ROOT, MPI_Reduce(data, data + 1, 1, MPI_INT, MPI_SUM, -1, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(fractions, fractions + 1, 1, MPI_FLOAT, MPI_BXOR, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_OP_NULL, WORLD));
    FAILS(MPI_ERR_OP, MPI_Scan(data, data + 1, 1, MPI_INT, MPI_NO_OP, WORLD));
    FAILS(MPI_ERR_OP, MPI_Op_free(&op));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Allgather(data, -1, MPI_INT, data + 1, -1, MPI_INT, WORLD));
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&comm));
}

static MPI_Comm recipient;
static void note(MPI_Comm *comm, int *code, ...) { recipient = *comm, data[0] = *code; }

/* A handler belongs to one communicator, is inherited by those made from it, and hears which one failed. */
CASE(handlers, "errors/handlers", 1) {
    char text[MPI_MAX_ERROR_STRING];
    int length = 0, class = MPI_SUCCESS;
    MPI_Errhandler made, found;
    MPI_Comm parent, child;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_errhandler(note, &made);
    MPI_Comm_set_errhandler(parent, made);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN);
    MPI_Comm_get_errhandler(child, &found);
    CHECK(found == made);
    MPI_Errhandler_free(&made), MPI_Errhandler_free(&found);
    MPI_Send(data, 1, MPI_INT, size, 0, child);
    MPI_Error_class(data[0], &class);
    CHECK(class == MPI_ERR_RANK && recipient == child && made == MPI_ERRHANDLER_NULL);
    CHECK(MPI_Comm_call_errhandler(child, MPI_ERR_OTHER) == MPI_SUCCESS && data[0] == MPI_ERR_OTHER);
    MPI_Error_string(MPI_Send(data, 1, MPI_INT, size, 0, parent), text, &length);
    CHECK(recipient == child && length == (int)strlen(text) && strstr(text, "rank"));
    MPI_Comm_free(&parent), MPI_Comm_free(&child);
}

/* Handles that were freed, made up or of another kind are refused. */
CASE(wild_handles, "guard/handles", 1) {
    MPI_Datatype type = vector(2, 1, 2, MPI_INT), stale_type = type;
    MPI_Request request, stale_request;
    MPI_Comm comm, stale_comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &request);
    stale_comm = comm, stale_request = request;
    FAILS(MPI_ERR_COMM, MPI_Barrier((MPI_Comm)type));
    MPI_Comm_free(&comm), MPI_Type_free(&type);
    FAILS(MPI_ERR_COMM, MPI_Barrier(stale_comm));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    type = vector(2, 1, 2, MPI_INT);
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&stale_comm));
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&stale_type));
    FAILS(MPI_ERR_REQUEST, MPI_Wait(&stale_request, MPI_STATUS_IGNORE));
    MPI_Type_free(&type);
    for (int i = 0; i < 200; i++) {
        void *wild = (void *)(uintptr_t)(i < 100 ? noise(1, i) : 0x300u + i);
        MPI_Message message = wild;
        request = wild;
        FAILS(MPI_ERR_COMM, MPI_Comm_size(wild, data));
        FAILS(MPI_ERR_TYPE, MPI_Send(data, 1, wild, 0, 0, WORLD));
        FAILS(MPI_ERR_OP, MPI_Allreduce(data, data + 1, 1, MPI_INT, wild, WORLD));
        FAILS(MPI_ERR_ERRHANDLER, MPI_Comm_set_errhandler(WORLD, wild));
        FAILS(MPI_ERR_REQUEST, MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
        FAILS(MPI_ERR_REQUEST, MPI_Testany(1, &request, data, data + 1, MPI_STATUS_IGNORE));
        FAILS(MPI_ERR_REQUEST, MPI_Cancel(&request));
        FAILS(MPI_ERR_REQUEST, MPI_Mrecv(data, 1, MPI_INT, &message, MPI_STATUS_IGNORE));
    }
}

/* Nothing is written past a buffer or an array, and no size wraps around. */
CASE(bounds, "guard/bounds", 1) {
    char *packed = blank(16);
    int position = 4;
    MPI_Datatype type = vector(1 << 30, 1, 2, MPI_DOUBLE), other;
    FAILS(MPI_ERR_TRUNCATE, MPI_Pack(data, 2, MPI_INT, packed, 11, &position, WORLD));
    FAILS(MPI_ERR_TRUNCATE, MPI_Unpack(packed, 11, &position, data, 2, MPI_INT, WORLD));
    FAILS(MPI_ERR_ARG, MPI_Type_get_contents(type, 2, 0, 1, (int *)packed, NULL, &other));
    FAILS(MPI_ERR_TYPE, MPI_Type_get_contents(MPI_INT, 0, 0, 0, NULL, NULL, NULL));
    CHECK(position == 4 && is_blank(packed, 16));
    FAILS(MPI_ERR_ARG, MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C, MPI_INT, &other));
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(INT32_MAX, type, &other));
    FAILS(MPI_ERR_COUNT, MPI_Send(data, INT32_MAX, type, 0, 0, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Send_c(data, INT64_MAX, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Send(MPI_BOTTOM, 1, type, 0, 0, WORLD));
    MPI_Type_free(&type), free(packed);
}

CASE(misuse, "guard/misuse", 1) {
    MPI_Request request;
    MPI_Comm comm;
    FAILS(MPI_ERR_OTHER, MPI_Init(NULL, NULL));
    FAILS(MPI_ERR_ARG, MPI_Error_class(-5, data));
    FAILS(MPI_ERR_ARG, MPI_Comm_split(WORLD, -2, 0, &comm));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Neighbor_allgather(data, 1, MPI_INT, data + 1, 1, MPI_INT, WORLD));
    MPI_Barrier_init(WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
    FAILS(MPI_ERR_REQUEST, MPI_Cancel(&request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

/* A function that is only exported says so, by name. */
CASE(unsupported, "guard/unsupported", 1) {
    char text[MPI_MAX_ERROR_STRING];
    int code;
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, code = MPI_Publish_name("service", MPI_INFO_NULL, "port"));
    MPI_Error_string(code, text, data);
    CHECK(strstr(text, "MPI_Publish_name") != NULL);
}
