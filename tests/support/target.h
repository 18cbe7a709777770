/* What the tests run on, as TARN_TEST_TARGET says: the host, the simulator or a real GPU. */
#ifndef TARGET_H
#define TARGET_H

#include "tests/sim/controls.h"
#include "tests/support/test.h"

/* The device under test: 0, or the host. */
extern int test_device;
/* NULL unless the driver is the simulated one. */
extern const struct sim_controls *sim;

static inline bool has_gpu(void)
{
    return test_device != TARN_DEVICE_HOST;
}

/* Whether the GPU is HIP's: an AMD one, or another behind the stand-in. */
bool on_hip(void);
/* tarn needs them to serve a capture. HIP has all of that from 6.2 on. */
bool has_user_objects(void);
#define BY_VENDOR(cuda, hip) (on_hip() ? (hip) : (cuda))
/* What the simulator sees when tarn records an event, and when it has a stream wait for one. */
#define RECORD_CALL BY_VENDOR("cuEventRecord", "cuStreamWriteValue64")
#define WAIT_CALL BY_VENDOR("cuStreamWaitEvent", "cuStreamWaitValue64")
#define UNKNOWN_ERROR_NAME BY_VENDOR("CUDA_ERROR_UNKNOWN", "hipErrorUnknown")
#define ILLEGAL_ADDRESS_NAME BY_VENDOR("CUDA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress")

/* Each skips the test, with the reason, unless the target has what it names. */
void require_host(void);
void require_gpu(void);
void require_real_gpu(void);
void require_sim(void);
void require_two_gpus(void);
void require_cuda(const char *for_what);
void require_hip(void);
/* On HIP a raw stream has no batches, and a free that would be stranded on it waits instead. */
void require_stranded_frees(void);
/* Without them `vmm` is a `pool` on HIP. */
void require_pages(void);
/* HIP maps and unmaps only once its legacy stream has finished. */
void require_free_maps(void);
void require_page_export(void);
void require_captures(void);
/* The tests' kernels are PTX, which an AMD GPU does not run. */
void require_ptx(void);

/* The simulator must have seen a fault with `words` in it. That one does not fail the test. */
void expect_sim_fault(const char *words);
/* For a test that leaves driver objects behind on purpose. */
void allow_leaks(void);

#endif
