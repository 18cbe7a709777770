/* The moves of a game. Each keeps to the rules of docs/streams.md. */
#include "tests/model/player.h"

static bool allocate_or_free(struct player *player, struct slot *slot, size_t stream)
{
    if (slot->block.ptr)
        release(player, slot);
    else
        allocate(player, slot, stream);
    return true;
}

static bool grow_or_shrink(struct player *player, struct slot *slot, size_t stream)
{
    if (!slot->block.ptr || slot->is_in_graph || !player->streams[stream].context)
        return false;
    pass_to(player, slot, stream);
    resize(player, slot);
    return true;
}

/* Long enough for the thread to have the stream's lock biased to it, and to earn batches. */
static bool burst(struct player *player, struct slot *slot, size_t stream)
{
    tarn_resource *top = player->stack->top;
    void *ptr = NULL;

    (void)slot;
    if (!player->stack->has_fast_path || (has_gpu() && player->stack->on_cpu))
        return false;
    for (size_t i = 0; i < 600; i++) {
        if (tarn_resource_alloc(top, 1 + i, 0, handle(player, stream), &ptr) != TARN_OK)
            return false;
        EXPECT_OK(tarn_resource_free(top, ptr, handle(player, stream)));
    }
    return true;
}

/* The stream reads the block, and it is left to tarn to order the free after that. */
static bool declare(struct player *player, struct slot *slot, size_t stream)
{
    /* On HIP its free may wait for the device. */
    if (!slot->block.ptr || (on_hip() && player->table->has_gates))
        return false;
    stream_follow(handle(player, stream), handle(player, slot->stream));
    EXPECT_OK(tarn_stream_use_block(test_device, handle(player, stream), slot->block.ptr));
    read_pattern(player, slot, stream);
    slot->is_declared = true;
    return true;
}

static bool swap_with_mailbox(struct player *player, struct slot *slot, size_t stream)
{
    struct table *table = player->table;
    struct slot sent;

    if (slot->block.ptr && slot->is_in_graph)
        return false;
    if (slot->block.ptr)
        pass_to(player, slot, OWN_STREAMS + stream % COMMON_STREAMS);
    sent = *slot;
    pthread_mutex_lock(&table->mutex);
    *slot = table->mailbox;
    table->mailbox = sent;
    pthread_mutex_unlock(&table->mutex);
    return true;
}

static bool look_up(struct player *player, struct slot *slot, size_t stream)
{
    tarn_resource *resource = NULL;

    (void)stream;
    if (!slot->block.ptr)
        return false;
    EXPECT_OK(tarn_pointer_get_resource((char *)slot->block.ptr + pick(player, slot->block.bytes),
                                        &resource));
    EXPECT(resource == slot->stack->top);
    EXPECT_SIZE(stats_of(resource).live_bytes, >=, slot->block.bytes);
    tarn_resource_unref(resource);
    return true;
}

static bool trim(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot, (void)stream;
    if (pick(player, 8) == 0)
        EXPECT_OK(tarn_device_trim(test_device));
    else
        EXPECT_OK(tarn_resource_trim(player->stack->top, pick(player, 8) * MIB));
    return true;
}

static bool synchronize(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot;
    if (player->streams[stream].context)
        EXPECT_OK(tarn_context_synchronize(player->streams[stream].context));
    else
        stream_finish(handle(player, stream));
    return true;
}

static bool renew_stream(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot;
    if (stream < OWN_STREAMS)
        replace_stream(player, stream, pick(player, player->table->stream_kinds));
    return stream < OWN_STREAMS;
}

static bool attach_or_detach(struct player *player, struct slot *slot, size_t stream)
{
    struct any_stream *chosen = &player->streams[stream];

    (void)slot;
    if (chosen->kind == ON_RAW)
        EXPECT_OK(tarn_stream_attach(test_device, chosen->handle));
    else if (chosen->kind == ON_ATTACHED)
        EXPECT_OK(tarn_stream_detach(test_device, chosen->handle));
    else
        return false;
    chosen->kind = chosen->kind == ON_RAW ? ON_ATTACHED : ON_RAW;
    return true;
}

/* The old stack may well have live blocks. */
static bool change_stack(struct player *player, struct stack *stack)
{
    model_drop(player->stack);
    player->stack = stack;
    return true;
}

static bool build_stack(struct player *player, struct slot *slot, size_t stream)
{
    struct model *model = &player->table->model;

    (void)slot, (void)stream;
    return change_stack(player, model_add(model, stack_random(&player->random, model->folder)));
}

static bool get_current(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot, (void)stream;
    return change_stack(player, model_hold_current(&player->table->model));
}

static bool set_current(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot, (void)stream;
    model_set_current(&player->table->model, MAIN_SLOT, player->stack, pick(player, 2));
    return true;
}

static bool reset_current(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot, (void)stream;
    model_set_current(&player->table->model, MAIN_SLOT, NULL, pick(player, 2));
    return true;
}

static bool set_pinned(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot, (void)stream;
    if (player->stack->on_cpu)
        model_set_current(&player->table->model, PINNED_SLOT, player->stack, pick(player, 2));
    return player->stack->on_cpu;
}

/* While the per-thread stream is captured, no thread may use the legacy one. */
static bool can_capture(const struct player *player, size_t stream)
{
    enum stream_kind kind = player->streams[stream].kind;

    return has_gpu() && stream < OWN_STREAMS &&
           (kind <= ON_RAW || (kind == ON_PER_THREAD && player->table->player_count == 1));
}

static bool stands_by(const struct player *player, size_t stream)
{
    return !is_captured(player, stream) &&
           (handle(player, stream) ||
            (player->captured[0] != STREAM_PER_THREAD && player->captured[1] != STREAM_PER_THREAD));
}

/* The CPU would write now, not in the graph. On a real GPU only device memory is set this way. */
static void scribble(const struct player *player, const struct slot *slot)
{
    if (sim || !slot->block.on_cpu)
        fill((struct block){slot->block.ptr, slot->block.bytes, false}, 0xEE,
             handle(player, slot->stream));
}

/* What else a program may do during a capture. Some of it makes a stack, and some ends one. */
static void interrupt(struct player *player)
{
    struct slot *slot = &player->slots[pick(player, SLOTS)];
    size_t choice = pick(player, 16);

    if (player->table->has_gates)
        choice |= 8; /* the others may wait */
    if (choice == 0)
        build_stack(player, NULL, 0);
    else if (choice == 1)
        set_current(player, NULL, 0);
    else if (choice < 8)
        trim(player, NULL, 0);
    else if (slot->block.ptr && stands_by(player, slot->stream))
        let_go(player, slot);
}

/* Short-lived blocks on the two streams of a capture, and on others meanwhile. */
static void churn(struct player *player, const size_t streams[2])
{
    for (size_t left = 1 + pick(player, 6); left > 0; left--) {
        size_t other = pick(player, STREAMS);
        bool is_outside = pick(player, 3) == 0 && stands_by(player, other);
        struct slot scratch;

        allocate(player, &scratch, is_outside ? other : streams[pick(player, 2)]);
        if (pick(player, 8) == 0)
            interrupt(player);
        if (!scratch.block.ptr)
            continue;
        if (!is_outside && pick(player, 4) == 0)
            pass_to(player, &scratch, streams[pick(player, 2)]);
        scribble(player, &scratch);
        let_go(player, &scratch);
    }
}

static void begin_capture(struct player *player, const size_t streams[2])
{
    bool is_global = player->table->player_count == 1 && pick(player, 2);

    for (size_t i = 0; i < 2; i++)
        player->captured[i] = handle(player, streams[i]);
    capture_begin(player->captured[0], is_global ? CU_CAPTURE_GLOBAL : CU_CAPTURE_THREAD_LOCAL);
    if (player->captured[1] != player->captured[0])
        capture_fork(player->captured[1], player->captured[0]);
}

/* As a program that cleans up after an error in its capture. No graph comes of it. */
static void abandon_capture(struct player *player, struct slot *slot)
{
    player->captured[0] = player->captured[1] = NULL;
    drop_graph(player);
    capture_spoil();
    if (slot->block.ptr)
        let_go(player, slot);
    capture_end_spoilt();
}

/* The graph frees the slot's block if it has one, and else gives it one. Some never run. */
static bool capture(struct player *player, struct slot *slot, size_t origin)
{
    size_t other = pick(player, STREAMS);
    size_t streams[] = {origin, can_capture(player, other) ? other : origin};

    if (!has_user_objects() || !can_capture(player, origin) ||
        (slot->block.ptr && !slot->stack->serves_captures))
        return false;
    drop_graph(player);
    if (slot->block.ptr) {
        pass_to(player, slot, streams[pick(player, 2)]);
        read_pattern(player, slot, slot->stream);
    }
    begin_capture(player, streams);
    churn(player, streams);
    if (pick(player, 8) == 0) {
        abandon_capture(player, slot);
        return true;
    }
    if (slot->block.ptr && !slot->is_declared)
        scribble(player, slot);
    if (slot->block.ptr)
        let_go(player, slot);
    else
        allocate(player, slot, origin);
    churn(player, streams);
    player->graph = capture_end();
    player->captured[0] = player->captured[1] = NULL;
    if (!slot->block.ptr && pick(player, 3) == 0) {
        drop_graph(player);
        return true;
    }
    stream_follow(handle(player, origin), handle(player, streams[1]));
    graph_launch(player->graph, handle(player, origin));
    return true;
}

/* The graph runs over whatever came after it. */
static bool relaunch(struct player *player, struct slot *slot, size_t stream)
{
    (void)slot;
    if (!player->graph.executable)
        return false;
    finish(player);
    for (size_t i = 0; i < SLOTS; i++)
        if (player->slots[i].is_in_graph)
            player->slots[i].stream = stream;
    graph_launch(player->graph, handle(player, stream));
    return true;
}

static bool destroy_graph(struct player *player, struct slot *slot, size_t stream)
{
    bool has_one = player->graph.executable != NULL;

    (void)slot, (void)stream;
    drop_graph(player);
    return has_one;
}

/* clang-format off */
#define MOVE(name, weight, is_in_soak) {#name, weight, is_in_soak, false, name}
#define WAITING_MOVE(name, weight) {#name, weight, false, true, name}
/* clang-format on */

const struct move moves[MOVES] = {
    MOVE(allocate_or_free, 600, true),
    MOVE(grow_or_shrink, 80, false),
    MOVE(burst, 6, true),
    MOVE(declare, 16, false),
    MOVE(swap_with_mailbox, 24, true),
    MOVE(look_up, 8, true),
    WAITING_MOVE(trim, 4),
    MOVE(synchronize, 8, true),
    MOVE(renew_stream, 32, true),
    MOVE(attach_or_detach, 24, true),
    MOVE(capture, 24, false),
    MOVE(relaunch, 6, false),
    MOVE(destroy_graph, 12, false),
    WAITING_MOVE(build_stack, 1),
    MOVE(get_current, 2, false),
    MOVE(set_current, 6, false),
    WAITING_MOVE(reset_current, 1),
    WAITING_MOVE(set_pinned, 4),
    MOVE(use_gated_stream, 0, false),
};
