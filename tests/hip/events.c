/* Events, which point at the stream of their last record, and the words that streams write. */
#include "tests/hip/stand_in.h"

#include <stdlib.h>

struct ihipEvent_t {
    CUevent event;
    hipStream_t stream;
    uint64_t serial; /* of that stream */
    bool is_captured;
};

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags)
{
    CUevent made;

    TRY(FORWARD(EventCreate, &made, flags));
    *event = malloc(sizeof **event);
    if (!*event)
        misuse("the host is out of memory");
    **event = (struct ihipEvent_t){.event = made, .serial = serial_of(NULL)};
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    CUevent made = event->event;

    free(event);
    return FORWARD(EventDestroy, made);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    TRY(FORWARD(EventRecord, event->event, stream_of(stream)));
    *event = (struct ihipEvent_t){event->event, stream, serial_of(stream), is_capturing(stream)};
    return hipSuccess;
}

static bool has_lost_its_stream(hipEvent_t event)
{
    return serial_of(event->stream) != event->serial;
}

/* Even an event from before the capture invalidates it, as a query of the stream would. */
static hipError_t visit_stream(hipEvent_t event)
{
    if (has_lost_its_stream(event))
        misuse("the host asks about an event whose stream has been destroyed");
    if (!event->stream || !is_capturing(event->stream))
        return hipSuccess;
    (void)CU(StreamQuery, stream_of(event->stream));
    return noted(CUDA_ERROR_CAPTURED_EVENT);
}

hipError_t hipEventQuery(hipEvent_t event)
{
    TRY(visit_stream(event));
    return FORWARD(EventQuery, event->event);
}

hipError_t hipEventSynchronize(hipEvent_t event)
{
    TRY(visit_stream(event));
    return FORWARD(EventSynchronize, event->event);
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop)
{
    return FORWARD(EventElapsedTime, ms, start->event, stop->event);
}

/* HIP takes a stream that is being destroyed for one that has finished. */
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned int flags)
{
    if (has_lost_its_stream(event))
        return hipSuccess;
    if (!event->is_captured && event->stream && is_capturing(event->stream))
        return noted(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return FORWARD(StreamWaitEvent, stream_of(stream), event->event, flags);
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void *ptr, uint64_t value, unsigned int flags)
{
    return FORWARD(StreamWriteValue64, stream_of(stream), address(ptr), value, flags);
}

hipError_t hipStreamWaitValue64(hipStream_t stream, void *ptr, uint64_t value, unsigned int flags,
                                uint64_t mask)
{
    if (flags != hipStreamWaitValueGte || mask != UINT64_MAX)
        misuse("only waits for a whole word to reach a value are forwarded");
    if (is_capturing(stream))
        misuse("most versions leave a wait for a value out of the graph");
    return FORWARD(StreamWaitValue64, stream_of(stream), address(ptr), value,
                   CU_STREAM_WAIT_VALUE_GEQ);
}
