#include "layers/fixture.h"

static uint64_t id;
static bool admitted;

static void visit(void) {
    admitted = gp_context_visit(context, id);
}

static void set_up(void) {
    start();
    id = context->id;
}

TestSuite(visits, .init = set_up, .timeout = 60);

Test(visits, wait_for_a_change_and_go_on_if_the_context_lives) {
    helper visitor;
    cr_assert_eq(gp_context_begin_change(context->handle, 0), context);
    cr_assert_not(gp_context_try_visit(context, id));
    cr_assert(blocks(&visitor, visit));
    gp_context_end_change(context);
    join(&visitor);
    cr_assert(admitted && context->visitors == 1);
}

Test(visits, are_refused_if_the_change_ends_it) {
    helper visitor;
    gp_context_begin_change(context->handle, 0);
    cr_assert(blocks(&visitor, visit));
    context->ended = true;
    gp_context_end_change(context);
    join(&visitor);
    cr_assert(!admitted && !context->visitors && gp_context_has_ended(context, id));
}

Test(visits, an_old_id_is_refused_by_the_records_next_context) {
    gp_context *next;
    reset_context();
    OK(gp_context_current(0, &next));
    cr_assert_eq(next, context);
    cr_assert(!gp_context_try_visit(next, id) && gp_context_try_visit(next, next->id));
}

Test(visits, a_sweep_finds_a_reset_that_nobody_reported) {
    gp_contexts_sweep();
    cr_assert_not(gp_context_has_died(context, id));
    OK(cuDevicePrimaryCtxReset(0));
    gp_contexts_sweep();
    cr_assert(gp_context_has_died(context, id));
}

Test(visits, a_change_leaves_other_contexts_open) {
    gp_context *second;
    OK(gp_context_primary(1, &second));
    gp_context_begin_change(context->handle, 0);
    cr_assert(gp_context_try_visit(second, second->id));
    cr_assert_not(gp_context_try_visit(&gp_every_context, gp_every_context.id));
}

Test(visits, entering_makes_a_context_current_for_one_block) {
    gp_context *second;
    CUcontext current;
    OK(gp_context_primary(1, &second));
    {
        GP_SCOPED_TRY_ENTER(entry, second);
        OK(entry.status);
        OK(cuCtxGetCurrent(&current));
        cr_assert(current == second->handle && second->visitors == 1);
    }
    OK(cuCtxGetCurrent(&current));
    cr_assert(current == context->handle && !second->visitors);
}
