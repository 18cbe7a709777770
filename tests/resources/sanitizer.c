/* `check:nvtx=on` under compute-sanitizer, which must be on PATH, and under a tool of our own. */
#include "tests/support/resources.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* Thread i sets word i. As text, so that the test builds without nvcc. */
static const char kernel[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                             ".visible .entry set_words(.param .u64 start) {\n"
                             "  .reg .b32 index; .reg .b64 base, address;\n"
                             "  ld.param.u64 base, [start];\n"
                             "  cvta.to.global.u64 base, base;\n"
                             "  mov.u32 index, %tid.x;\n"
                             "  mad.wide.u32 address, index, 4, base;\n"
                             "  st.global.u32 [address], index;\n"
                             "  ret;\n}\n";

static const struct {
    const char *name;
    const char *spec;
    unsigned words; /* written to a block of 256 */
    const char *verdict;
} cases[] = {
    {"missed in a pool", "pool,cuda", 512, "ERROR SUMMARY: 0 errors"},
    {"missed without nvtx", "check:print=off,pool,cuda", 512, "ERROR SUMMARY: 0 errors"},
    {"caught with nvtx", "check:nvtx=on,pool,cuda", 512, "Invalid __global__ write of size 4"},
    {"caught by one word", "check:nvtx=on,pool,cuda", 257, "Invalid __global__ write of size 4"},
    {"no false alarm without a pool", "check:nvtx=on,cuda", 256, "ERROR SUMMARY: 0 errors"},
    {"no false alarm", "check:nvtx=on,pool,cuda", 256, "ERROR SUMMARY: 0 errors"},
};

static const char *label(size_t row)
{
    return cases[row].name;
}

static void require_nvtx(void)
{
    require_gpu();
    require_cuda("NVTX and compute-sanitizer");
#ifndef HAVE_NVTX
    skip("tarn was built without NVTX");
#endif
}

static void launch(void *start, unsigned words)
{
    void *module = NULL;
    void *function = NULL;
    void *arguments[] = {&start};

    CU(ModuleLoadData, &module, kernel);
    CU(ModuleGetFunction, &function, module, "set_words");
    CU(LaunchKernel, function, 1, 1, 1, words, 1, 1, 0, NULL, arguments, NULL);
    (void)driver()->CtxSynchronize(); /* fails if the tool stopped the kernel */
}

/* The first rounds are innocent: blocks, and then segments, are announced again after their end. */
static void be_the_victim(size_t row)
{
    tarn_resource *resource = resource_new(cases[row].spec);

    for (size_t round = 0; round < 3; round++) {
        struct block a = take(resource, KIB, NULL);
        struct block b = take(resource, KIB, NULL);
        void *lower = (uintptr_t)a.ptr < (uintptr_t)b.ptr ? a.ptr : b.ptr;
        struct block written = {lower, cases[row].words * sizeof(uint32_t), false};

        EXPECT(cases[row].words < 512 || (overlap(written, a) && overlap(written, b)));
        launch(lower, round < 2 ? 256 : cases[row].words);
        (void)tarn_free(a.ptr, NULL);
        (void)tarn_free(b.ptr, NULL);
        if (round == 1)
            EXPECT_OK(tarn_resource_trim(resource, 0));
    }
    (void)fputs("the victim ran\n", stderr);
    _Exit(EXIT_SUCCESS); /* its context may be dead */
}

TEST_EACH(compute_sanitizer_and_an_overrun_into_the_next_block, COUNT(cases), label)
{
    static char output[64 * KIB];

    require_real_gpu();
    require_nvtx();
    if (getenv("TARN_TEST_VICTIM"))
        be_the_victim(row);
    run_under_compute_sanitizer("1", output, sizeof output);
    EXPECT_TEXT(output, "the victim ran");
    EXPECT_TEXT(output, cases[row].verdict);
}

static void *listener_symbol(const char *name)
{
    void *library = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_NOW);
    void *symbol = library ? dlsym(library, name) : NULL;

    EXPECT(symbol);
    return symbol;
}

static bool is_allowed(struct block block, ptrdiff_t offset)
{
    return ((bool (*)(const void *))listener_symbol("listener_allows"))((char *)block.ptr + offset);
}

static size_t tally(const char *name)
{
    return *(const size_t *)listener_symbol(name);
}

TEST(a_tool_is_told_of_each_segment_once_and_of_just_the_live_bytes)
{
    char setting[PATH_MAX];
    tarn_resource *resource;
    struct block a;
    struct block b;

    require_nvtx();
    (void)snprintf(setting, sizeof setting, "NVTX_INJECTION64_PATH=%s",
                   built_file("TARN_TEST_PLUGIN_DIR", "plugins", "listener.so"));
    if (!in_fresh_process(setting, NULL))
        return;
    resource = resource_new("check,pool");
    give(resource, take(resource, 1000, NULL), NULL);
    tarn_resource_unref(resource);
    EXPECT_SIZE(tally("listener_heaps"), ==, 0);

    resource = resource_new("check:nvtx=on:print=off,pool");
    for (size_t segments = 1; segments <= 3; segments++) {
        a = take(resource, 1000, NULL);
        b = take(resource, 1000, NULL);
        EXPECT_SIZE(tally("listener_heaps"), ==, segments);
        fill((struct block){b.ptr, 1001, false}, 0, NULL);
        EXPECT_STATUS(tarn_free(b.ptr, NULL), TARN_ERR_CORRUPT, "past its end");
        EXPECT(is_allowed(a, 0) && is_allowed(a, 999) && !is_allowed(a, -1) &&
               !is_allowed(a, 1000));
        give(resource, a, NULL);
        EXPECT(!is_allowed(a, 0) && is_allowed(b, 0) && !is_allowed(b, 1000));
        give(resource, b, NULL);
        EXPECT_OK(tarn_resource_trim(resource, 0));
    }
    EXPECT_SIZE(tally("listener_objections"), ==, 0);
    tarn_resource_unref(resource);
}
