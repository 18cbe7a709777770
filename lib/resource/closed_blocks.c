#include "lib/resource/closed_blocks.h"

#include "lib/resource/cross_stream.h"
#include "lib/resource/ranges.h"
#include "lib/stream/lane.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A process may have some 65,000 mappings in all. */
#define MOST_OCCUPIED 4096

enum closed_state {
    LOST, /* in a reset, after which a stale free is an error on CUDA too */
    OCCUPIED,
    AMBIGUOUS,
    FREED_ONCE, /* it was ambiguous, and a free came while a newer block was there */
};

/* Successive devices get the same addresses, so several may have one start. */
struct closed_block {
    struct range range; /* first; one byte, of no allocator */
    enum closed_state state;
    bool was_tried; /* to occupy */
    struct closed_block *next;
};

atomic_size_t tn_ambiguous_blocks;
static atomic_size_t occupied_count;

static void *page_of(const struct closed_block *closed_block)
{
    return (void *)(closed_block->range.start & ~((uintptr_t)getpagesize() - 1));
}

static enum verdict take_if(void *was_freed, struct range *range)
{
    return !range->allocator &&
                   (((struct closed_block *)range)->state == FREED_ONCE) == *(bool *)was_freed
               ? TN_STOP_AND_REMOVE
               : TN_GO_ON;
}

static struct closed_block *take(const void *ptr, bool was_freed)
{
    return (struct closed_block *)tn_ranges_at(ptr, take_if, &was_freed);
}

/* False for NULL. */
static bool discard(struct closed_block *closed_block)
{
    if (!closed_block)
        return false;
    if (closed_block->state == OCCUPIED) {
        (void)munmap(page_of(closed_block), 1);
        occupied_count--;
    } else if (closed_block->state != LOST) {
        tn_ambiguous_blocks--;
    }
    free(closed_block);
    return true;
}

/* When the newer block at the address goes. */
static void forget_frees(const void *ptr)
{
    while (discard(take(ptr, true)))
        continue;
}

struct collection {
    struct closed_block *list;
    void *unlisted; /* one of those that there was no memory for */
};

static void collect(void *data, struct extent extent)
{
    struct collection *collection = data;
    struct closed_block *closed_block = malloc(sizeof *closed_block);

    if (!closed_block) {
        collection->unlisted = extent.start;
        return;
    }
    *closed_block = (struct closed_block){.range = {.start = (uintptr_t)extent.start, .size = 1},
                                          .next = collection->list};
    collection->list = closed_block;
}

static tarn_status free_block(tarn_resource *resource, void *start)
{
    tarn_status status = resource->class->free(resource, start, NULL, TN_HELD_BY_APPLICATION);

    return status == TN_NOT_HELD ? tn_cross_stream_free(resource, start, NULL) : status;
}

void tn_closed_blocks_free(tarn_resource *resource)
{
    struct collection collection;

    do {
        collection = (struct collection){0};
        resource->class->visit(resource, TN_HELD_BY_APPLICATION, collect, &collection);
        for (struct closed_block *next; collection.list; collection.list = next) {
            void *start = (void *)collection.list->range.start;

            next = collection.list->next;
            if (tn_device_is_closed(resource->device)) {
                collection.list->state = AMBIGUOUS;
                tn_ambiguous_blocks++;
            }
            /* First, so that a free on another thread finds one or the other. */
            tn_range_add(&collection.list->range);
            forget_frees(start);
            if (TN_TWICE(free_block(resource, start)) == TN_NOT_HELD)
                (void)discard(take(start, false)); /* that thread was quicker */
        }
    } while (collection.unlisted && free_block(resource, collection.unlisted) == TARN_OK);
}

void tn_closed_blocks_note(tarn_resource *resource)
{
    struct collection collection = {0};

    resource->class->visit(resource, TN_HELD_BY_APPLICATION, collect, &collection);
    for (struct closed_block *next; collection.list; collection.list = next) {
        next = collection.list->next;
        tn_range_add(&collection.list->range);
    }
}

static enum verdict occupy(void *unused, struct range *range)
{
    struct closed_block *closed_block = (struct closed_block *)range;
    void *page;

    (void)unused;
    if (range->allocator || closed_block->was_tried || closed_block->state == FREED_ONCE)
        return TN_GO_ON;
    closed_block->was_tried = true;
    if (occupied_count >= MOST_OCCUPIED)
        return TN_STOP;
    page = mmap(page_of(closed_block), 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == page_of(closed_block)) {
        tn_ambiguous_blocks -= closed_block->state == AMBIGUOUS;
        closed_block->state = OCCUPIED;
        occupied_count++;
    } else if (page != MAP_FAILED) {
        (void)munmap(page, 1);
    }
    return TN_GO_ON;
}

void tn_closed_blocks_occupy(void)
{
    tn_ranges_each(occupy, NULL);
}

bool tn_closed_block_release(const void *ptr)
{
    return discard(take(ptr, false)) || tn_ambiguous_free((void *)ptr) == TARN_OK;
}

/* In place, so that a free on another thread never misses the record. */
static enum verdict note_free(void *unused, struct range *range)
{
    struct closed_block *closed_block = (struct closed_block *)range;

    (void)unused;
    if (range->allocator || closed_block->state != AMBIGUOUS)
        return TN_GO_ON;
    closed_block->state = FREED_ONCE;
    return TN_STOP;
}

/* Either free may have been the newer block's, and this one's stream may be the closed device's. */
static tarn_status free_newer(tarn_resource *owner, void *ptr)
{
    if (owner->device->backend->streams)
        TN_TRY(tn_device_drain(owner->device));
    TN_TRY(tn_free_to_owner(NULL, ptr, NULL));
    forget_frees(ptr);
    return TARN_OK;
}

tarn_status tn_ambiguous_free(void *ptr)
{
    struct closed_block *last = NULL;
    tarn_resource *owner;
    struct extent block;
    tarn_status status = TARN_OK;

    if (!tn_ranges_at(ptr, note_free, NULL) && (last = take(ptr, true)) == NULL)
        return TN_NOT_HELD;
    owner = tn_owner_of(ptr, &block);
    if (owner && !tn_device_is_closed(owner->device))
        status = last ? free_newer(owner, ptr) : TARN_OK;
    else if (!last)
        last = take(ptr, true);
    if (status == TARN_OK)
        discard(last);
    else
        tn_range_add(&last->range);
    tarn_resource_unref(owner);
    return status;
}
