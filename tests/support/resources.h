/* Short forms of tarn's calls that must succeed, and a base resource that tests can watch. */
#ifndef RESOURCES_H
#define RESOURCES_H

#include "tests/support/work.h"

#include <stdatomic.h>

/* On the device under test. Skips the test if the spec needs a GPU or jemalloc and there is none.
 */
tarn_resource *resource_new(const char *spec);
/* On a new dry device of 80 GiB. Skips the test unless the target is the host. */
tarn_resource *on_dry_card(const char *spec);
/* Takes over the caller's reference to `upstream`. */
tarn_resource *pool_over(tarn_resource *upstream, size_t initial_bytes, size_t max_bytes);
tarn_stats stats_of(tarn_resource *resource);
tarn_resource_info info_of(tarn_resource *resource);
const char *name_of(tarn_resource *resource);
struct block take(tarn_resource *resource, size_t bytes, tarn_stream stream);
void give(tarn_resource *resource, struct block block, tarn_stream stream);
bool overlap(struct block a, struct block b);

#define COMB_PIECES 8
/* Takes COMB_PIECES blocks, writes them, and frees every other one: no two idle ones touch. */
void make_comb(tarn_resource *resource, struct block *pieces, size_t bytes, tarn_stream stream);
/* Checks what was written to the rest, and frees them. */
void free_comb(tarn_resource *resource, const struct block *pieces, tarn_stream stream);

/*
 * A custom base resource that packs its blocks side by side into one buffer, lowest address first.
 * So its blocks are neighbours, and an address that is freed is the next to be used.
 */
struct shelf {
    atomic_size_t largest_request; /* it refuses more; 0: no such limit */
    atomic_bool refuses_all;
    atomic_size_t allocs;
    atomic_size_t frees;
    atomic_size_t refusals;
    atomic_size_t live_bytes;
    atomic_size_t destructions;
    struct shelf_space *space;
};

/* `shelf` must be zeroed, and outlive the resource. */
tarn_resource *shelf_new(struct shelf *shelf, size_t capacity);
/* Whether the block lies within one of the shelf's live blocks. */
bool shelf_holds(struct shelf *shelf, struct block block);

#endif
