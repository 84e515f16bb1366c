#include "pool/order/launches.h"

#include "pool/order/after.h"

_Atomic uint64_t gp_launches;
static atomic_uint under_way;
static atomic_bool held;

void gp_launch_begin(void) {
    under_way++;
    for (unsigned attempts = 0; held && !gp_runtime_forked(); under_way++) {
        under_way--;
        while (held)
            gp_back_off(&attempts);
    }
}

void gp_launch_end(void) {
    gp_launches++;
    under_way--;
}

bool gp_launches_hold(void) {
    if (!gp_runtime_preloaded() || atomic_exchange(&held, true))
        return false;
    if (!under_way && !gp_gate_is_closed() && gp_gate_enter())
        return true;
    held = false;
    return false;
}

void gp_launches_resume(void) {
    gp_gate_leave();
    held = false;
}

/* Before CUDA 12.5 there is no event for a context, so only a wait since the last launch tells. */
bool gp_context_is_idle(gp_context *context) {
    uint64_t launches = gp_launches;
    if (context->idle_at_launch == launches)
        return true;
    gp_after work = {0};
    gp_after_context(&work, context);
    bool idle = gp_after_is_done_at_once(&work);
    if (idle)
        context->idle_at_launch = launches;
    return idle;
}
