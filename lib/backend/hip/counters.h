/*
 * Words of pinned memory that streams count up, so that the host and other streams can tell how
 * far they have come.
 *
 * A counter has at most one write under way. So its word never goes back, and a stream that waits
 * for one of its values is not disturbed when it gets another owner.
 */
#ifndef TN_HIP_COUNTERS_H
#define TN_HIP_COUNTERS_H

#include "lib/backend/streams.h"

struct counter;

tarn_status tn_counter_take(struct device *device, struct counter **out);
/* Its write may still be under way. */
void tn_counter_give(struct device *device, struct counter *counter);

/*
 * Queues a write on a stream that is not being captured. A counter that is still busy is traded
 * for another. Nobody else may use it meanwhile. TARN_ERR_UNSUPPORTED if a capture has just begun.
 */
tarn_status tn_counter_write(struct device *device, struct counter **counter, tarn_stream stream);

/* These are about its last write. A counter that has had none is reached. */
tarn_status tn_counter_query(struct device *device, const struct counter *counter, bool *reached);
tarn_status tn_counter_await(struct device *device, const struct counter *counter);
/* Has a stream wait, which may be another GPU's but is not being captured. */
tarn_status tn_counter_order(struct device *device, const struct counter *counter,
                             tarn_stream stream);

/* Waits for every write that has been queued, whoever has the counter now. */
tarn_status tn_counters_await_all(struct device *device);
/* Frees the device's counters if none is taken or busy. That waits for the device. */
void tn_counters_trim(struct device *device);

#endif
