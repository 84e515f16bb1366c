#include "cli/check/attempt.h"

#include <stdio.h>
#include <string.h>

enum { TRIES = 3 };

static const char *reason_to_skip(const check_run *run, unsigned flags) {
    if (check_risk_is_real(run, RISK_UNTESTED))
        return "the device cannot be used";
    if (flags & NEEDS_PAGES && !run->machine->has_pages)
        return "the device has no virtual memory management, so gpupool uses blocks";
    if (flags & NEEDS_PEER && run->machine->peer < 0)
        return "no other device can reach this one";
    if (flags & NEEDS_PARTNER && run->machine->is_exclusive)
        return "the device admits one process at a time";
    if (flags & FAULTS && !run->partial)
        return "it faults a kernel, which is logged, and under MPS ends other jobs; name it to run "
               "it";
    return NULL;
}

static void run_once(const check_machine *machine, const check *chosen, check_report *report,
                     bool preloaded) {
    *report = (check_report){.time_limit = report->time_limit,
                             .preloaded = preloaded,
                             .without_pages = report->without_pages};
    snprintf(report->name, sizeof report->name, "%s", chosen->name);
    const char *devices = chosen->flags & NEEDS_PEER ? machine->with_peer : machine->alone;
    check_in_process(report, chosen->flags & ALL_DEVICES ? NULL : devices);
}

static void compare(const char *plain, check_report *preloaded) {
    const char *seen = preloaded->observations;
    size_t line = 0, at = 0;
    for (; plain[at] && plain[at] == seen[at]; at++)
        line = plain[at] == '\n' ? at + 1 : line;
    if (plain[at] == seen[at])
        return;
    char difference[sizeof preloaded->detail];
    snprintf(difference, sizeof difference, "\"%.*s\" without the preload, but \"%.*s\" with it",
             (int)strcspn(plain + line, "\n"), plain + line, (int)strcspn(seen + line, "\n"),
             seen + line);
    memcpy(preloaded->detail, difference, sizeof difference);
    preloaded->result = FAILED;
}

/* A client that fails without the preload shows nothing about it. */
static void run_both_ways(const check_machine *machine, const check *chosen, check_report *report) {
    run_once(machine, chosen, report, false);
    check_report plain = *report;
    if (plain.result == FAILED) {
        snprintf(report->detail, sizeof report->detail, "even without the preload, %.600s",
                 plain.detail);
        report->result = SKIPPED;
    }
    if (plain.result != PASSED)
        return;
    run_once(machine, chosen, report, true);
    if (report->result == PASSED)
        compare(plain.observations, report);
}

/* Most checks of the library use both kinds of memory, and the remedy depends on which is at fault.
 */
static bool pages_are_at_fault(const check_machine *machine, const check_outcome *outcome) {
    check_report report = {.time_limit = outcome->report.time_limit, .without_pages = true};
    if (outcome->group->kind == ASSUMPTION ||
        outcome->check->flags & (NEEDS_PAGES | PRELOADED | BOTH_WAYS))
        return false;
    run_once(machine, outcome->check, &report, false);
    return report.result == PASSED;
}

void check_attempt(check_run *run, int time_limit) {
    check_outcome *outcome = &run->outcomes[run->count - 1];
    const check *chosen = outcome->check;
    check_report *report = &outcome->report;
    const char *reason = reason_to_skip(run, chosen->flags);
    if (reason) {
        report->result = SKIPPED;
        snprintf(report->detail, sizeof report->detail, "%s", reason);
        return;
    }
    report->time_limit = time_limit;
    for (int tries = chosen->flags & RETRIED ? TRIES : 1; tries > 0; tries--) {
        if (chosen->flags & BOTH_WAYS)
            run_both_ways(run->machine, chosen, report);
        else
            run_once(run->machine, chosen, report, chosen->flags & PRELOADED);
        if (report->result != FAILED || report->hung)
            break;
    }
    if (chosen->risk == RISK_UNTESTED && report->result == SKIPPED)
        report->result = FAILED;
    outcome->differs = chosen->risk == RISK_NONE && report->result == FAILED;
    if (outcome->differs)
        report->result = PASSED;
    if (report->result == FAILED && pages_are_at_fault(run->machine, outcome))
        outcome->risk = RISK_PAGES;
}
