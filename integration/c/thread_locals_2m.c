/* Just more than a Rust thread's usual stack. */
#define KIB 2150
#include "thread_locals.c"
