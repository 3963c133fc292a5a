/* Self-checking MPI cases for 1 to 8 ranks. All but the guard ones hold on any good library. */
#ifndef CASES_H
#define CASES_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_RANKS = 8, MIB = 1 << 20, BLANK = 0xEE };
#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Defines a case, which is skipped on fewer ranks than it needs. */
#define CASE(function, name, ranks)                                                           \
    static void function(void);                                                               \
    __attribute__((constructor)) static void add_##function(void) { add_case(name, function, ranks); } \
    static void function(void)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

/* The call must raise an error of this class. Any other error ends the job. */
#define FAILS(class, call) (expect_error(), call, check(raised() == (class), #call " raises " #class, __FILE__, __LINE__))

typedef struct { double value; int index; } double_int;

extern int rank, size, next, previous;

void add_case(const char *name, void (*run)(void), int ranks);
void check(int condition, const char *text, const char *file, int line);
void expect_error(void);
int raised(void);

void *blank(size_t bytes);
int is_blank(const void *memory, size_t bytes);
uint64_t noise(uint64_t seed, uint64_t i);
void fill(unsigned char *data, size_t bytes, int seed);
int is_filled(const unsigned char *data, size_t bytes, int seed);
int count_of(MPI_Status *status, MPI_Datatype type);
void ring(const void *out, int nout, MPI_Datatype out_type, void *in, int nin, MPI_Datatype in_type);
MPI_Datatype vector(int blocks, int length, int stride, MPI_Datatype inner);
MPI_Datatype committed(MPI_Datatype type);

/* A collective case runs once in each form. COLLECTIVE calls the function of the current one, to its end. */
enum form { BLOCKING, IMMEDIATE, PERSISTENT, FORMS };
extern enum form form;
extern MPI_Request form_request;
void complete_form(void);

#define IN_EVERY_FORM for (form = BLOCKING; form < FORMS; form++)
#define COLLECTIVE(blocking, immediate, ...)                                      \
    (form == BLOCKING    ? blocking(__VA_ARGS__)                                  \
     : form == IMMEDIATE ? immediate(__VA_ARGS__, &form_request)                  \
                         : blocking##_init(__VA_ARGS__, MPI_INFO_NULL, &form_request), \
     complete_form())

#endif
