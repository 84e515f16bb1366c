#include "pool/heap/marks.h"

#include "pool/heap/cache.h"
#include <string.h>

uint64_t gp_marks_stamp(gp_cache *cache) {
    if (cache->parked) /* it goes by `latest` */
        gp_cache_unpark(cache);
    return cache->marks.latest = cache->marks.next;
}

static gp_after remove_mark(gp_marks *marks, size_t index) {
    gp_mark *mark = &marks->pending[index];
    gp_after work = mark->work;
    memmove(mark, mark + 1, (--marks->count - index) * sizeof *mark);
    return work;
}

/* A later mark stands in for one that is pushed out. The oldest stays, or on a stream that lags far
 * behind none would ever be seen to finish. */
static gp_after *add_mark(gp_marks *marks) {
    gp_after reused = marks->count == GP_MARKS_MAX ? remove_mark(marks, 1) : (gp_after){0};
    gp_mark *mark = &marks->pending[marks->count++];
    *mark = (gp_mark){marks->next++, reused};
    return &mark->work;
}

static void finish_through(gp_marks *marks, uint64_t number) {
    marks->finished = number;
    while (marks->count && marks->pending[0].number <= number) {
        gp_after work = remove_mark(marks, 0);
        gp_after_drop(&work);
    }
}

/* Frameworks, whose own caches never lend between streams, let code read a side stream's buffer on
 * the default stream and free it without saying so. PyTorch's FSDP2 does. */
static bool may_be_read_elsewhere(const gp_cache *cache) {
    return cache->lazy && cache->freed_unnamed && cache->stream &&
           cache->context->legacy_attachments;
}

uint64_t gp_marks_note(gp_cache *cache, size_t freed) {
    uint64_t stamp = gp_marks_stamp(cache);
    if (cache->lazy && freed < cache->mark_from)
        return stamp;
    if (may_be_read_elsewhere(cache))
        gp_after_context(add_mark(&cache->marks), cache->context);
    else
        gp_after_stream(add_mark(&cache->marks), cache->context, cache->stream);
    return stamp;
}

/* An event on the legacy stream would order all blocking streams, and break a capture on one. */
void gp_marks_cover(gp_cache *cache, bool alive) {
    GP_ASSERT_LOCKED(cache);
    gp_marks *marks = &cache->marks;
    bool lacks_event = marks->count && !marks->pending[marks->count - 1].work.event;
    bool on_stream = (marks->latest == marks->next || lacks_event) && alive && cache->stream &&
                     !may_be_read_elsewhere(cache);
    if (marks->latest == marks->next && on_stream) {
        gp_after_shared_stream(add_mark(marks), cache->context, cache->stream);
    } else if (marks->latest == marks->next) {
        gp_after_context(add_mark(marks), cache->context);
    } else if (on_stream) {
        gp_after retried = {0}; /* the stream could not be marked then */
        gp_after_shared_stream(&retried, cache->context, cache->stream);
        if (retried.event)
            marks->pending[marks->count - 1].work = retried;
    }
}

void gp_marks_cover_context(gp_cache *cache) {
    gp_cache_unpark(cache);
    gp_marks_forget(cache);
    uint64_t stamp = gp_marks_stamp(cache);
    for (int lane = 0; lane < GP_LANES; lane++)
        GP_EACH_IDLE (range, &cache->lanes[lane].idle, 0)
            *gp_cache_stamp_of(cache, range) = stamp;
    gp_marks_cover(cache, false);
}

/* The newest settles an idle stream at once. A busy one finishes them in turn. */
bool gp_marks_poll(gp_cache *cache) {
    gp_marks *marks = &cache->marks;
    if (marks->finished >= marks->latest)
        return true;
    gp_marks_cover(cache, cache->attached);
    gp_mark *newest = &marks->pending[marks->count - 1];
    if (gp_after_is_done(&newest->work))
        finish_through(marks, newest->number);
    for (size_t i = 0; i + 1 < marks->count;) {
        gp_mark *mark = &marks->pending[i];
        if (gp_after_is_done(&mark->work)) {
            finish_through(marks, mark->number);
            i = 0;
        } else if (mark->work.event) {
            break;
        } else {
            i++;
        }
    }
    return marks->finished >= marks->latest;
}

const gp_after *gp_marks_work(const gp_cache *cache, uint64_t stamp) {
    static const gp_after done;
    const gp_marks *marks = &cache->marks;
    if (stamp <= marks->finished)
        return &done;
    const gp_mark *mark = marks->pending, *newest = &marks->pending[marks->count - 1];
    while (mark < newest && (mark->number < stamp || !mark->work.event))
        mark++;
    return &mark->work;
}

void gp_marks_forget(gp_cache *cache) {
    finish_through(&cache->marks, cache->marks.next++);
}
