#include "support/forks.h"

#include <pthread.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void close_gate(void) {
    pthread_rwlock_wrlock(&gate);
}

/* The lock knows its writer by an id that the child does not inherit. */
static void renew_gate(void) {
    pthread_rwlock_init(&gate, NULL);
}

static void prepare_for_forks(void) {
    pthread_atfork(close_gate, forks_allow, renew_gate);
}

void forks_postpone(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    pthread_rwlock_rdlock(&gate);
}

void forks_allow(void) {
    pthread_rwlock_unlock(&gate);
}
