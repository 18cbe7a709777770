/*
 * Words that streams write and wait for, as far as the stand-in for HIP needs them. The host can
 * read a value once it knows that the stream has come that far, which it learns by asking about the
 * word or in any other way.
 */
#include "tests/sim/sim.h"

#include <search.h>
#include <stdlib.h>
#include <time.h>

/* A thread that has asked about one word for so long, and then so often, is waiting for it. */
#define PATIENCE_SECONDS 0.004
#define ASKS_OF_A_WAIT 10

struct sim_value {
    CUdeviceptr word;
    uint64_t value;
    struct sim_mark mark;
    struct sim_value *next; /* of its stream */
};

/* The writes that the host cannot read yet. */
static void *unseen;

static int compare(const void *one, const void *other)
{
    CUdeviceptr first = ((const struct sim_value *)one)->word;
    CUdeviceptr second = ((const struct sim_value *)other)->word;

    return (first > second) - (first < second);
}

static struct sim_value *write_to(CUdeviceptr word)
{
    struct sim_value **found = tfind(&(struct sim_value){.word = word}, &unseen, compare);

    return found ? *found : NULL;
}

/* NULL, and a fault, unless it is in pinned memory. */
static _Atomic uint64_t *bytes_of(CUdeviceptr word)
{
    const struct sim_allocation *found = sim_allocation_find(word, sizeof(uint64_t));

    if (found && !found->pinned)
        sim_fault(CUDA_SUCCESS, "a stream's word is simulated only in pinned memory");
    return found && found->pinned ? (_Atomic uint64_t *)(uintptr_t)word : NULL;
}

void sim_values_show(struct sim_stream *stream)
{
    while (stream->first_value && stream->first_value->mark.point.count <= stream->seen) {
        struct sim_value *write = stream->first_value;
        _Atomic uint64_t *bytes = bytes_of(write->word);

        if (bytes)
            *bytes = write->value;
        stream->first_value = write->next;
        tdelete(write, &unseen, compare);
        sim_clock_clear(&write->mark.clock);
        free(write);
    }
}

CUresult sim_queue_value(struct sim_stream *stream, CUdeviceptr word, uint64_t value)
{
    struct sim_value *write;

    if (!bytes_of(word))
        return CUDA_ERROR_INVALID_VALUE;
    if (write_to(word))
        return sim_fault(CUDA_SUCCESS, "a race: a word is given a write while it is owed another");
    write = sim_new(sizeof *write);
    *write = (struct sim_value){word, value, {sim_stream_end(stream).point, {0}}, NULL};
    sim_clock_merge(&write->mark.clock, &stream->clock);
    *(stream->first_value ? &stream->last_value->next : &stream->first_value) = write;
    stream->last_value = write;
    if (!tsearch(write, &unseen, compare))
        abort();
    sim_values_show(stream);
    return CUDA_SUCCESS;
}

static CUresult StreamWriteValue64(CUstream handle, CUdeviceptr word, cuuint64_t value,
                                   unsigned flags)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_stream *stream;

    (void)flags;
    SIM_TRY(sim_stream_use(handle, &stream));
    return stream->capture ? sim_capture_add(stream, (struct sim_step){.kind = SIM_STEP_VALUE,
                                                                       .word = word,
                                                                       .value = value})
                           : sim_queue_value(stream, word, value);
}

static CUresult StreamWaitValue64(CUstream handle, CUdeviceptr word, cuuint64_t value,
                                  unsigned flags)
{
    SIM_ENTER(SIM_HEALTH);
    const struct sim_value *write;
    struct sim_stream *stream;
    _Atomic uint64_t *bytes;

    SIM_TRY(sim_stream_use(handle, &stream));
    if (flags != CU_STREAM_WAIT_VALUE_GEQ || (bytes = bytes_of(word)) == NULL)
        return CUDA_ERROR_INVALID_VALUE;
    if (*bytes >= value)
        return CUDA_SUCCESS;
    write = write_to(word);
    if (!write || write->value < value)
        return sim_fault(CUDA_SUCCESS, "a stream waits for a value that no stream is to write");
    if (!sim_drops_wait(__builtin_return_address(0)))
        sim_queue_wait(stream, write->mark);
    return CUDA_SUCCESS;
}

static bool is_waiting_for(CUdeviceptr word)
{
    static _Thread_local CUdeviceptr last_word;
    static _Thread_local size_t last_call, asks;
    static _Thread_local double since;
    struct timespec time;
    double now;

    clock_gettime(CLOCK_MONOTONIC, &time);
    now = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    /* The stand-in makes one more call with each ask. */
    if (word != last_word || sim_calls_of_thread() - last_call > 2)
        since = now;
    asks = now - since > PATIENCE_SECONDS ? asks + 1 : 0;
    last_word = word;
    last_call = sim_calls_of_thread();
    return asks >= ASKS_OF_A_WAIT;
}

static CUresult ValueQuery(CUdeviceptr word)
{
    SIM_ENTER(SIM_HEALTH);
    const struct sim_value *write = write_to(word);
    struct sim_mark mark = {0}; /* a copy, since the write goes when it is seen */

    if (!write)
        return CUDA_SUCCESS;
    mark.point = write->mark.point;
    sim_clock_merge(&mark.clock, &write->mark.clock);
    if (is_waiting_for(word))
        sim_insist(mark.point);
    (void)sim_poll(mark);
    sim_clock_clear(&mark.clock);
    return CUDA_SUCCESS;
}

int sim_ask_value(const void *word)
{
    return (int)ValueQuery((uintptr_t)word);
}

const struct sim_call sim_value_calls[] = {
    SIM_CALL(StreamWriteValue64),
    SIM_CALL(StreamWaitValue64),
    {0},
};
