/*
 * The pool off its fast path. docs/architecture.md has the design and the lock order.
 *
 * Unless it says otherwise, a function here is called with the pool's mutex held and no lane
 * lock. Those marked "may let go" drop the mutex while they call the upstream or the driver.
 */
#ifndef TN_POOL_H
#define TN_POOL_H

#include "lib/pool/arena.h"
#include "lib/pool/spans.h"
#include "lib/resource/kind.h"

struct pool;
struct request;

/* Where the memory comes from. With both of the pool's mutexes; all but `ample_size` may let go. */
struct pool_source {
    /* Adds enough to the request's heap, and if it can `size` bytes. */
    tarn_status (*grow)(const struct request *, size_t size);
    /* Optional: what to grow by while there is room, instead of the request's preferred size. */
    size_t (*ample_size)(const struct request *);
    /* Gives back idle memory until `keep_bytes` are left. */
    tarn_status (*shrink)(const struct request *, size_t keep_bytes);
    /* Gives everything back; no block is live. NULL if trimming does that. */
    tarn_status (*close)(const struct request *, size_t unused);
    /* Optional: as in struct resource_class, for a large block of the request's heap. */
    void *(*enlarge)(const struct request *, struct block *, const struct enlargement *);
    /* Optional, with no lock held: at a trim and at the end, gives back its own host memory. */
    void (*tidy)(struct pool *, bool is_last);
    bool moves_memory; /* an urgent `grow` makes its own room */
};

/* See release.c. Guarded by the pool's mutex, unless it says otherwise. */
struct release {
    bool is_enabled;         /* never changes */
    size_t floor_bytes;      /* the initial size, which stays */
    atomic_size_t threshold; /* a fall in one stream's live bytes that is worth a look */

    /* At the last look. */
    size_t free_bytes;
    size_t looked_at_bytes;

    bool is_under_way;   /* it has given pages back, and not grown since */
    size_t former_bytes; /* reserved before that release; 0 once it has been judged */
    bool was_wanted;     /* others have since taken some of that room */
    size_t mistakes;     /* releases in a row that the pool only took back */
    uint64_t released_at;
    uint64_t period_began_at;

    /* Guarded by the watcher's mutex. */
    bool is_watched;
    struct pool *next;
};

struct pool {
    tarn_resource resource;
    const struct pool_source *source;
    size_t max_bytes;
    size_t granule; /* segments are multiples of this, unless memory is short */
    bool defers;    /* the CPU can touch the memory, and the streams run behind it */

    /*
     * Held while the upstream is called, so that one thread at a time changes the segments and
     * the others go on; never while the pool waits for a stream. Recursive, since an upstream may
     * call back into the pool to make room.
     */
    pthread_mutex_t upstream_mutex;
    struct fork_guard fork_guards[2];
    pthread_mutex_t suspend_mutex; /* held throughout a suspend or a resume, before all others */

    TN_CACHE_ALIGNED pthread_mutex_t mutex;
    /* On a GPU, calls get the upstream mutex in the order in which they ask: see call.c. */
    pthread_cond_t turn_nears[16]; /* by ticket, so that the end of a turn wakes few */
    size_t tickets;
    atomic_size_t turn;
    uintptr_t turn_thread;
    size_t queued_bytes; /* that those who wait for their turn would grow by */

    struct span_map map;
    struct arena *shared_arena; /* memory that no stream's work uses; last in the list of arenas */
    struct arena *arenas;       /* newest first; the sealed ones are not here */
    struct arena *waiters;      /* those with waiting blocks */
    struct tree_node *captures; /* see capture.c */
    struct tree_node *delays;   /* see delays.c */
    struct arena_usage sealed;  /* the sum over the sealed arenas */
    size_t sealed_peak;         /* of their live bytes, since the peaks were last summed */
    size_t reserved_at_miss;    /* when no heap of a crowd had a small block to lend */
    size_t serving;             /* slow allocations under way, and uses: see suspend.c */
    size_t arena_count;
    size_t sweep_at; /* the arena count at which unused ones are retired */
    struct block *spare;
    struct record_group *slabs;
    size_t slab_bytes;
    size_t reserved_bytes;
    size_t promised_bytes; /* being asked of the upstream */
    size_t ceiling_bytes;  /* what the pool could reserve at most, as far as it knows */
    size_t peak_reserved_bytes;
    size_t peak_live_bytes;
    size_t recent_peak_bytes; /* the same, since release.c last began a period */
    size_t bytes_by_bits[TN_LARGEST_SEGMENT_BITS]; /* of segments, by their `natural_bits` */
    size_t opened_bytes;                           /* of those whose `min_bits` was lowered */
    bool is_shared;                                /* as its arenas have been told */
    bool is_full;
    bool counts_blocks; /* each live block holds a reference, and there is no fast path */
    struct release release;
};

/* Memory that would have served a request, had the work before this stamp been known to be done. */
struct wish {
    struct arena *arena; /* pinned */
    uint64_t stamp;
};

/* What one call into the pool holds. Starts as zeros, and ends with tn_call_end. */
struct call {
    bool holds_upstream;
    bool has_turn;
    bool wishes_all;           /* there were too many wishes to list */
    uint64_t patience_ends_at; /* for late lanes; 0 until it has needed any */
    size_t wish_count;
    struct wish wishes[16];
};

/* Someone who wants memory moved into a heap. */
struct request {
    struct pool *pool;
    struct call *call;
    struct arena *arena;
    struct heap *heap;
    tarn_stream stream;
    size_t size;
    size_t alignment;
    size_t preferred_size; /* how much to take when there is plenty, to save the next trip */
    /* Optional: narrows a free range to what the request takes of it. False if that is nothing. */
    bool (*narrow)(const void *data, uintptr_t *start, uintptr_t *end);
    const void *narrow_data;
    unsigned max_bits; /* it takes no block with a higher `min_bits` */
    bool on_host;      /* the memory must have finished: a stream's order is not enough */
    bool own_only;     /* takes from its own arena, and from nobody else */
    bool urgent;       /* growth has failed, so it takes what others would rather keep */
    bool has_asked;    /* about its wishes */
    bool is_initial;   /* it reserves the pool's initial size */
    bool may_wait;     /* growing and shrinking may wait for the memory that they take apart */
    uint64_t patience; /* it waits for the markers up to this serial; 0: for none */
};

static inline void tn_arena_lock(const struct arena *arena)
{
    tn_lock(&arena->lane->lock);
}

static inline void tn_arena_unlock(const struct arena *arena)
{
    tn_unlock(&arena->lane->lock);
}

/* With so many arenas, asking them all costs more than the rest of a request. */
static inline bool tn_pool_is_crowded(const struct pool *pool)
{
    return pool->arena_count > 32;
}

static inline bool tn_is_small_in_crowd(const struct request *request)
{
    return !request->heap->is_large && !request->urgent && tn_pool_is_crowded(request->pool);
}

/*
 * The least that such a request takes as a new span. Spans that were cut to the size of each block
 * would in time all be too short for the largest.
 */
static inline size_t tn_piece_size(const struct request *request)
{
    return (size_t)2 << tn_log2(request->size - 1);
}

/* The heap of a block that is not on its way between two. */
static inline struct heap *tn_heap_of(const struct pool *pool, const struct block *block)
{
    return tn_span_at(&pool->map, block->start)->heap;
}

/* An urgent request of no stream, for all the idle memory that there is. */
static inline struct request tn_shared_arena_request(struct pool *pool, struct call *call)
{
    return (struct request){.pool = pool,
                            .call = call,
                            .arena = pool->shared_arena,
                            .heap = &pool->shared_arena->heaps[TN_LARGE],
                            .alignment = TN_UNIT,
                            .max_bits = TN_LARGEST_SEGMENT_BITS,
                            .on_host = true,
                            .urgent = true};
}

/* pool.c: with no lock held */

struct pool_plan {
    const char *name;
    const struct pool_source *source;
    size_t size; /* of the object, which begins with a struct pool */
    struct device *device;
    tarn_memory_kind memory;
    tarn_resource *upstream;
    size_t granule;
    size_t initial_bytes;
    size_t max_bytes;
};

/* An empty pool. Once the caller has set up its source, tn_pool_start must follow. */
tarn_status tn_pool_open(const struct pool_plan *plan, struct pool **out);
/* Reserves the initial size. Destroys the pool if that fails, or if `status` is a failure. */
tarn_status tn_pool_start(struct pool *pool, size_t initial_bytes, tarn_status status,
                          tarn_resource **out);
/* NULL if the resource is no pool. */
struct pool *tn_pool_of(tarn_resource *resource);
/* Where this thread's arena for the key's stream would be, or NULL. */
struct lane *tn_pool_guess_lane(const tarn_resource *resource, uintptr_t key);
tarn_status tn_pool_check_max_option(const struct option_value *max);

/* call.c */

/* Takes the upstream mutex, unless the call has it. May let go. */
void tn_call_hold_upstream(const struct request *request);
/* Drops both mutexes, before anything that may wait for a stream. The caller retakes the pool's. */
void tn_call_let_go(const struct request *request);
void tn_call_wish(const struct request *request, struct arena *arena, uint64_t stamp);

enum inquiry {
    TN_POLL,  /* asks the markers */
    TN_COVER, /* first records those that are missing */
    TN_AWAIT  /* waits on the host */
};

static inline bool tn_call_has_wishes(const struct call *call)
{
    return call->wish_count > 0;
}

/* Finds out about the wishes' stamps, and forgets the wishes. May let go. */
tarn_status tn_call_inquire(const struct request *request, enum inquiry inquiry);
void tn_call_forget_wishes(struct call *call);
void tn_call_end(struct pool *pool, struct call *call);
/* Asks every arena's markers, and returns the waiting blocks that have finished. May let go. */
void tn_pool_collect_finished(struct pool *pool);

/* arenas.c */

/* The stream of a call, as far as the driver has to be asked about it. */
struct place {
    struct lane *lane;
    struct graph *graph; /* NULL unless the stream is being captured */
    uint64_t branch;     /* of that graph: see tn_lane_branch */
};

/* With no lock held. Both members come with references, which the second drops, even after a
 * failure. */
tarn_status tn_place_open(struct pool *pool, tarn_stream stream, struct place *place);
void tn_place_close(const struct place *place);

/* The place's arena, made if need be, and sealed in a capture. tn_pool_leave must follow. */
tarn_status tn_pool_enter(struct pool *pool, const struct place *place, struct arena **out);
void tn_pool_leave(struct pool *pool, struct arena *arena);
tarn_status tn_pool_arena_of(struct pool *pool, struct lane *lane, struct arena **out);
/* A new arena of no stream, which is in no list. NULL if the host is out of memory. */
struct arena *tn_idle_arena_new(bool defers);
tarn_status tn_pool_open_shared_arena(struct pool *pool);
/* Retires the arenas of streams that seem to have gone, if there are many. May let go. */
void tn_pool_sweep(struct pool *pool);
/* Gives the shared arena an arena's memory and live blocks. No work and no fast path uses them. */
void tn_pool_dissolve(struct pool *pool, struct arena *arena);
void tn_pool_close_arenas(struct pool *pool);
void tn_arena_discard(struct arena *arena);
/* With the arena's lock: makes sure of two spare records. */
bool tn_pool_stock(struct pool *pool, struct arena *arena);
/* A new segment, as one span that nobody owns; NULL if the host is out of memory. */
struct span *tn_pool_add_segment(struct pool *pool, uintptr_t start, size_t size);

/* batches.c */

/* With the lock of a stream's new arena. */
void tn_pool_start_batches(const struct pool *pool, struct arena *arena);
/* For the blocks of all open batches, which no search finds. */
void tn_wish_for_parked(const struct request *request);
/* Tells the arenas how soon others may need their frees. `is_short`: a request is about to wait. */
void tn_pool_size_batches(struct pool *pool, bool is_short);

/* stats.c */

void tn_pool_sum_peaks(struct pool *pool);
/* After a change to a sealed arena, and at its end. */
void tn_pool_recount(struct pool *pool, struct arena *arena);
void tn_pool_uncount(struct pool *pool, struct arena *arena);
/* What is live or held by graphs: no wait frees it. */
size_t tn_pool_taken_bytes(struct pool *pool);
size_t tn_pool_unfinished_bytes(const struct pool *pool, const struct arena *except);
/* May let go. */
void tn_pool_measure(struct pool *pool, tarn_stats *stats);

/* search.c: `found` says whether there is enough. It is set aside, unless `claims` is NULL. */

/*
 * Blocks that are set aside for a request, each still in its owner's heap and with its stamp there.
 * The pieces of one range follow each other in address order.
 */
struct claims {
    struct block *first;
    struct block *last;
};

/* The last stamp of the arena's lane whose memory the request can use with no new wait. */
uint64_t tn_horizon(const struct request *request, struct arena *arena);
/* From one free block, or else from several heaps' pieces that lie side by side. */
tarn_status tn_claim(const struct request *request, struct claims *claims, bool *found);
/* The same with the least patience that finds enough, which it leaves in the request. */
tarn_status tn_claim_soonest(struct request *request, struct claims *claims, bool *found);
/* A range that lies at the ends of spans: all of it or nothing. */
tarn_status tn_claim_range(const struct request *request, uintptr_t start, uintptr_t end,
                           struct claims *claims, bool *found);
/* After a search that has found nothing, and has nothing left to ask. */
void tn_note_crowd_was_asked(const struct request *request);
/* How much the request could have at the span's two ends. */
void tn_offer_at_ends(const struct request *request, const struct span *span, size_t *front,
                      size_t *back);

/* transfer.c */

/* With the heap's lock: adds a range of a free block. */
tarn_status tn_claims_add(struct pool *pool, struct claims *claims, struct heap *heap,
                          struct block *block, uintptr_t start, size_t size);
/*
 * Waits for the claims' work, as the request needs, and moves them to its heap. They stay set aside
 * there, and neighbours become one block. May let go.
 */
tarn_status tn_claims_settle(const struct request *request, struct claims *claims);
/* Makes them free memory wherever they are by now. It ends all claims, after a failure too. */
void tn_claims_release(struct pool *pool, struct claims *claims);

/* Takes a block that is set aside from its heap. NULL if the host is out of memory. */
struct span *tn_pool_cut(struct pool *pool, struct block *block);
/* Gives a heap a span of one block that nobody owns, as free memory with that stamp. */
void tn_pool_graft(struct pool *pool, struct span *span, struct heap *heap, uint64_t stamp);
/* A stamp behind all that the request's stream has now. Its marker follows at the request's end. */
uint64_t tn_request_stamp(const struct request *request);

/* pinning.c */

/* Gives a new segment its `min_bits`, low enough for `size`; and forgets one that goes. */
void tn_pinning_enter(struct pool *pool, struct segment *segment, size_t size);
void tn_pinning_leave(struct pool *pool, const struct segment *segment);
/* The `max_bits` of a request that is not urgent. */
unsigned tn_pinning_allowance(const struct pool *pool, size_t size);
/* Lets the segment around a block serve requests of that size from now on. */
void tn_pinning_open(struct pool *pool, const struct block *block, size_t size);

/* waiting.c */

/* A block that is set aside waits for a stamp of the arena's lane, or for its graph's end. */
void tn_add_waiting(struct pool *pool, struct arena *arena, struct block *block, uint64_t stamp);
/*
 * Where memory has to finish before any use, a request can wait only for blocks in these lists. So
 * this moves the parked ones there, up to that stamp; with 0, those that have a marker.
 */
void tn_add_parked_to_waiting(struct pool *pool, struct arena *arena, uint64_t stamp);
/* The first of an arena's waiting blocks. */
struct block *tn_pop_waiting(struct arena *arena);
/* For a block whose wait is over: it goes back to its heap, or on to its next wait. */
void tn_end_waiting(struct pool *pool, struct block *block);
/* Returns the waiting blocks that have finished, and puts in heaps those that the request may use.
 */
void tn_collect_waiting(const struct request *request);
/*
 * Waits on the host, for a while, for the blocks whose markers have a serial up to this one; or if
 * the request may wait, for one with no marker. `waited` is false if there is none. May let go.
 */
tarn_status tn_await_waiting(const struct request *request, uint64_t serial, bool *waited);
/*
 * If much waits for streams that may never be seen again: records their markers, or else waits for
 * the whole device. May let go.
 */
tarn_status tn_rescue_stranded(const struct request *request, bool *has_tried);

/* delays.c */

/* With no lock held; the operation of struct resource_class. */
tarn_status tn_pool_delay(tarn_resource *resource, const void *ptr, tn_holder holder,
                          const struct reading *readings, size_t count);
/* Makes a delayed block wait for the next of its stamps. False if all have finished. */
bool tn_delay_further(struct pool *pool, struct block *block);
void tn_pool_close_delays(struct pool *pool);

/* capture.c */

tarn_status tn_pool_enter_sealed(struct pool *pool, const struct place *place, struct arena **out);
/* NULL unless it is sealed. */
const struct graph *tn_arena_graph(const struct arena *arena);
void tn_pool_leave_sealed(struct pool *pool, struct arena *arena);
/* Adds exactly the request's size to its sealed heap. May let go. */
tarn_status tn_pool_fill_sealed(const struct request *request);
/* The stamp that a block of `owner` waits for, after the graph, if it is freed in this capture. */
tarn_status tn_sealed_stamp(struct pool *pool, struct arena *sealed, const struct arena *owner,
                            uint64_t *stamp);

/* growth.c and supply.c */

/* What the maximum leaves, and TARN_ERR_OUT_OF_MEMORY if `bytes` are more. */
size_t tn_pool_headroom(const struct pool *pool);
tarn_status tn_pool_check_room(const struct pool *pool, size_t bytes);
/* As an allocation, but the block is set aside rather than handed out. May let go. */
tarn_status tn_pool_set_aside(const struct request *request, struct block **out);

/* release.c */

/* As it was at the pool's last look, if it has had one. */
bool tn_pool_card_is_nearly_full(const struct pool *pool);
/* At the end of a call that may have grown the pool. May let go. */
void tn_pool_note_growth(struct pool *pool, size_t reserved_before);
/* With no lock held; the operation of struct resource_class. */
void tn_pool_release_idle(tarn_resource *resource);
/* With no lock held and a reference, after a free with that stamp has reached the threshold. */
void tn_pool_release_after_free(struct pool *pool, struct lane *lane, uint64_t stamp);

/* watcher.c */

void tn_watcher_add(struct pool *pool);
/* With no lock held. */
void tn_watcher_remove(struct pool *pool);
/* Has it look at once, and often for a while. */
void tn_watcher_hurry(void);

/* alloc.c and free.c: with no lock held */

tarn_status tn_pool_alloc_slowly(struct pool *pool, size_t bytes, size_t alignment,
                                 tarn_stream stream, void **out, tn_holder holder);
tarn_status tn_pool_free_slowly(struct pool *pool, void *ptr, tarn_stream stream, tn_holder holder);

/* lookup.c */

/* The arena whose heap has the address, or NULL. */
struct arena *tn_pool_owner_of(const struct pool *pool, const void *address);
/* With the arena's lock: what points to the live block, be it delayed or not; or NULL. */
struct block **tn_find_held(const struct arena *arena, const void *ptr, tn_holder holder);
/* Sets or clears a live block's TN_HELD_DELAYED. False if there is no such block. */
bool tn_pool_set_delayed(const struct pool *pool, const void *ptr, tn_holder holder,
                         bool is_delayed);

/* With no lock held: every block of every heap, in whatever state. `act` may not call tarn. */
void tn_pool_each_block(struct pool *pool, void (*act)(void *data, const struct block *),
                        void *data);

/* suspend.c */

bool tn_pool_allows_fast_path(const struct pool *pool);
/*
 * With no lock held, after its base was suspended or resumed: closes or opens the fast path. After
 * a suspend it waits for the allocations that are under way.
 */
void tn_pool_follow_suspension(struct pool *pool);
/*
 * With no lock held, around a layer's own use of a stack's memory. A suspend waits for the end, and
 * then for the work that was queued. False if the stack is suspended, and then no end follows.
 */
bool tn_stack_begin_use(const tarn_resource *stack);
void tn_stack_end_use(const tarn_resource *stack);

/* lookup.c: with no lock held; the operations of struct resource_class */

bool tn_pool_find(tarn_resource *resource, const void *address, struct extent *out);
void tn_pool_visit(tarn_resource *resource, tn_holder holder, extent_visitor *visit, void *data);
bool tn_pool_relabel(tarn_resource *resource, const void *ptr, tn_holder from, tn_holder to,
                     struct extent *block);

/* enlarge.c: the same */

void *tn_pool_enlarge(tarn_resource *resource, const void *ptr, tarn_stream stream,
                      const struct enlargement *wanted);

/* accounts.c: the same */

void tn_pool_draw_credit(tarn_resource *stack, tarn_stream stream, size_t bytes);
void tn_pool_close_accounts(tarn_resource *resource);

#endif
