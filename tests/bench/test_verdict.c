/* The benchmark's ratios and targets, on figures made up for the purpose. */
#include "tests/support/test.h"
#include "tools/bench/bench.h"

#include <math.h>

const struct allocator context_route = {.stream = STREAM_OF_CONTEXT};
const struct allocator attached_route = {.stream = STREAM_ATTACHED};
const struct allocator raw_route, cuda_async_peer, pytorch_peer;

static const double goals[STREAM_KIND_COUNT] = {
    [STREAM_RAW] = 3, [STREAM_OF_CONTEXT] = 15, [STREAM_ATTACHED] = 15};

enum { CONTEXT, RAW, VMM, OTHER, PYTORCH, ASYNC, CONTENDERS };

static struct result results[CONTENDERS];
static struct row figures;
static struct bench bench;

static void set_up(void)
{
    for (size_t i = 0; i < CONTENDERS; i++)
        results[i] = (struct result){0};
    figures = (struct row){.workload = {.goals = goals}, .results = results};
    bench = (struct bench){
        .machine = {.has_targets = true},
        .contenders = {[CONTEXT] = {&context_route, "pool", 0},
                       [RAW] = {&raw_route, "pool", 0},
                       [VMM] = {&attached_route, "vmm", 0},
                       [OTHER] = {&context_route, "async", 0},
                       [PYTORCH] = {&pytorch_peer, NULL, 0},
                       [ASYNC] = {&cuda_async_peer, NULL, 0}},
        .contender_count = CONTENDERS,
        .rows = &figures,
        .row_count = 1,
    };
    results[PYTORCH].ns = 450;
    results[ASYNC].ns = 900;
}

static enum outcome speed_at(size_t contender, double ns)
{
    results[contender].ns = ns;
    return judge(&bench, &figures, contender, METRIC_SPEED).outcome;
}

static enum outcome footprint_at(size_t contender, size_t reserved)
{
    results[contender].first.peak_reserved_bytes = reserved;
    return judge(&bench, &figures, contender, METRIC_FOOTPRINT).outcome;
}

TEST(a_stream_must_reach_the_workloads_ratio)
{
    set_up();
    EXPECT(speed_at(CONTEXT, 30) == MET);
    EXPECT(speedup(&bench, &figures, CONTEXT, &cuda_async_peer) == 30);
    EXPECT(speed_at(CONTEXT, 30.1) == MISSED);
    EXPECT(speed_at(VMM, 30.1) == MISSED);
}

TEST(a_busy_workload_is_judged_against_the_driver_the_live_bytes_or_itself)
{
    static const struct busy_target targets[] = {
        {BUSY_WALL, OF_THE_DRIVER, 2, false},
        {BUSY_RESERVED, OF_LIVE_BYTES, 1.25, true},
        {BUSY_SECOND_EXTRA, OF_THE_FIRST_EXTRA, 1.25, false},
    };
    struct busy_result busy[CONTENDERS] = {
        [CONTEXT] = {true, {2, 0, 999, 4, 5}, 100, ""},
        [VMM] = {true, {2.1, 0, 126, 4, 5.1}, 100, ""},
        [OTHER] = {true, {9, 0, 999, 4, 9}, 100, ""},
        [ASYNC] = {true, {1, 0, 0, 0, 0}, 100, ""},
    };
    const struct busy_row busy_row = {NULL, busy};

    set_up();
    for (size_t i = 0; i < COUNT(targets); i++) {
        EXPECT(judge_busy(&bench, &busy_row, CONTEXT, &targets[i]).outcome ==
               (targets[i].scope == FOR_VMM ? NO_TARGET : MET));
        EXPECT(judge_busy(&bench, &busy_row, VMM, &targets[i]).outcome == MISSED);
        EXPECT(judge_busy(&bench, &busy_row, OTHER, &targets[i]).outcome == NO_TARGET);
    }
    busy[ASYNC].took_part = false;
    EXPECT(judge_busy(&bench, &busy_row, CONTEXT, &targets[0]).outcome == UNJUDGED);
}

TEST(each_kind_of_stream_has_its_own_ratio)
{
    set_up();
    EXPECT(speed_at(RAW, 150) == MET);
    EXPECT(speed_at(RAW, 151) == MISSED);
    results[RAW].sits_out = true;
    EXPECT(speed_at(RAW, 0) == NO_TARGET);
}

TEST(an_adaptor_is_judged_against_the_bare_pool_on_the_same_kind_of_stream)
{
    set_up();
    results[CONTEXT].ns = 20;
    results[RAW].ns = 200;
    bench.contenders[OTHER].spec = "limit:max=1G,pool";
    EXPECT(speed_at(OTHER, 29) == MET);
    EXPECT(speed_at(OTHER, 31) == MISSED);
    bench.contenders[OTHER].spec = "leaks:depth=0,pool";
    EXPECT(speed_at(OTHER, 59) == MET);
    EXPECT(speed_at(OTHER, 61) == MISSED);
    bench.contenders[OTHER].spec = "limit:max=1G,vmm";
    EXPECT(speed_at(OTHER, 1) == NO_TARGET);
}

TEST(a_handoff_must_be_ahead_of_the_drivers_pool)
{
    set_up();
    figures.workload.shape = SHAPE_HANDOFF;
    EXPECT(speed_at(CONTEXT, 899) == MET);
    EXPECT(speed_at(CONTEXT, 900) == MISSED);
}

TEST(a_missing_figure_meets_no_target)
{
    set_up();
    EXPECT(speed_at(CONTEXT, 0) == UNJUDGED);
    bench.contender_count = PYTORCH;
    EXPECT(speed_at(CONTEXT, 1) == UNJUDGED);
    EXPECT(isnan(speedup(&bench, &figures, CONTEXT, &pytorch_peer)));
}

TEST(only_pools_on_a_real_gpu_have_targets)
{
    set_up();
    EXPECT(speed_at(OTHER, 1) == NO_TARGET);
    EXPECT(speed_at(ASYNC, 1) == NO_TARGET);
    bench.machine.has_targets = false;
    EXPECT(speed_at(CONTEXT, 1) == NO_TARGET);
}

TEST(pool_follows_pytorchs_footprint_and_vmm_has_its_own)
{
    set_up();
    figures.workload.shape = SHAPE_TRACE;
    figures.workload.trace.peak_live_bytes = 1000;
    EXPECT(footprint_at(CONTEXT, 1000) == UNJUDGED);
    results[PYTORCH].first.peak_reserved_bytes = 1300;
    EXPECT(footprint_at(CONTEXT, 1319) == MET);
    EXPECT(footprint_at(CONTEXT, 1321) == MISSED);
    EXPECT(footprint_at(VMM, 1049) == MET);
    EXPECT(footprint_at(VMM, 1051) == MISSED);
}

TEST(metadata_must_stay_under_128_bytes_a_block)
{
    set_up();
    figures.workload.weighs_metadata = true;
    results[CONTEXT].last = (struct usage){.metadata_bytes = 1279, .live_count = 10};
    results[RAW].last = (struct usage){.metadata_bytes = 1280, .live_count = 10};
    EXPECT(judge(&bench, &figures, CONTEXT, METRIC_METADATA).outcome == MET);
    EXPECT(judge(&bench, &figures, RAW, METRIC_METADATA).outcome == MISSED);
    EXPECT(count_outcomes(&bench, MET) == 1);
    EXPECT(count_outcomes(&bench, MISSED) == 1);
}
