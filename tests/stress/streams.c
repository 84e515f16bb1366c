/* The workload's streams. */
#include "stress/workload.h"

#include "pool/order/captures.h"

CUstream enter(const stream *entered) {
    if (entered->role == LEGACY || entered->role == PER_THREAD)
        OK(cuCtxSetCurrent(the.contexts[entered->device]));
    return entered->handle;
}

void set_attached(stream *changed, bool attached) {
    if (changed->attached != attached)
        OK((attached ? gpupool_stream_attach : gpupool_stream_detach)(enter(changed)));
    changed->attached = attached;
}

void open_stream(stream *opened, int device, int role) {
    static _Atomic uint64_t last_id;
    *opened = (stream){.handle = role == PER_THREAD ? CU_STREAM_PER_THREAD : NULL,
                       .id = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1,
                       .device = device,
                       .role = role};
    OK(cuCtxSetCurrent(the.contexts[device]));
    if (role != PER_THREAD && role != LEGACY)
        OK(cuStreamCreate(&opened->handle, role == BLOCKING_OWN ? 0 : CU_STREAM_NON_BLOCKING));
}

void close_stream(stream *closed) {
    set_attached(closed, false);
    if (closed->role != PER_THREAD && closed->role != LEGACY)
        OK(cuStreamDestroy(closed->handle));
}

stream *stream_on(worker *self, int device) {
    size_t role = below(self, STREAM_ROLES);
    while (!(the.era.roles >> role & 1))
        role = (role + 1) % STREAM_ROLES;
    return role < SHARED ? &self->own[device][role] : &the.shared[device][role - SHARED];
}

stream *any_stream(worker *self) {
    return stream_on(self, (int)below(self, the.era.devices));
}

void order(worker *self, const stream *later, const stream *earlier) {
    if (later == earlier)
        return;
    CUevent event = self->events[earlier->device];
    OK(cuEventRecord(event, enter(earlier)));
    OK(cuStreamWaitEvent(enter(later), event, 0));
}

static void forget_origin(buffers *list, const stream *left) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].origin == left->id)
            list->items[i].origin = 0;
}

void leave_stream(worker *self, const stream *left) {
    stream *heir = &self->own[left->device][left->role == FIRST_OWN ? SECOND_OWN : FIRST_OWN];
    for (size_t i = self->live.count; i--;) {
        buffer *each = &self->live.items[i];
        if (each->on == left)
            move_to(self, each, heir);
        if (each->recorded == left)
            free_on_its_stream(self, each);
    }
    forget_origin(&self->live, left);
    for (family *each = self->families; each < self->families + COUNT(self->families); each++) {
        forget_origin(&each->outputs, left);
        if (each->on == left) {
            order(self, heir, left);
            each->on = heir;
        }
    }
}

/* The new stream is likely to get the handle of the old, whose work is still pending. */
void replace_stream(worker *self) {
    stream *replaced = any_stream(self);
    if (replaced->role >= PER_THREAD)
        return;
    leave_stream(self, replaced);
    close_stream(replaced);
    open_stream(replaced, replaced->device, replaced->role);
    set_attached(replaced, one_in(self, 2));
}

void toggle_attachment(worker *self) {
    stream *changed = any_stream(self);
    if (changed->role < PER_THREAD) {
        set_attached(changed, !changed->attached);
    } else if (changed->role >= SHARED) {
        OK(gpupool_stream_attach(enter(changed)));
        allocate_on_stream(self);
        OK(gpupool_stream_detach(enter(changed)));
    }
}

void wait_for_stream(worker *self) {
    CUstreamCaptureMode mode = gp_capture_mode_relax();
    OK(cuStreamSynchronize(enter(any_stream(self))));
    gp_capture_mode_restore(&mode);
}

/* A framework's threads may have none. */
void switch_context(worker *self) {
    size_t device = below(self, the.devices + 1);
    OK(cuCtxSetCurrent((int)device < the.devices ? the.contexts[device] : NULL));
}
