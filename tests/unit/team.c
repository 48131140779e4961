#include "runtime/cpu/team.h"

#include <omp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { THREADS = 5, MOST_PIECES = 40, TASKS = 300 };

typedef struct tally {
    int visits[MOST_PIECES]; /* not atomic, so that a missing barrier is a race */
    _Atomic int strangers;
    int wrong_counts;
} tally;

static void visit(const task *work, int thread, int64_t piece) {
    tally *t = work->data;
    t->visits[piece]++;
    t->strangers += thread >= work->threads;
}

static void run_tasks(team *members, void *user) {
    static const char weight[1 << 12];
    tally *t = user;
    for (int turn = 0; turn < TASKS; turn++) {
        int pieces = 1 + turn * 7 % MOST_PIECES, threads = 1 + turn % (pieces < THREADS ? pieces : THREADS);
        task work = {visit, .data = t, .pieces = pieces, .threads = threads};
        task_share shares[THREADS];
        if (members)
            team_run(members, work, (foresight){weight, turn % 2 ? sizeof weight : 0});
        else
            team_run_once((roster){THREADS, shares}, work);
        for (int i = 0; i < MOST_PIECES; i++) {
            t->wrong_counts += t->visits[i] != (i < pieces);
            t->visits[i] = 0;
        }
    }
}

static int faults_of_both_kinds_of_team(void) {
    tally t = {0};
    task_share shares[THREADS];
    team_gather((roster){THREADS, shares}, run_tasks, &t);
    run_tasks(NULL, &t);
    return t.wrong_counts + t.strangers;
}

static void each_piece_runs_once_before_its_task_ends(void **state) {
    (void)state;
    assert_int_equal(faults_of_both_kinds_of_team(), 0);
}

static void the_leader_does_it_all_where_openmp_gives_no_threads(void **state) {
    (void)state;
    int faults = 0;
    omp_set_max_active_levels(1);
#pragma omp parallel num_threads(2) reduction(+ : faults)
    faults += faults_of_both_kinds_of_team();
    assert_int_equal(faults, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_piece_runs_once_before_its_task_ends),
                                       cmocka_unit_test(the_leader_does_it_all_where_openmp_gives_no_threads)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
