/*
 * Suspends a `vmm`, resumes it, and prints what it held meanwhile, how its resume compares with a
 * plain copy from pinned memory, and whether a graph gives the same result afterwards.
 *
 * usage: suspend [SIZE [BLOCK]]    so much is saved, in blocks of that size; 256M and 64M
 */
#include "example.h"

#include <dlfcn.h>
#include <time.h>

#define SKIPPED 77
#define CUDA_12_0 12000
#define GIB ((size_t)1 << 30)
#define SAMPLE 4096 /* the graph reads so much at each end of each block */

/* The driver's calls for graphs. They are looked up so that this builds with no toolkit. */
static struct {
    int (*begin)(tarn_stream, int mode);
    int (*end)(tarn_stream, void **graph);
    int (*instantiate)(void **executable, void *graph, unsigned long long flags);
    int (*launch)(void *executable, tarn_stream);
    int (*destroy_executable)(void *executable);
    int (*destroy)(void *graph);
} cu;

struct model {
    tarn_context *context;
    size_t count;
    size_t block_bytes;
    char **blocks;
    void *output; /* a sample of every block; dropped at a suspend */
    void *graph;
    void *executable;
};

static void find(void *function, const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get)(const char *, void *, int version, unsigned long long flags, int *result) =
        (int (*)(const char *, void *, int, unsigned long long, int *))(
            driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL);
    int result = 0;

    if (!get || get(name, function, CUDA_12_0, 0, &result) != 0 || result != 0)
        check(tarn_fail(TARN_ERR_DRIVER, "the driver has no %s", name));
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double free_gib(void)
{
    size_t bytes;

    check(tarn_device_get_free_bytes(0, &bytes));
    return (double)bytes / GIB;
}

static void copy(const struct model *model, void *to, const void *from, size_t bytes)
{
    check(tarn_context_copy(model->context, to, from, bytes, TARN_COPY_DETECT));
}

/* The best of three, in bytes a second. */
static double plain_copy_speed(const struct model *model, size_t bytes)
{
    tarn_resource *pinned;
    tarn_resource *cuda;
    void *from;
    void *to;
    double best = 0;

    check(tarn_resource_create("pinned", 0, &pinned));
    check(tarn_resource_create("cuda", 0, &cuda));
    check(tarn_resource_alloc(pinned, bytes, 0, NULL, &from));
    check(tarn_resource_alloc(cuda, bytes, 0, NULL, &to));
    for (int i = 0; i < 3; i++) {
        double start = now();

        copy(model, to, from, bytes);
        check(tarn_context_synchronize(model->context));
        best = fmax(best, (double)bytes / (now() - start));
    }
    check(tarn_resource_free(pinned, from, NULL));
    check(tarn_resource_free(cuda, to, NULL));
    tarn_resource_unref(pinned);
    tarn_resource_unref(cuda);
    return best;
}

static void build(struct model *model)
{
    tarn_stream stream = tarn_context_stream(model->context);
    size_t output_bytes = model->count * 2 * SAMPLE;
    void *scratch;

    for (size_t i = 0; i < model->count; i++) {
        check(tarn_context_alloc(model->context, model->block_bytes, NULL, &scratch));
        check(tarn_context_memset(model->context, scratch, (int)(i % 255 + 1), model->block_bytes));
        model->blocks[i] = scratch;
    }
    check(tarn_label_push("output"));
    check(tarn_context_alloc(model->context, output_bytes, NULL, &model->output));
    check(tarn_label_pop());

    check_library(cu.begin(stream, 0));
    check(tarn_context_alloc(model->context, output_bytes, NULL, &scratch));
    for (size_t i = 0; i < 2 * model->count; i++)
        copy(model, (char *)scratch + i * SAMPLE,
             model->blocks[i / 2] + i % 2 * (model->block_bytes - SAMPLE), SAMPLE);
    copy(model, model->output, scratch, output_bytes);
    check(tarn_context_free(model->context, scratch));
    check_library(cu.end(stream, &model->graph));
    check_library(cu.instantiate(&model->executable, model->graph, 0));
}

static int graph_is_right(const struct model *model)
{
    size_t bytes = model->count * 2 * SAMPLE;
    unsigned char *result = (unsigned char *)host_vector(bytes / sizeof(double));
    size_t right = 0;

    check(tarn_context_memset(model->context, model->output, 0, bytes));
    check_library(cu.launch(model->executable, tarn_context_stream(model->context)));
    copy(model, result, model->output, bytes);
    check(tarn_context_synchronize(model->context));
    while (right < bytes && result[right] == right / SAMPLE / 2 % 255 + 1)
        right++;
    free(result);
    return right == bytes;
}

static int measure(const struct model *model, tarn_resource *vmm, double empty, double plain)
{
    tarn_suspend_options options = TARN_SUSPEND_OPTIONS_INIT;
    tarn_suspend_report report = TARN_SUSPEND_REPORT_INIT;
    double held = empty - free_gib();
    double start = now();
    double seconds;
    double left;
    int is_right;

    options.drop_count = 1;
    options.drop = (const char *[]){"output"};
    check(tarn_resource_suspend(vmm, &options, &report));
    seconds = now() - start;
    left = empty - free_gib();
    printf("suspend: %.3f s; %.3f of %.3f GiB still held (%.2f%%)\n", seconds, left, held,
           100 * left / held);
    start = now();
    check(tarn_resource_resume(vmm));
    seconds = now() - start;
    printf("resume: %.3f s; %.0f%% of a plain pinned copy's %.1f GiB/s\n", seconds,
           100 * (double)report.saved_bytes / seconds / plain, plain / GIB);
    is_right = graph_is_right(model);
    printf("graph: %s\n", is_right ? "the same result" : "WRONG");
    return is_right;
}

static void tear_down(struct model *model, tarn_resource *vmm)
{
    double start = now();

    check(tarn_resource_trim(vmm, 0));
    printf("trim, which releases the host copy: %.3f s\n", now() - start);
    check_library(cu.destroy_executable(model->executable));
    check_library(cu.destroy(model->graph));
    for (size_t i = 0; i < model->count; i++)
        check(tarn_context_free(model->context, model->blocks[i]));
    check(tarn_context_free(model->context, model->output));
    free((void *)model->blocks);
    tarn_context_unref(model->context);
    check(tarn_reset_device_resource(0, NULL));
    tarn_resource_unref(vmm);
}

int main(int argc, char **argv)
{
    struct model model = {0};
    tarn_resource *vmm;
    size_t bytes;
    double plain;
    double empty;
    int is_right;
    int gpus;

    check(tarn_parse_size(argc > 1 ? argv[1] : "256M", 0, &bytes));
    check(tarn_parse_size(argc > 2 ? argv[2] : "64M", 0, &model.block_bytes));
    if (model.block_bytes < SAMPLE || model.block_bytes > bytes)
        check(tarn_fail(TARN_ERR_INVALID, "BLOCK must be from 4K to SIZE"));
    check(tarn_get_device_count(&gpus));
    if (gpus == 0) {
        puts("it needs a GPU");
        return SKIPPED;
    }
    find((void *)&cu.begin, "cuStreamBeginCapture");
    find((void *)&cu.end, "cuStreamEndCapture");
    find((void *)&cu.instantiate, "cuGraphInstantiateWithFlags");
    find((void *)&cu.launch, "cuGraphLaunch");
    find((void *)&cu.destroy_executable, "cuGraphExecDestroy");
    find((void *)&cu.destroy, "cuGraphDestroy");
    model.count = bytes / model.block_bytes;
    model.blocks = (char **)host_vector(model.count);
    check(tarn_context_create(0, NULL, &model.context));
    check(tarn_device_push(0));
    plain = plain_copy_speed(&model, bytes < GIB ? bytes : GIB);

    empty = free_gib();
    check(tarn_resource_create("vmm", 0, &vmm));
    check(tarn_set_device_resource(0, vmm, NULL));
    build(&model);
    is_right = graph_is_right(&model);
    /* The first suspend pins the host copy, and the second uses it again. */
    for (int round = 0; round < 2; round++)
        is_right &= measure(&model, vmm, empty, plain);
    tear_down(&model, vmm);
    check(tarn_device_pop(0));
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
