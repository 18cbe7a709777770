/* The vendor's own events. */
#include "lib/backend/driver/driver.h"

tarn_status TN_OWN(native_wait)(struct device *device, tarn_stream stream, tn_event event)
{
    TN_RETURN_CALL(device, TN_PLAIN, StreamWaitEvent, tn_native(stream), event, 0);
}

tarn_status TN_OWN(native_event_create)(struct device *device, tn_event *out)
{
    TN_RETURN_CALL(device, TN_RELAXED, EventCreate, (gpu_event *)out, GPU_EVENT_UNTIMED);
}

void TN_OWN(native_event_destroy)(struct device *device, tn_event event)
{
    TN_DISPOSE(device, EventDestroy, event);
}

tarn_status TN_OWN(native_event_record)(struct device *device, tn_event event, tarn_stream stream)
{
    TN_RETURN_CALL(device, TN_PLAIN, EventRecord, event, tn_native(stream));
}

tarn_status TN_OWN(native_event_query)(struct device *device, tn_event event, bool *done)
{
    struct frame frame;

    TN_TRY(tn_enter(device, TN_RELAXED, &frame));
    return tn_leave(&frame,
                    tn_answer(TN_RESULT(EventQuery, event), TN_CALL_NAME(EventQuery), done));
}

tarn_status TN_OWN(native_event_synchronize)(struct device *device, tn_event event)
{
    TN_RETURN_CALL(device, TN_RELAXED, EventSynchronize, event);
}

tarn_status TN_OWN(native_timed_event_create)(struct device *device, tn_event *out)
{
    TN_RETURN_CALL(device, TN_RELAXED, EventCreate, (gpu_event *)out, GPU_EVENT_TIMED);
}

tarn_status TN_OWN(native_elapsed)(struct device *device, tn_event from, tn_event to,
                                   double *seconds)
{
    struct frame frame;
    float milliseconds = 0;

    TN_TRY(tn_enter(device, TN_RELAXED, &frame));
    TN_TRY(tn_leave(&frame, TN_CALL(EventElapsedTime, &milliseconds, from, to)));
    *seconds = milliseconds / 1e3;
    return TARN_OK;
}
