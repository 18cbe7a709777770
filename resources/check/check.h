/* What the files of `check` share. */
#ifndef TN_CHECK_H
#define TN_CHECK_H

#include "lib/base/caller.h"
#include "lib/resource/resource.h"
#include "lib/stream/quarantine.h"

#include <tarn/resources/check.h>

struct check {
    struct device *device;
    tarn_resource *self;
    tarn_resource *upstream;
    tarn_check_options options;
    bool on_gpu;                               /* the memory is reached only in a stream's order */
    bool is_exclusive;                         /* managed, and a busy GPU has it to itself */
    const struct backend_announcer *announcer; /* or NULL */
    struct quarantine quarantine;              /* what graphs may still use */
    _Atomic(char *) unreported;                /* the first damage found in such a block */
};

/* What a tool that listens to the announcer lets anyone touch. */
enum exposure { TN_EXPOSE_NOTHING, TN_EXPOSE_BLOCK, TN_EXPOSE_GUARDS_TOO };

/* A block, between its guards. Its tarn_block's note points here. */
struct guarded {
    char *start; /* the upstream's block */
    char *ptr;
    size_t bytes;
    tarn_stream stream; /* these three are of the allocation */
    unsigned resets;    /* of the device, at its allocation */
    int thread;
    struct label *label;
    tn_event allocated; /* NULL if the block was ready on every stream at once */
    struct graph *born; /* that was being captured then */
    void *heap;         /* the announcer's */
    enum exposure exposed;
};

/* guards.c */

void tn_check_expose(const struct check *check, struct guarded *block, enum exposure exposure);
/* Writes the guards, and fills the block. */
tarn_status tn_check_prepare(const struct check *check, struct guarded *block, tarn_stream stream);
/* For a block with no work left on it. TARN_ERR_CORRUPT leaves the guards renewed. */
tarn_status tn_check_verify(const struct check *check, const struct guarded *block,
                            tarn_stream stream);
tarn_status tn_check_fill(const struct check *check, const struct guarded *block,
                          unsigned char value, tarn_stream stream);

/* streams.c */

/* Looks for misuse. Gives a reference to the graph that the stream is captured into, or NULL. */
tarn_status tn_check_stream(const struct check *check, tarn_stream stream, struct graph **graph);
/* Marks the allocation's place in its stream. */
tarn_status tn_check_mark(const struct check *check, struct guarded *block);
/* Waits for the freeing stream, and fails if that did not finish the allocation. */
tarn_status tn_check_order(const struct check *check, const struct guarded *block,
                           tarn_stream stream);

#endif
