/* Buffers, patterns and types that many cases use. */
#include "cases.h"

void *blank(size_t bytes) {
    void *memory = malloc(bytes + 1);
    if (!memory) perror("malloc"), exit(2);
    return memset(memory, BLANK, bytes);
}

int is_blank(const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)memory)[i] != BLANK) return 0;
    return 1;
}

uint64_t noise(uint64_t seed, uint64_t i) {
    uint64_t x = (seed + 1) * 0x9E3779B97F4A7C15u + i;
    for (int round = 0; round < 2; round++) x = (x ^ x >> 32) * 0xD6E8FEB86659FD93u;
    return x ^ x >> 32;
}

void fill(unsigned char *data, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++) data[i] = noise(seed, i);
}

int is_filled(const unsigned char *data, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != (unsigned char)noise(seed, i)) return 0;
    return 1;
}

int count_of(MPI_Status *status, MPI_Datatype type) {
    int count = -1;
    MPI_Get_count(status, type, &count);
    return count;
}

/* Sends to the next rank and receives from the previous one. */
void ring(const void *out, int nout, MPI_Datatype out_type, void *in, int nin, MPI_Datatype in_type) {
    MPI_Sendrecv(out, nout, out_type, next, 0, in, nin, in_type, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

MPI_Datatype vector(int blocks, int length, int stride, MPI_Datatype inner) {
    MPI_Datatype made;
    MPI_Type_vector(blocks, length, stride, inner, &made);
    MPI_Type_commit(&made);
    return made;
}

MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

enum form form;
MPI_Request form_request = MPI_REQUEST_NULL;

void complete_form(void) {
    if (form == PERSISTENT) MPI_Start(&form_request);
    MPI_Wait(&form_request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(&form_request);
    CHECK(form_request == MPI_REQUEST_NULL);
}
