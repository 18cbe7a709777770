/* What tarn should think: which addresses are taken, and which stack is current. */
#ifndef MODEL_H
#define MODEL_H

#include "tests/model/stacks.h"

#include <pthread.h>

#define MOST_CLAIMS 1024

enum registry_slot { MAIN_SLOT, PINNED_SLOT, REGISTRY_SLOTS };

struct model {
    uint64_t seed;
    size_t watched_before; /* left by games that failed */
    char folder[2048];
    _Atomic uint64_t claims[MOST_CLAIMS];

    pthread_mutex_t mutex; /* for the list, and over each change to the registry */
    struct stack *stacks;  /* newest first */
    struct stack *initial; /* of the main slot */
    _Atomic(struct stack *) current[REGISTRY_SLOTS]; /* NULL during a change */
    atomic_size_t changes;
};

void model_open(struct model *model, uint64_t seed);
/* With no block live, no graph left and no stack held. */
void model_close(struct model *model);

/* Fails if the block overlaps a claim other than the `count` that are `excused`. */
size_t model_claim(struct model *model, struct block block, const size_t *excused, size_t count);
void model_unclaim(struct model *model, size_t claim);
void model_count(struct stack *stack, size_t bytes);
void model_uncount(struct stack *stack, size_t bytes);

/* The first three give a hold on the stack, which is a reference to its top. */
struct stack *model_add(struct model *model, struct stack *stack);
struct stack *model_hold(struct stack *stack);
struct stack *model_hold_current(struct model *model);
void model_drop(struct stack *stack);
/* NULL resets the main slot. */
void model_set_current(struct model *model, enum registry_slot which, struct stack *stack,
                       bool asks_for_previous);
/* By asking tarn, for a block whose allocation overlapped a change to the registry. */
struct stack *model_stack_of(struct model *model, const void *ptr);

/* These two are for when all threads are quiet; the second, when every block has been freed too. */
void model_expect_statistics(struct model *model, bool is_one_thread);
void model_expect_nothing_lost(struct model *model);

#endif
