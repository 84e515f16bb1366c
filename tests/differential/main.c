/* Runs generated programs on the driver's own allocators and on gpupool, and compares them.
 * docs/testing.md describes the method. */
#include "differential/allocator.h"
#include "differential/servers.h"

#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USAGE "usage: differential [--seed N] [--programs N] [--mode NAME]... [--show N]"

static const char *const DIFFERENCE_NAMES[DIFFERENCES] = {
    "agree",   "invalid", "hang", "crash",    "error",
    "capture", "memory",  "race", "contents", "early-free"};
static const char *const EXCUSE_NAMES[EXCUSES] = {
    "waited for the device when memory had run out", "waited in a miss, with backing:blocks",
    "ran out of memory within 1% or 8 MiB of the device's end",
    "got memory that the driver refused",
    "hung, failed or raced, with no preload, while another thread destroyed a context"};

static struct {
    uint64_t seed, programs, modes;
    uint64_t shown; /* failures to print, of each kind in each mode */
} settings = {.seed = 1, .programs = 1000, .shown = 1};

static uint64_t counts[MODE_COUNT][DIFFERENCES], excused[EXCUSES], failures, steps, blocked_steps;

/* Keeps the valid steps, and runs them in the mode. */
static verdict rerun(int way, program *script) {
    verdict plain = servers_run(PLAIN, script, false);
    return plain.difference || way == PLAIN ? plain : servers_run(way, script, false);
}

static bool still_fails(int way, program *script, verdict *failure, program *smaller) {
    verdict again = rerun(way, smaller);
    if (again.difference != failure->difference || smaller->length > script->length)
        return false;
    *script = *smaller;
    *failure = again;
    return true;
}

static bool drop_steps(int way, program *script, verdict *failure, int first, int count) {
    program smaller = *script;
    int length = script->length;
    smaller.length -= count;
    memmove(smaller.steps + first, smaller.steps + first + count,
            (smaller.length - first) * sizeof(step));
    return still_fails(way, script, failure, &smaller) && script->length < length;
}

static void shrink(int way, program *script, verdict *failure) {
    if (failure->step + 1 < script->length)
        drop_steps(way, script, failure, failure->step + 1, script->length - failure->step - 1);
    for (int count = 8, shrunk = 0; count; count = count == 1 && shrunk ? 1 : count / 2) {
        shrunk = 0;
        for (int first = script->length - count; first >= 0; first -= count)
            if (first + count <= script->length)
                shrunk += drop_steps(way, script, failure, first, count);
    }
    for (int index = 0; index < script->length; index++) {
        program simpler = *script;
        simpler.steps[index].thread = 0;
        if (script->steps[index].thread)
            still_fails(way, script, failure, &simpler);
    }
}

static void show(int way, program script, verdict failure) {
    shrink(way, &script, &failure);
    printf("\n%s in mode %s%s, after step %d: %s\n", DIFFERENCE_NAMES[failure.difference],
           MODES[way].name,
           MODES[way].streams == EITHER && script.machine.attaches ? " (attached)" : "",
           failure.step, failure.detail);
    program_print(&script);
    printf("  to repeat: differential --seed %" PRIu64 " --programs 1 --mode %s\n", script.seed,
           MODES[way].name);
    fflush(stdout);
}

static bool tally(int way, const program *script, const verdict *result) {
    if (++counts[way][result->difference] <= settings.shown && result->difference)
        show(way, *script, *result);
    return result->difference == AGREES;
}

static verdict run_in_mode(int way, program *script) {
    if (!MODES[way].uses_blocks || script->machine.context_bound)
        return servers_run(way, script, false);
    script->machine.context_bound = true;
    return script->crosses_contexts ? rerun(way, script) : servers_run(way, script, false);
}

static void test(uint64_t seed) {
    program script = {.seed = seed};
    verdict result = servers_run(PLAIN, &script, true);
    bool agrees = tally(PLAIN, &script, &result), excuses[EXCUSES] = {false};
    steps += script.length;
    for (int index = 0; index < script.length; index++)
        blocked_steps += script.outcomes[index].returned_after > index;
    EACH_BIT (way, agrees ? settings.modes & ~BIT(PLAIN) : 0) {
        program copy = script;
        result = run_in_mode((int)way, &copy);
        agrees &= tally((int)way, &copy, &result);
        for (int each = 0; each < EXCUSES; each++)
            excuses[each] |= result.excuses[each];
    }
    for (int each = 0; each < EXCUSES; each++)
        excused[each] += excuses[each];
    failures += !agrees;
}

static void print_summary(void) {
    printf("\n%-15s", "");
    for (int kind = 0; kind < DIFFERENCES; kind++)
        printf("%*s", (int)strlen(DIFFERENCE_NAMES[kind]) + 3, DIFFERENCE_NAMES[kind]);
    EACH_BIT (way, settings.modes | BIT(PLAIN)) {
        printf("\n%-15s", MODES[way].name);
        for (int kind = 0; kind < DIFFERENCES; kind++)
            printf("%*" PRIu64, (int)strlen(DIFFERENCE_NAMES[kind]) + 3, counts[way][kind]);
    }
    printf("\n\n");
    for (int each = 0; each < EXCUSES; each++)
        printf("%" PRIu64 " programs %s\n", excused[each], EXCUSE_NAMES[each]);
    printf("%" PRIu64 " of %" PRIu64 " programs differ (%" PRIu64 " steps, %" PRIu64
           " of them blocked)\n",
           failures, settings.programs, steps, blocked_steps);
}

static uint64_t parse_number(const char *text) {
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (*end || *text < '0' || *text > '9')
        errx(2, "\"%s\" is not a whole number", text);
    return number;
}

static uint64_t parse_mode(const char *name) {
    for (int way = 0; way < MODE_COUNT; way++)
        if (!strcmp(name, MODES[way].name))
            return BIT(way);
    errx(2, "there is no mode \"%s\"", name);
}

static void parse_arguments(int count, char **arguments) {
    static const struct option OPTIONS[] = {{"seed", required_argument, NULL, 's'},
                                            {"programs", required_argument, NULL, 'p'},
                                            {"mode", required_argument, NULL, 'm'},
                                            {"show", required_argument, NULL, 'w'},
                                            {0}};
    for (int letter; (letter = getopt_long(count, arguments, "", OPTIONS, NULL)) != -1;) {
        if (letter == 's')
            settings.seed = parse_number(optarg);
        else if (letter == 'p')
            settings.programs = parse_number(optarg);
        else if (letter == 'm')
            settings.modes |= parse_mode(optarg);
        else if (letter == 'w')
            settings.shown = parse_number(optarg);
        else
            errx(2, USAGE);
    }
    if (optind < count)
        errx(2, USAGE);
    settings.modes = settings.modes ? settings.modes : BIT(MODE_COUNT) - 1;
}

int main(int count, char **arguments) {
    parse_arguments(count, arguments);
    servers_start(arguments);
    for (uint64_t i = 0; i < settings.programs; i++)
        test(settings.seed + i);
    print_summary();
    return failures != 0;
}
