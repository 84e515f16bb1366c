/* The workload's calls that concern whole pools. */
#include "stress/workload.h"

#include "api/hooks.h"
#include <stdlib.h>

static gpupool_pool *any_pool(worker *self) {
    return self->pool && one_in(self, 4) ? self->pool : pool_of_account((int)below(self, ACCOUNTS));
}

void collect(worker *self) {
    if (the.preloaded && one_in(self, 4))
        gp_hook_release_caches(0, true);
    else
        OK(gpupool_pool_gc(any_pool(self)));
}

void read_statistics(worker *self) {
    gpupool_stats stats;
    size_t free_bytes = 0;
    if (one_in(self, 4))
        OK(gpupool_get_stats((int)below(self, the.devices), &stats));
    else
        OK(gpupool_pool_get_stats(any_pool(self), &stats));
    REQUIRE(stats.user_lock_bytes <= stats.lock_bytes && stats.requested_bytes <= stats.lock_bytes);
    REQUIRE(stats.lock_bytes <= stats.alloc_bytes && stats.lock_buffers <= stats.alloc_buffers);
    if (the.preloaded)
        gp_hook_adjust_free_bytes(&free_bytes);
}

void list_pool(worker *self) {
    gpupool_range *ranges;
    size_t count;
    OK(gpupool_pool_list(any_pool(self), &ranges, &count));
    for (size_t i = 0; i < count; i++)
        REQUIRE(ranges[i].size && ranges[i].requested <= ranges[i].size &&
                (!i || (char *)ranges[i - 1].ptr <= (char *)ranges[i].ptr));
    free(ranges);
}

void replace_pool(worker *self) {
    bool in_use = false;
    for (size_t i = self->live.count; self->pool && i--;) {
        buffer *each = &self->live.items[i];
        in_use |= each->pool == self->pool && each->locks;
        if (each->pool == self->pool && !each->freed)
            free_on_its_stream(self, each);
    }
    gpupool_status status = self->pool ? gpupool_pool_destroy(self->pool) : GPUPOOL_OK;
    REQUIRE(status == GPUPOOL_ERROR_BUSY || (status == GPUPOOL_OK && !in_use));
    if (status != GPUPOOL_OK) /* graphs and open captures can keep its memory too */
        return;
    self->pool_device = (int)below(self, the.era.devices);
    OK(gpupool_pool_create(&self->pool, self->pool_device));
    if (the.era.scarce && one_in(self, 2))
        OK(gpupool_pool_set_limit(self->pool, 8 * any_size(self)));
}

void let_devices_catch_up(worker *self) {
    (void)self;
    gpupool_sim_complete();
}

/* Each setting has the default beside it, so that most runs of a path are with the defaults. */
void change_options(worker *self) {
    static const char *const choices[][2] = {
        {"backing:pages", "backing:blocks"}, {"backing:pages", "backing:blocks"},
        {"cache:on", "cache:off"},           {"fill:auto", "fill:junk"},
        {"fill:auto", "fill:none"},          {"step:512", "step:3KiB"},
        {"slack:25%", "slack:0%"},           {"pinned_cache:1GiB", "pinned_cache:4MiB"},
        {"decay:10s", "decay:2ms"},          {"leaks:off", "leaks:on"}};
    OK(gpupool_configure(choices[below(self, COUNT(choices))][one_in(self, 5)]));
}
