/* Ratios and targets. */
#include "tools/bench/bench.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#define POOL_FOOTPRINT_MARGIN 0.02 /* above PyTorch's */
#define VMM_FOOTPRINT 1.05
#define METADATA_PER_BLOCK 128
#define LIMIT_COST 1.5
#define LEAKS_COST 3

static double ratio(double top, double bottom)
{
    return top > 0 && bottom > 0 ? top / bottom : NAN;
}

/* An empty result if the peer was not in the run. */
static const struct result *result_of(const struct bench *bench, const struct row *row,
                                      const struct allocator *peer)
{
    static const struct result absent;

    for (size_t i = 0; i < bench->contender_count; i++)
        if (bench->contenders[i].allocator == peer)
            return &row->results[i];
    return &absent;
}

double speedup(const struct bench *bench, const struct row *row, size_t contender,
               const struct allocator *peer)
{
    return ratio(result_of(bench, row, peer)->ns, row->results[contender].ns);
}

double footprint(const struct row *row, const struct usage *usage)
{
    return ratio((double)usage->peak_reserved_bytes, (double)row->workload.trace.peak_live_bytes);
}

double metadata_per_block(const struct row *row, const struct result *result)
{
    if (!row->workload.weighs_metadata)
        return NAN;
    return ratio((double)result->last.metadata_bytes, (double)result->last.live_count);
}

static struct verdict decide(double value, double goal, const struct allocator *peer, bool met)
{
    enum outcome outcome = met ? MET : MISSED;

    return (struct verdict){isnan(value) || isnan(goal) ? UNJUDGED : outcome, value, goal, peer};
}

static struct verdict judge_speed(const struct bench *bench, const struct row *row,
                                  size_t contender)
{
    bool handoff = row->workload.shape == SHAPE_HANDOFF;
    const struct allocator *peer = handoff ? &cuda_async_peer : &pytorch_peer;
    double value = speedup(bench, row, contender, peer);
    double goal;

    if (handoff)
        return decide(value, 1, peer, value > 1);
    goal = row->workload.goals[bench->contenders[contender].allocator->stream];
    return decide(value, goal, peer, value >= goal);
}

/* How many times the bare pool's time the stack may take, if it is one adaptor over `bare`; or 0.
 */
static double allowed_cost(const char *spec, const char *bare)
{
    const char *comma = strchr(spec, ',');

    if (!comma || strcasecmp(comma + 1, bare) != 0)
        return 0;
    if (strncasecmp(spec, "limit:", strlen("limit:")) == 0)
        return LIMIT_COST;
    return strncasecmp(spec, "leaks:depth=0,", strlen("leaks:depth=0,")) == 0 ? LEAKS_COST : 0;
}

static struct verdict judge_adaptor(const struct bench *bench, const struct row *row,
                                    size_t contender)
{
    const struct contender *own = &bench->contenders[contender];
    double value = speedup(bench, row, contender, &pytorch_peer);

    for (size_t i = 0; i < bench->contender_count; i++) {
        const struct contender *other = &bench->contenders[i];
        double cost = other->allocator == own->allocator ? allowed_cost(own->spec, other->spec) : 0;
        double goal;

        if (cost == 0)
            continue;
        goal = speedup(bench, row, i, &pytorch_peer) / cost;
        return decide(value, goal, &pytorch_peer, value >= goal);
    }
    return (struct verdict){.outcome = NO_TARGET};
}

/* After the first pass, which is what the traced program itself would have reserved. */
static struct verdict judge_footprint(const struct bench *bench, const struct row *row,
                                      size_t contender, bool is_pool)
{
    double value = footprint(row, &row->results[contender].first);
    double goal = VMM_FOOTPRINT;

    if (is_pool)
        goal = footprint(row, &result_of(bench, row, &pytorch_peer)->first) + POOL_FOOTPRINT_MARGIN;
    return decide(value, goal, is_pool ? &pytorch_peer : NULL, value <= goal);
}

struct verdict judge(const struct bench *bench, const struct row *row, size_t contender,
                     enum metric metric)
{
    const char *spec = bench->contenders[contender].spec;
    bool is_pool = spec && strcasecmp(spec, "pool") == 0;
    bool is_vmm = spec && strcasecmp(spec, "vmm") == 0;
    double metadata = metadata_per_block(row, &row->results[contender]);

    if (!bench->machine.has_targets || !spec || row->results[contender].sits_out)
        return (struct verdict){.outcome = NO_TARGET};
    if (is_pool || is_vmm) {
        if (metric == METRIC_SPEED)
            return judge_speed(bench, row, contender);
        if (metric == METRIC_FOOTPRINT && row->workload.shape == SHAPE_TRACE)
            return judge_footprint(bench, row, contender, is_pool);
        if (metric == METRIC_METADATA && row->workload.weighs_metadata)
            return decide(metadata, METADATA_PER_BLOCK, NULL, metadata < METADATA_PER_BLOCK);
    } else if (metric == METRIC_SPEED) {
        return judge_adaptor(bench, row, contender);
    }
    return (struct verdict){.outcome = NO_TARGET};
}

static double yardstick_of(const struct bench *bench, const struct busy_row *row,
                           const struct busy_result *result, const struct busy_target *target)
{
    if (target->yardstick == OF_LIVE_BYTES)
        return (double)result->live_bytes;
    if (target->yardstick == OF_THE_FIRST_EXTRA)
        return result->figures[BUSY_EXTRA];
    for (size_t i = 0; i < bench->contender_count; i++)
        if (bench->contenders[i].allocator == &cuda_async_peer && row->results[i].took_part)
            return row->results[i]
                .figures[target->figure < BUSY_EXTRA ? target->figure : BUSY_WALL];
    return NAN;
}

struct verdict judge_busy(const struct bench *bench, const struct busy_row *row, size_t contender,
                          const struct busy_target *target)
{
    const char *spec = bench->contenders[contender].spec;
    const struct busy_result *result = &row->results[contender];
    double value;

    if (!bench->machine.has_targets || target->yardstick == OF_NOTHING || !spec ||
        !result->took_part ||
        (strcasecmp(spec, "vmm") != 0 &&
         (target->scope == FOR_VMM || strcasecmp(spec, "pool") != 0)))
        return (struct verdict){.outcome = NO_TARGET};
    value = result->figures[target->figure] / yardstick_of(bench, row, result, target);
    return decide(value, target->most, target->yardstick == OF_THE_DRIVER ? &cuda_async_peer : NULL,
                  value <= target->most);
}

static size_t count_busy_outcomes(const struct bench *bench, enum outcome outcome)
{
    size_t count = 0;

    for (const struct busy_row *row = bench->busy; row < bench->busy + bench->busy_count; row++)
        for (size_t contender = 0; row->results && contender < bench->contender_count; contender++)
            for (size_t i = 0; i < BUSY_TARGETS; i++)
                count +=
                    judge_busy(bench, row, contender, &row->program->targets[i]).outcome == outcome;
    return count;
}

size_t count_outcomes(const struct bench *bench, enum outcome outcome)
{
    size_t count = outcome != NO_TARGET && bench->contexts.outcome == outcome;

    count += count_busy_outcomes(bench, outcome);
    for (size_t row = 0; row < bench->row_count; row++)
        for (size_t contender = 0; contender < bench->contender_count; contender++)
            for (enum metric metric = 0; metric < METRICS; metric++)
                count += judge(bench, &bench->rows[row], contender, metric).outcome == outcome;
    return count;
}
