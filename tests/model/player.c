#include "tests/model/player.h"

enum route { BY_RESOURCE, BY_REGISTRY, BY_CONTEXT, ROUTES };

void finish(const struct player *player)
{
    for (size_t i = 0; i < STREAMS; i++)
        stream_finish(handle(player, i));
    stream_finish(player->mourner);
}

static enum route pick_route(struct player *player, const struct any_stream *stream)
{
    return (enum route)pick(player, stream->context ? ROUTES : BY_CONTEXT);
}

/* The slot's stack is NULL afterwards if the registry changed during the call. */
static tarn_status ask(struct player *player, struct slot *slot)
{
    struct model *model = &player->table->model;
    const struct any_stream *stream = &player->streams[slot->stream];
    enum route route = pick_route(player, stream);
    tarn_alloc_options options = {.struct_size = sizeof options};
    bool is_pinned = route == BY_CONTEXT && player->table->has_pinned && pick(player, 2);
    size_t changes = model->changes;
    size_t bytes = slot->block.bytes;
    void **out = &slot->block.ptr;
    tarn_status status;

    if (route != BY_REGISTRY && pick(player, 6) == 0)
        options.alignment = (size_t)512 << pick(player, 8);
    options.memory = is_pinned ? TARN_MEMORY_PINNED : TARN_MEMORY_DEVICE;
    slot->stack =
        route == BY_RESOURCE ? player->stack : model->current[is_pinned ? PINNED_SLOT : MAIN_SLOT];
    if (route == BY_RESOURCE)
        status =
            tarn_resource_alloc(slot->stack->top, bytes, options.alignment, stream->handle, out);
    else if (route == BY_REGISTRY)
        status = tarn_malloc(bytes, stream->handle, out);
    else
        status = tarn_context_alloc(stream->context, bytes,
                                    options.alignment || is_pinned ? &options : NULL, out);
    if (route != BY_RESOURCE && changes != model->changes)
        slot->stack = NULL;
    EXPECT(options.alignment == 0 || (uintptr_t)*out % options.alignment == 0);
    return status;
}

static bool is_excusable(tarn_status status, const struct stack *stack, bool in_capture)
{
    if (status == TARN_ERR_OUT_OF_MEMORY || status == TARN_ERR_LIMIT)
        return !stack || stack->room != SIZE_MAX;
    return status == TARN_ERR_UNSUPPORTED && in_capture && (!stack || !stack->serves_captures);
}

static size_t pick_size(struct player *player)
{
    bool is_large = pick(player, 64) < player->table->large_share;

    return 1 + pick(player, is_large ? 3 * MIB : (size_t)256 << pick(player, 11));
}

void allocate(struct player *player, struct slot *slot, size_t stream)
{
    struct model *model = &player->table->model;
    tarn_status status;

    *slot = (struct slot){.stream = stream, .is_in_graph = is_captured(player, stream)};
    slot->block.bytes = pick_size(player);
    slot->key = (uint32_t)pick(player, UINT32_MAX);
    status = ask(player, slot);
    if (is_excusable(status, slot->stack, slot->is_in_graph)) {
        EXPECT(!slot->block.ptr);
        return;
    }
    EXPECT_OK(status);
    if (!slot->stack)
        slot->stack = model_stack_of(model, slot->block.ptr);
    slot->block.on_cpu = slot->stack->on_cpu;
    /* Only its own capture may have a graph's freed blocks. */
    slot->claim =
        model_claim(model, slot->block, player->held, slot->is_in_graph ? player->held_count : 0);
    model_count(slot->stack, slot->block.bytes);
    write_pattern(player, slot);
    player->served++;
}

void resize(struct player *player, struct slot *slot)
{
    struct model *model = &player->table->model;
    struct block old = slot->block;
    struct block new = {old.ptr, pick_size(player), old.on_cpu};
    tarn_status status;

    model_uncount(slot->stack, old.bytes);
    model_unclaim(model, slot->claim);
    status = tarn_context_resize(player->streams[slot->stream].context, &new.ptr, new.bytes, NULL);
    if (is_excusable(status, slot->stack, false))
        new.bytes = old.bytes;
    else
        EXPECT_OK(status);
    EXPECT(new.ptr == old.ptr ? new.bytes >= old.bytes
                              : new.bytes != old.bytes && !overlap(new, old));
    slot->block = new;
    slot->claim = model_claim(model, new, NULL, 0);
    model_count(slot->stack, new.bytes);
    /* For a moment both were live. With other threads, nobody knows what else was. */
    if (new.ptr != old.ptr && player->table->player_count == 1) {
        model_count(slot->stack, old.bytes);
        model_uncount(slot->stack, old.bytes);
    }
    if (new.bytes > old.bytes)
        fill((struct block){(char *)new.ptr + old.bytes, new.bytes - old.bytes, new.on_cpu},
             (unsigned char)slot->key, handle(player, slot->stream));
}

void pass_to(struct player *player, struct slot *slot, size_t stream)
{
    stream_follow(handle(player, stream), handle(player, slot->stream));
    slot->stream = stream;
}

void let_go(struct player *player, struct slot *slot)
{
    let_go_on(player, slot, &player->streams[slot->stream]);
}

void let_go_on(struct player *player, struct slot *slot, const struct any_stream *stream)
{
    enum route route = pick_route(player, stream);

    model_uncount(slot->stack, slot->block.bytes);
    if (slot->is_in_graph || is_captured(player, slot->stream)) {
        EXPECT_SIZE(player->held_count, <, MOST_HELD);
        player->held[player->held_count++] = slot->claim;
    } else {
        model_unclaim(&player->table->model, slot->claim);
    }
    if (route == BY_RESOURCE) /* the block may be all that keeps the stack alive */
        give(slot->stack->top, slot->block, stream->handle);
    else if (route == BY_REGISTRY)
        EXPECT_OK(tarn_free(slot->block.ptr, stream->handle));
    else
        EXPECT_OK(tarn_context_free(stream->context, slot->block.ptr));
    slot->block.ptr = NULL;
}

void release(struct player *player, struct slot *slot)
{
    if (pick(player, 4) == 0)
        pass_to(player, slot, pick(player, STREAMS));
    read_pattern(player, slot, slot->stream);
    let_go(player, slot);
}

void replace_stream(struct player *player, size_t stream, size_t kind)
{
    for (size_t i = 0; i < SLOTS; i++)
        if (player->slots[i].block.ptr && player->slots[i].stream == stream)
            pass_to(player, &player->slots[i], OWN_STREAMS + pick(player, COMMON_STREAMS));
    stream_follow(player->mourner, handle(player, stream));
    any_stream_close(player->streams[stream]);
    player->streams[stream] = any_stream_open(kind);
}

void drop_graph(struct player *player)
{
    while (player->held_count > 0)
        model_unclaim(&player->table->model, player->held[--player->held_count]);
    for (size_t i = 0; i < SLOTS; i++)
        player->slots[i].is_in_graph = false;
    if (player->graph.executable)
        graph_delete(player->graph);
    player->graph = (struct graph){0};
}

void player_open(struct player *player, struct table *table, struct stack *stack, uint64_t random)
{
    *player = (struct player){.table = table, .random = random, .stack = model_hold(stack)};
    player->mourner = stream_new();
    player->late_copies = buffer_new(KIB);
    patterns_open(player);
    for (size_t i = 0; i < STREAMS; i++)
        player->streams[i] = i < OWN_STREAMS ? any_stream_open(pick(player, table->stream_kinds))
                                             : table->streams[i - OWN_STREAMS];
}

void player_close(struct player *player)
{
    for (size_t i = 0; i < SLOTS; i++)
        if (player->slots[i].block.ptr)
            release(player, &player->slots[i]);
    drop_graph(player);
    judge_patterns(player);
    stream_delete(player->mourner);
    for (size_t i = 0; i < STREAMS; i++) {
        if (i < OWN_STREAMS)
            any_stream_close(player->streams[i]);
        else if (player->streams[i].kind == ON_ATTACHED)
            EXPECT_OK(tarn_stream_detach(test_device, handle(player, i)));
    }
    buffer_delete(player->copies);
    buffer_delete(player->late_copies);
}
