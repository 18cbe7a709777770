/* One contender on one workload. */
#ifndef TARN_BENCH_MEASURE_H
#define TARN_BENCH_MEASURE_H

#include "tools/bench/contender.h"

enum { ERROR_LENGTH = 512, ROUNDS = 3 };

/* A figure that was not measured is 0. */
struct result {
    bool sits_out;                /* the workload is not for this contender */
    size_t steps;                 /* of all threads in one pass; 0 if the contender sat out */
    double pass_ns[TIMED_PASSES]; /* for each step */
    double ns;                    /* their median */
    struct usage first;           /* after the warm-up */
    struct usage last;
    char error[ERROR_LENGTH];
};

/*
 * The contender starts empty, and holds nothing afterwards. A failure leaves only `error` set.
 * Returns what came of opening the contender.
 */
tarn_status measure(const struct contender *contender, const struct workload *workload,
                    struct result *result);

/* A stream of the contender's kind. A port of zeros may be closed too. */
tarn_status open_port(const struct contender *contender, bool on_legacy, struct port *port);
void close_port(const struct contender *contender, const struct port *port);

/* Of TIMED_PASSES figures. */
double median_of_passes(const double *passes);

#endif
