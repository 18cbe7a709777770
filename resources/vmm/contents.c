/*
 * Which bytes a suspend saves: all that are mapped, but for those that some layer knows to be of no
 * use. So whatever a layer keeps for itself is saved, such as the guards of `check`.
 */
#include "resources/vmm/suspend.h"

#include <stdlib.h>
#include <string.h>

/* Copying less than this is quicker than starting another copy behind it. */
#define SMALLEST_GAP (64 * TN_KIB)

struct survey {
    const struct vmm *vmm;
    const tarn_suspend_options *options;
    bool *is_matched; /* for each label to drop */
    struct stretches *unwanted;
    size_t dropped_bytes;
    bool is_complete;
};

static bool append(struct stretches *list, uintptr_t start, size_t bytes)
{
    if (list->count == list->capacity) {
        size_t capacity = tn_max(2 * list->capacity, 64);
        struct stretch *items = realloc(list->items, capacity * sizeof *items);

        if (!items)
            return false;
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = (struct stretch){start, bytes};
    return true;
}

static bool is_within(const struct label *label, const char *name)
{
    size_t length = strlen(name);

    return strncmp(label->text, name, length) == 0 &&
           (label->text[length] == '\0' || label->text[length] == '/');
}

/* For a block of the application's, which takes up `size` bytes. */
static void drop_if_named(struct survey *survey, struct extent block, size_t size)
{
    bool is_named = false;

    for (size_t i = 0; block.label && i < survey->options->drop_count; i++)
        if (is_within(block.label, survey->options->drop[i]))
            is_named = survey->is_matched[i] = true;
    if (!is_named)
        return;
    survey->dropped_bytes += block.bytes;
    survey->is_complete &= append(survey->unwanted, (uintptr_t)block.start, size);
}

static void survey_layer_block(void *survey, struct extent block)
{
    drop_if_named(survey, block, block.bytes);
}

/*
 * Free memory that a graph holds is its scratch, which each launch writes before it reads. A block
 * that is set aside may be a graph's input, freed since, and is saved. So is one that a layer
 * holds, whatever its label: the layer may have put blocks of other labels in it.
 */
static void survey_pool_block(void *data, const struct block *block)
{
    struct survey *survey = data;

    if (block->state == TN_BLOCK_FREE || block->state == TN_BLOCK_CACHED)
        survey->is_complete &= append(survey->unwanted, block->start, block->size);
    else if (tn_holder_matches(block->state % TN_FIRST_TAG, TN_HELD_BY_APPLICATION))
        drop_if_named(survey,
                      (struct extent){.start = (void *)block->start,
                                      .bytes = block->requested,
                                      .label = tn_block_label(block)},
                      block->size);
}

static void survey_resource(tarn_resource *resource, void *data)
{
    const struct survey *survey = data;

    if (tn_vmm_under(resource) != survey->vmm)
        return;
    if (tn_pool_of(resource))
        tn_pool_each_block(tn_pool_of(resource), survey_pool_block, data);
    else if (!tn_pool_of(resource->allocator))
        resource->class->visit(resource, TN_HELD_BY_APPLICATION, survey_layer_block, data);
}

static int by_start(const void *first, const void *second)
{
    uintptr_t a = ((const struct stretch *)first)->start;
    uintptr_t b = ((const struct stretch *)second)->start;

    return (a > b) - (a < b);
}

/* Leaves them in address order, apart from each other, and each worth a gap. */
static void join(struct stretches *list)
{
    size_t kept = 0;

    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, by_start);
    for (size_t i = 0; i < list->count;) {
        uintptr_t start = list->items[i].start;
        uintptr_t end = start;

        for (; i < list->count && list->items[i].start <= end; i++)
            end = tn_max(end, list->items[i].start + list->items[i].bytes);
        if (end - start >= SMALLEST_GAP)
            list->items[kept++] = (struct stretch){start, end - start};
    }
    list->count = kept;
}

tarn_status tn_vmm_list_unwanted(struct vmm *vmm, const tarn_suspend_options *options,
                                 struct stretches *unwanted, tarn_suspend_report *report)
{
    struct survey survey = {.vmm = vmm,
                            .options = options,
                            .is_matched = calloc(options->drop_count + 1, sizeof(bool)),
                            .unwanted = unwanted,
                            .is_complete = true};

    if (!survey.is_matched)
        return tn_fail_metadata();
    tn_resource_each(survey_resource, &survey);
    join(unwanted);
    report->dropped_bytes = survey.dropped_bytes;
    for (size_t i = options->drop_count; i-- > 0;)
        if (!survey.is_matched[i])
            report->unmatched_label = options->drop[i];
    free(survey.is_matched);
    return survey.is_complete ? TARN_OK : tn_fail_metadata();
}

/* From the highest address down, which is how the pages can be walked. */
tarn_status tn_vmm_list_saved(const struct vmm *vmm, const struct stretches *unwanted,
                              struct stretches *saved, tarn_suspend_report *report)
{
    size_t left = unwanted->count;

    saved->count = 0;
    for (const struct mapping *mapping = tn_vmm_mapping_below(vmm, NULL); mapping;
         mapping = tn_vmm_mapping_below(vmm, mapping)) {
        report->released_bytes += mapping->page.bytes;
        for (uintptr_t end = mapping->node.key + mapping->page.bytes; end > mapping->node.key;) {
            struct stretch gap;
            uintptr_t start;

            while (left > 0 && unwanted->items[left - 1].start >= end)
                left--;
            gap = left > 0 ? unwanted->items[left - 1] : (struct stretch){0};
            start = tn_max(gap.start + gap.bytes, mapping->node.key);
            if (start < end && !append(saved, start, end - start))
                return tn_fail_metadata();
            report->saved_bytes += end - tn_min(start, end);
            end = gap.start;
        }
    }
    return TARN_OK;
}
