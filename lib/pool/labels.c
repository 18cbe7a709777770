/*
 * The labels of a pool's blocks. A record keeps its label after the free, until it is handed out
 * under another. So a free does nothing for labels, and reuse under the same one counts nothing.
 */
#include "lib/pool/arena.h"

static struct label **slot_of(const struct block *block)
{
    struct record_group *group =
        (struct record_group *)((uintptr_t)block & ~(uintptr_t)(sizeof *group - 1));

    return &group->labels[block - group->records];
}

void tn_arena_label(const struct arena *arena, const void *ptr, tn_holder holder)
{
    struct label **slot = slot_of(*tn_arena_find(arena, ptr, holder));
    struct label *label = tn_caller()->label;

    if (*slot == label)
        return;
    tn_label_unref(*slot);
    *slot = tn_label_ref(label);
}

void tn_pool_label(const struct arena *arena, const void *ptr, tn_holder holder)
{
    struct thread_slot *slot;

    if (!tn_labels_are_in_use())
        return;
    slot = tn_lock_enter(&arena->lane->lock);
    tn_arena_label(arena, ptr, holder);
    tn_lock_leave(&arena->lane->lock, slot);
}

const struct label *tn_block_label(const struct block *block)
{
    return *slot_of(block);
}
