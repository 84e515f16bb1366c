#include "cli/check/verdict.h"
#include "text/display.h"

#include <gpupool/gpupool.h>

enum { NAME_WIDTH = 31, INDENT = 8 };

void check_print_machine(const check_machine *machine) {
    printf("gpupool %s, device %d: %s, %s, CUDA %d.%d", gpupool_version(), machine->device,
           machine->card, gp_size(machine->total_bytes).text, machine->cuda_version / 1000,
           machine->cuda_version % 1000 / 10);
    if (*machine->kernel_module)
        printf(", driver %s", machine->kernel_module);
    if (machine->peer >= 0)
        printf(", with device %d as its peer", machine->peer);
    putchar('\n');
}

void check_print_latest(const check_run *run) {
    static const char *const WORDS[] = {[PASSED] = "pass", [FAILED] = "FAIL", [SKIPPED] = "skip"};
    const check_outcome *latest = &run->outcomes[run->count - 1];
    const check_report *report = &latest->report;
    if (run->count == 1 || latest[-1].group->title != latest->group->title)
        printf("\n%s\n", latest->group->title);
    printf("  %s  %-*s %s\n", latest->differs ? "note" : WORDS[report->result], NAME_WIDTH,
           latest->check->name, latest->check->claim);
    if (*report->detail)
        printf("%*s%s%s\n", INDENT, "", latest->differs ? "Not so here: " : "", report->detail);
    for (size_t i = 0; i < report->figure_count; i++)
        printf("%*s%12.3f %-4s %s%s\n", INDENT, "", report->figures[i].value,
               report->figures[i].unit, report->figures[i].name,
               run->machine->simulated ? " (simulated)" : "");
    fflush(stdout);
}

static void print_remedy(const check_run *run, check_risk risk) {
    const check_remedy *remedy = &check_remedies[risk];
    const char *separator = "";
    printf("\n  Unsafe: %s (", remedy->feature);
    for (size_t i = 0; i < run->count; i++)
        if (run->outcomes[i].risk == risk && run->outcomes[i].report.result == FAILED) {
            printf("%s%s", separator, run->outcomes[i].check->name);
            separator = ", ";
        }
    if (remedy->setting)
        printf(").\n  Avoid it with GPUPOOL_CONF=%s\n", remedy->setting);
    else
        printf(").\n  No setting avoids it: %s.\n", remedy->advice);
}

void check_print_verdict(const check_run *run) {
    printf("\n%zu passed, %zu failed and %zu were skipped, in %.1f s.\n%s\n",
           check_count(run, PASSED), check_count(run, FAILED), check_count(run, SKIPPED),
           run->seconds, check_verdict_of(run).sentence);
    for (check_risk risk = 0; risk < RISK_COUNT; risk++)
        if (check_remedies[risk].feature && check_risk_is_real(run, risk))
            print_remedy(run, risk);
}
