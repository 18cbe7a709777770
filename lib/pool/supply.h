/* One request on its way through the steps that may serve it. The rules of pool.h hold here too. */
#ifndef TN_POOL_SUPPLY_H
#define TN_POOL_SUPPLY_H

#include "lib/pool/pool.h"

struct supply {
    struct request request;
    size_t bytes;
    unsigned size_class;
    tn_holder holder;        /* or 0, to set the block aside */
    void *result;            /* the pointer, or the block that was set aside */
    uint64_t barrier_behind; /* the result needs a marker that covers this stamp, unless it is 0 */
    uint64_t awaited;        /* the waiting blocks up to this marker are worth waiting for */
    size_t refused_size;     /* asking for this much again is pointless */
    size_t refused_at;       /* while the pool has this much reserved */
    tarn_status refusal;     /* the last shortage; its message is in `message` */
    struct error message;
};

/* A step sets `again` if it supplied enough, so that it is repeated if another thread took that. */
typedef tarn_status supply_step(struct supply *supply, bool *again);

/* supply.c */

/*
 * The caller has set the request, the bytes, the class and the holder. The message is large, and
 * need not be zeroed. May let go.
 */
tarn_status tn_supply_serve(struct supply *supply);

/* growth.c: the steps may let go */

size_t tn_preferred_size(const struct request *request);
bool tn_is_doomed(const struct request *request);
supply_step tn_grow_amply, tn_grow_modestly, tn_grow_exactly;
supply_step tn_shrink_enough, tn_shrink_fully;
supply_step tn_fill_sealed;

#endif
