/*
 * The race check. An access is judged when it is queued, by vector clocks, so the verdict does not
 * depend on the order in which the work happens to run. What one thread has seen finish counts as
 * finished for all.
 */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdlib.h>

struct access {
    uintptr_t start;
    uintptr_t end;
    bool writes;
    struct sim_point point;
    uintptr_t behind; /* the first byte, which is the same at each address of a page */
};

/* Those that a later access could still race with. */
static struct access *accesses;
static size_t access_count;
static size_t access_capacity;

static bool is_seen(struct sim_point point)
{
    return point.count <= point.stream->seen;
}

bool sim_clock_covers(const struct sim_clock *clock, struct sim_point point)
{
    if (is_seen(point))
        return true;
    for (size_t i = 0; i < clock->length; i++)
        if (clock->points[i].stream == point.stream)
            return clock->points[i].count >= point.count;
    return false;
}

/* Takes the point with the lowest stream id off the front of two lists. */
static struct sim_point take_next(struct sim_clock *a, struct sim_clock *b)
{
    bool from_a = b->length == 0 || (a->length && a->points->stream->id <= b->points->stream->id);
    struct sim_clock *list = from_a ? a : b;

    list->length--;
    return *list->points++;
}

void sim_clock_merge(struct sim_clock *clock, const struct sim_clock *other)
{
    struct sim_clock a = *clock;
    struct sim_clock b = *other;
    struct sim_point *points = sim_new((a.length + b.length + 1) * sizeof *points);
    size_t length = 0;

    while (a.length > 0 || b.length > 0) {
        struct sim_point point = take_next(&a, &b);

        if (is_seen(point))
            continue;
        if (length == 0 || points[length - 1].stream != point.stream)
            points[length++] = point;
        else if (points[length - 1].count < point.count)
            points[length - 1] = point;
    }
    free(clock->points);
    *clock = (struct sim_clock){points, length};
}

void sim_clock_clear(struct sim_clock *clock)
{
    free(clock->points);
    *clock = (struct sim_clock){0};
}

void sim_clock_observe(const struct sim_clock *clock)
{
    for (size_t i = 0; i < clock->length; i++)
        if (!is_seen(clock->points[i]))
            clock->points[i].stream->seen = clock->points[i].count;
}

static void report_race(const struct access *earlier, const struct access *later)
{
    sim_fault(CUDA_SUCCESS,
              "a race: its %s of %#" PRIxPTR "..%#" PRIxPTR " is not ordered after the %s of "
              "%#" PRIxPTR "..%#" PRIxPTR " by operation %" PRIu64 " of stream %" PRIu64,
              later->writes ? "write" : "read", later->start, later->end,
              earlier->writes ? "write" : "read", earlier->start, earlier->end,
              earlier->point.count, earlier->point.stream->id);
}

static bool lies_within(const struct access *access, uintptr_t start, uintptr_t end)
{
    return access->start >= start && access->end <= end;
}

static void remember(const struct access *access)
{
    if (access_count == access_capacity) {
        access_capacity = 2 * access_capacity + 64;
        accesses = sim_resize(accesses, access_capacity * sizeof *accesses);
    }
    accesses[access_count++] = *access;
}

void sim_access(struct sim_stream *stream, uintptr_t start, size_t bytes, bool writes)
{
    static const struct sim_clock cpu;
    const struct sim_allocation *mapping = sim_allocation_at(start);
    struct access now = {
        start, start + bytes, writes, {stream, stream ? stream->queued : 0}, start};

    if (mapping && mapping->page)
        now.behind = (uintptr_t)mapping->bytes + (start - mapping->start);

    for (size_t i = access_count; i-- > 0;) {
        const struct access *old = &accesses[i];
        bool conflicts = old->behind < now.behind + bytes &&
                         now.behind < old->behind + (old->end - old->start) &&
                         (writes || old->writes);

        if (conflicts && !sim_clock_covers(stream ? &stream->clock : &cpu, old->point))
            report_race(old, &now);
        /* Whatever races with an access that has been written over races with that write too. */
        if (is_seen(old->point) || (stream && writes && lies_within(old, start, now.end)))
            accesses[i] = accesses[--access_count];
    }
    if (stream)
        remember(&now);
}

bool sim_is_in_use(uintptr_t start, size_t bytes)
{
    for (size_t i = 0; i < access_count; i++)
        if (lies_within(&accesses[i], start, start + bytes) && !is_seen(accesses[i].point))
            return true;
    return false;
}

void sim_forget_accesses(uintptr_t start, size_t bytes)
{
    for (size_t i = access_count; i-- > 0;)
        if (lies_within(&accesses[i], start, start + bytes))
            accesses[i] = accesses[--access_count];
}
