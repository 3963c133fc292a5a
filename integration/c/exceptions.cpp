// Usage: exceptions STORY. Throws from each kind of callback, catches around the call, and goes on.
#include <mpi.h>

#include <cassert>
#include <cstdlib>
#include <exception>
#include <map>
#include <string>

#define WORLD MPI_COMM_WORLD

namespace {

struct Thrown {
    int code;
};

int rank, size, frees;
bool throwing = true;

int maybe_throw(int code) {
    if (throwing) throw Thrown{code};
    return MPI_SUCCESS;
}

template <class Call> int caught(Call call) {
    try {
        call();
    } catch (const Thrown &thrown) {
        return thrown.code;
    }
    return MPI_SUCCESS;
}

#define THROWS(code, call) assert(caught([&] { call; }) == (code))

template <class Handle> void handler(Handle *, int *code, ...) { maybe_throw(*code); }

void throw_at_errors(MPI_Comm comm) {
    MPI_Errhandler made;
    MPI_Comm_create_errhandler(handler, &made);
    MPI_Comm_set_errhandler(comm, made);
}

void handlers() {
    int items[2] = {1, 2};
    MPI_Request request;
    throw_at_errors(WORLD);
    THROWS(MPI_ERR_RANK, MPI_Send(items, 1, MPI_INT, size, 0, WORLD));
    THROWS(MPI_ERR_ROOT, MPI_Bcast(items, 1, MPI_INT, size, WORLD));
    THROWS(MPI_ERR_IO, MPI_Comm_call_errhandler(WORLD, MPI_ERR_IO));
    MPI_Irecv(items, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, &request);
    const int two[2] = {};
    MPI_Send(two, 2, MPI_INT, (rank + 1) % size, 0, WORLD);
    THROWS(MPI_ERR_TRUNCATE, MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));

    MPI_Win win;
    MPI_Errhandler made;
    MPI_Win_create(items, sizeof items, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_create_errhandler(handler, &made);
    MPI_Win_set_errhandler(win, made);
    THROWS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(0, win));
    MPI_Win_free(&win);
}

void attributes() {
    int key, found;
    void *value;
    MPI_Comm comm, copy;
    MPI_Request request;
    MPI_Comm_create_keyval([](MPI_Comm, int, void *, void *, void *, int *) { return maybe_throw(101); },
                           [](MPI_Comm, int, void *, void *) { return maybe_throw(102); }, &key, nullptr);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_attr(comm, key, &key);
    THROWS(101, MPI_Comm_dup(comm, &copy));
    assert(copy == MPI_COMM_NULL);
    THROWS(101, MPI_Comm_idup(comm, &copy, &request));
    assert(copy == MPI_COMM_NULL);
    THROWS(102, MPI_Comm_free(&comm));
    MPI_Comm_get_attr(comm, key, &value, &found);
    assert(found && value == &key);
    MPI_Barrier(comm);
    throwing = false;
    MPI_Comm_free(&comm);
}

void requests() {
    MPI_Request list[3];
    MPI_Comm copy;
    for (int i = 0; i < 2; i++)
        MPI_Grequest_start([](void *, MPI_Status *) { return maybe_throw(103); },
                           [](void *) { return frees++, 0; }, [](void *, int) { return maybe_throw(104); },
                           nullptr, list + i);
    THROWS(104, MPI_Cancel(list));
    MPI_Grequest_complete(list[0]);
    THROWS(103, MPI_Wait(list, MPI_STATUS_IGNORE));
    assert(frees == 1);

    // The rest of the list is completed all the same.
    MPI_Grequest_complete(list[1]);
    MPI_Comm_idup(WORLD, &copy, list + 2);
    THROWS(103, MPI_Waitall(3, list, MPI_STATUSES_IGNORE));
    assert(frees == 2);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);

    MPI_Grequest_start(nullptr, [](void *) { return maybe_throw(105); }, nullptr, nullptr, list);
    MPI_Grequest_complete(list[0]);
    THROWS(105, MPI_Request_free(list));
}

MPI_Op op_of(MPI_User_function *function) {
    MPI_Op op;
    MPI_Op_create(function, 1, &op);
    return op;
}

void throwing_function(void *, void *, int *, MPI_Datatype *) { maybe_throw(106); }

void local_reduction() {
    int in = 1, out = 2;
    THROWS(106, MPI_Reduce_local(&in, &out, 1, MPI_INT, op_of(throwing_function)));
}

// Of two ranks, the root alone calls the function.
void reductions() {
    int in = 1, out;
    MPI_Op op = op_of(throwing_function);
    MPI_Request request;
    THROWS(rank ? 0 : 106, MPI_Reduce(&in, &out, 1, MPI_INT, op, 0, WORLD));
    MPI_Ireduce(&in, &out, 1, MPI_INT, op, 0, WORLD, &request);
    THROWS(rank ? 0 : 106, MPI_Wait(&request, MPI_STATUS_IGNORE));
}

// The handler's exception leaves the inner call, the callback and the outer call.
void nested() {
    int key;
    throw_at_errors(WORLD);
    MPI_Type_create_keyval(
        nullptr, [](MPI_Datatype, int, void *, void *) { return MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD); },
        &key, nullptr);
    MPI_Type_set_attr(MPI_INT, key, nullptr);
    THROWS(MPI_ERR_RANK, MPI_Type_delete_attr(MPI_INT, key));
}

void uncaught() {
    int in = 1, out = 2;
    MPI_Reduce_local(&in, &out, 1, MPI_INT, op_of(throwing_function));
}

// A reduction's function that communicates makes the library panic.
void panic() {
    int in = 1, out;
    MPI_Request request;
    MPI_Op op = op_of([](void *, void *, int *, MPI_Datatype *) {
        try {
            int found;
            MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
        } catch (...) {
            std::_Exit(3);
        }
    });
    MPI_Iallreduce(&in, &out, 1, MPI_INT, op, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

} // namespace

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> stories = {
        {"handlers", handlers}, {"attributes", attributes}, {"requests", requests}, {"local-reduction", local_reduction},
        {"reductions", reductions}, {"nested", nested}, {"uncaught", uncaught}, {"panic", panic}};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    stories.at(argv[1])();
    assert(std::uncaught_exceptions() == 0);
    int one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    assert(sum == size);
    return MPI_Finalize();
}
