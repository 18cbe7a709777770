/*
 * The liveness check. A gated stream follows the others and none follows it, so while there is room
 * all their work must finish with its gate still closed.
 */
#include "tests/model/player.h"

static void replace_gated(struct player *player)
{
    if (player->gate_count > 0)
        any_stream_close(player->gated);
    EXPECT_SIZE(++player->gates_so_far, <, player->late_copies.bytes);
    player->gated = any_stream_open(pick(player, ON_RAW + 1));
    player->gates[player->gate_count++] = gate_close_strictly(player->gated.handle);
}

/* By a copy, since that is in the stream's order for pinned memory too. */
static void read_late(const struct player *player, struct block block)
{
    block.bytes = 1;
    copy((char *)player->late_copies.ptr + player->gates_so_far, block, player->gated.handle);
}

static void use_scratch(struct player *player)
{
    tarn_resource *top = player->stack->top;
    struct block block = {.bytes = 1 + pick(player, pick(player, 2) ? 3 * MIB : 64 * KIB)};

    if (tarn_resource_alloc(top, block.bytes, 0, player->gated.handle, &block.ptr) != TARN_OK) {
        EXPECT(player->stack->room != SIZE_MAX);
        return;
    }
    model_count(player->stack, block.bytes);
    read_late(player, block);
    model_uncount(player->stack, block.bytes);
    give(top, block, player->gated.handle);
}

bool use_gated_stream(struct player *player, struct slot *slot, size_t stream)
{
    (void)stream;
    if (!player->table->has_gates)
        return false;
    if (player->gate_count == 0 || (player->gate_count < MOST_GATES && pick(player, 16) == 0))
        replace_gated(player);
    if (!slot->block.ptr || slot->is_in_graph) {
        use_scratch(player);
        return true;
    }
    stream_follow(player->gated.handle, handle(player, slot->stream));
    read_late(player, slot->block);
    /* Declaring it on an attached stream would order the freeing one after the gate. On HIP the
     * host would wait. */
    if (player->gated.kind == ON_RAW && !on_hip() && slot->stack->room == SIZE_MAX &&
        pick(player, 2)) {
        EXPECT_OK(tarn_stream_use_block(test_device, player->gated.handle, slot->block.ptr));
        let_go(player, slot);
    } else {
        let_go_on(player, slot, &player->gated);
    }
    return true;
}

void open_gates(struct player *player)
{
    if (player->gate_count == 0)
        return;
    finish(player);
    any_stream_close(player->gated);
    while (player->gate_count > 0)
        gate_open(player->gates[--player->gate_count]);
}
