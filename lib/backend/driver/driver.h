/*
 * What CUDA's and HIP's backends share. The files of this folder are compiled once for each, and
 * TN_OWN keeps their symbols apart.
 *
 * A vendor's calls.h has the table TN_OWN(calls), whose members are named as in CUDA's driver, and
 * the frame that every call stands in.
 */
#ifndef TN_DRIVER_H
#define TN_DRIVER_H

#include "lib/backend/driver/names.h"
#include "lib/backend/gpu.h"
#include "lib/backend/library.h"
#include "lib/base/error.h"

enum frame_kind {
    TN_PLAIN,  /* for calls that only queue work */
    TN_RELAXED /* for calls that a capture elsewhere in the process would forbid */
};

/* Turns a failed call's result into a status, and a message with the vendor's name for it. */
TN_COLD tarn_status TN_OWN(fail)(gpu_result result, const char *call);

static inline tarn_status tn_check(gpu_result result, const char *call)
{
    return TN_LIKELY(result == GPU_OK) ? TARN_OK : TN_OWN(fail)(result, call);
}

#ifdef __HIP_PLATFORM_AMD__
#include "lib/backend/hip/calls.h"
#else
#include "lib/backend/cuda/calls.h"
#endif

/* A call's own result; and that as a status. One that the driver lacks is not supported. */
#define TN_RESULT(name, ...)                                                                       \
    tn_result(TN_OWN(calls).name ? TN_OWN(calls).name(__VA_ARGS__) : GPU_NOT_SUPPORTED)
#define TN_CALL(name, ...) tn_check(TN_RESULT(name, __VA_ARGS__), TN_CALL_NAME(name))

/* A function body that is one call. */
#define TN_RETURN_CALL(device, kind, ...)                                                          \
    do {                                                                                           \
        struct frame frame;                                                                        \
        TN_TRY(tn_enter(device, kind, &frame));                                                    \
        return tn_leave(&frame, TN_CALL(__VA_ARGS__));                                             \
    } while (0)

/* The same where nobody could act on a failure. */
#define TN_DISPOSE(device, name, handle)                                                           \
    do {                                                                                           \
        struct frame frame;                                                                        \
        if (TN_TWICE(tn_enter(device, TN_RELAXED, &frame)) == TARN_OK) {                           \
            (void)TN_RESULT(name, handle);                                                         \
            (void)tn_leave(&frame, TARN_OK);                                                       \
        }                                                                                          \
    } while (0)

/* For a query, to which "not ready" is an answer. */
static inline tarn_status tn_answer(gpu_result result, const char *call, bool *ready)
{
    *ready = result == GPU_OK;
    return result == GPU_NOT_READY ? TARN_OK : tn_check(result, call);
}

static inline gpu_address tn_address(const void *ptr)
{
    return (gpu_address)(uintptr_t)ptr;
}

static inline gpu_location tn_location_of(int ordinal)
{
    return (gpu_location){.type = GPU_ON_DEVICE, .id = ordinal};
}

static inline bool tn_stream_is_default(tarn_stream stream)
{
    return (uintptr_t)stream <= TN_STREAM_PER_THREAD;
}

/* What the first of a vendor's stream ids is called. */
#define TN_FIRST_STREAM_ID (TN_STREAM_IS_USABLE + 1)

#define TN_MOST_SETTINGS 8

/* A library that works through handles, as the vendor describes it. */
struct handle_library {
    struct library library;
    struct {
        int (*create)(void **handle);
        int (*destroy)(void *handle);
        int (*set_stream)(void *handle, tarn_stream stream);
        int (*set_atomics_mode)(void *handle, int mode);
    } call;
    const char *prefix;
    const char *settings[TN_MOST_SETTINGS]; /* each is an int, which an older library may lack */
    const char *pointer_setting;            /* or NULL */
    atomic_int defaults[TN_MOST_SETTINGS]; /* as a new handle has them: the environment sets some */
    int alloc_failed;
    int internal_error;
};

/* This folder's. */

extern const struct backend TN_OWN(backend);
extern const struct backend_streams TN_OWN(streams);
extern const struct backend_pages TN_OWN(pages);
extern const struct backend_pools TN_OWN(pools);
extern const struct backend_ranges TN_OWN(ranges);
extern const struct backend_gpu TN_OWN(gpu);
extern const struct backend_kernels TN_OWN(kernels);
extern const struct backend_library TN_OWN(blas), TN_OWN(solver);

tarn_status TN_OWN(discover)(void *driver, struct device *gpus, int *count);
extern struct device *TN_OWN(gpus);
extern int TN_OWN(gpu_count);
/* A driver that does not know the attribute lacks the feature. */
tarn_status TN_OWN(has)(const struct device *device, gpu_attribute attribute, bool *out);
/* TARN_ERR_UNSUPPORTED, naming `what`, unless the device has the attribute. */
tarn_status TN_OWN(require)(const struct device *device, gpu_attribute attribute, const char *what);

tarn_status TN_OWN(refuse_capture)(tarn_stream stream);
tarn_status TN_OWN(capture_of)(struct device *device, tarn_stream stream, uint64_t *out);
bool TN_OWN(capture_follows)(struct device *device, tarn_stream stream,
                             struct capture_position *position);
tarn_status TN_OWN(watch_graph)(struct device *device, tarn_stream stream, void (*gone)(void *),
                                void *data);

tarn_status TN_OWN(native_event_create)(struct device *device, tn_event *out);
tarn_status TN_OWN(native_timed_event_create)(struct device *device, tn_event *out);
void TN_OWN(native_event_destroy)(struct device *device, tn_event event);
tarn_status TN_OWN(native_event_record)(struct device *device, tn_event event, tarn_stream stream);
tarn_status TN_OWN(native_event_query)(struct device *device, tn_event event, bool *done);
tarn_status TN_OWN(native_event_synchronize)(struct device *device, tn_event event);
tarn_status TN_OWN(native_wait)(struct device *device, tarn_stream stream, tn_event event);
tarn_status TN_OWN(native_elapsed)(struct device *device, tn_event from, tn_event to,
                                   double *seconds);

/* For a free that waits for the device. That may well be full, and then the byte is pinned. */
tarn_status TN_OWN(alloc_a_byte)(struct device *device, tarn_memory_kind *kind, void **out);

/* Within a frame. */
tarn_status TN_OWN(grant_access)(const struct page_kind *kind, struct page page, uintptr_t start);
/* Maps one page for all the kind's peers at once. */
tarn_status TN_OWN(try_peers)(struct device *device, struct page_kind kind);

/* Each vendor's own. Those with no comment are members of the backend's tables. */

extern const struct backend_contexts TN_OWN(contexts);
extern const struct backend_sensors TN_OWN(sensors);
extern struct handle_library TN_OWN(blas_library), TN_OWN(solver_library);

/* Fills the table of calls, and gives the version as tarn_device_info has it. */
tarn_status TN_OWN(start)(void *driver, int *version);
/* The driver does not say. 0 for an architecture that is not known. */
int TN_OWN(cores_per_multiprocessor)(int major, int minor);

/* For a stream that is not being captured, and is not the per-thread one. */
tarn_status TN_OWN(stream_id)(tarn_stream stream, uint64_t *id);
uint64_t TN_OWN(identify)(struct device *device, tarn_stream stream, bool is_raw);
bool TN_OWN(was_reset)(const struct device *device);
tarn_status TN_OWN(bridge)(struct device *device, tarn_stream stream, bool is_free);
tarn_status TN_OWN(stream_home)(struct device *device, tarn_stream stream, struct device **out);
void TN_OWN(destroy_stream)(struct device *device, tarn_stream stream);
tarn_status TN_OWN(drain)(struct device *device);

/* Within a frame: the nodes that the stream's next one would depend on, and those that one does. */
tarn_status TN_OWN(read_capture)(tarn_stream stream, gpu_capture_status *status, gpu_number *id,
                                 const gpu_node **nodes, size_t *count);
tarn_status TN_OWN(read_dependencies)(gpu_node node, gpu_node *nodes, size_t *count);

tarn_status TN_OWN(locate)(const void *ptr, tarn_memory_kind *memory, struct device **home);
tarn_status TN_OWN(owner)(struct device *device, const void *ptr, struct device **out);
tarn_status TN_OWN(copy_between)(struct device *device, void *to, const void *from, size_t bytes,
                                 tarn_stream stream);
tarn_status TN_OWN(supports)(struct device *device, unsigned *out);

/* The first comes before a kind's granule and peers are settled, and the second after. */
tarn_status TN_OWN(check_pages)(struct device *device, struct page_kind *kind);
tarn_status TN_OWN(settle_pages)(struct device *device, struct page_kind *kind);
gpu_page_properties TN_OWN(page_properties)(const struct device *device,
                                            const struct page_kind *kind);
tarn_status TN_OWN(export_page)(struct device *device, uintptr_t start, size_t *bytes,
                                int *descriptor);
tarn_status TN_OWN(import_page)(struct device *device, int descriptor, uintptr_t start,
                                size_t bytes);

#endif
