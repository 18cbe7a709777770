/*
 * The process's one index of addresses: which allocator serves from which range.
 *
 * A pool enters its segments, and any other allocator each of its blocks. Ranges overlap where one
 * allocator stands on another. Entering one needs no memory. The index takes no other lock under
 * its own, so any may be held around these calls.
 */
#ifndef TN_RANGES_H
#define TN_RANGES_H

#include "lib/resource/resource.h"

/* It lies inside its owner's record. While it is in the index, only a visitor may change `holder`.
 */
struct range {
    uintptr_t start;
    size_t size;              /* not 0 */
    tarn_resource *allocator; /* NULL for a closed block: see closed_blocks.h */
    tn_holder holder;         /* if the range is one block; 0 for a segment */

    struct range *child[2];
    uintptr_t highest; /* of all addresses in this range and those beneath it in the tree */
};

enum verdict { TN_GO_ON, TN_STOP, TN_STOP_AND_REMOVE };

/* Runs under the lock of the range, so it may not call tarn. */
typedef enum verdict range_visitor(void *data, struct range *range);

static inline struct extent tn_range_extent(const struct range *range)
{
    return (struct extent){(void *)range->start, range->size, range->holder, NULL, NULL};
}

void tn_range_add(struct range *range);
void tn_range_remove(struct range *range);

/* Visits the ranges that hold the address, and gives the one that it stopped at, or NULL. */
struct range *tn_ranges_at(const void *address, range_visitor *visit, void *data);
void tn_ranges_each(range_visitor *visit, void *data);

#endif
