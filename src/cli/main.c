/* The gpupool command: picks a subcommand, and gives each its help and option errors. */
#include "cli/cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
/* In the order of the help. */
#define COMMANDS(COMMAND) \
    COMMAND(run) COMMAND(check) COMMAND(replay) COMMAND(compare) COMMAND(info) \
    COMMAND(available) COMMAND(top)
/* clang-format on */

#define DECLARE(name) extern const cli_command cli_##name##_command;
#define ADDRESS(name) &cli_##name##_command,
COMMANDS(DECLARE)
static const cli_command *const commands[] = {COMMANDS(ADDRESS) NULL};

static const cli_command *running;

static void print_error(const char *format, va_list arguments) {
    char message[8192];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "gpupool: %s\n", message);
}

int cli_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    return CLI_BAD_INPUT;
}

int cli_usage_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Usage: gpupool %s %s\n", running->name, running->arguments);
    return CLI_BAD_INPUT;
}

int cli_next_option(int argc, char **argv, const struct option *options) {
    int first = optind;
    int option = getopt_long(argc, argv, running->runs_program ? "+:" : ":", options, NULL);
    /* Among short options in one word, getopt has not yet moved past it. */
    const char *word = optind > first ? argv[optind - 1] : "";
    if (option == ':')
        exit(cli_usage_error("%s needs a value", word));
    if (option != '?')
        return option;
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        printf("Usage: gpupool %s %s\n\n%s.\n\n%s", running->name, running->arguments,
               running->summary, running->help);
        exit(CLI_OK);
    }
    if (optopt && strncmp(word, "--", 2) != 0)
        exit(cli_usage_error("unknown option -%c", optopt));
    if (optopt)
        exit(cli_usage_error("%.*s takes no value", (int)strcspn(word, "="), word));
    exit(cli_usage_error("unknown option %s", word));
}

static void print_help(FILE *out) {
    fputs("Usage: gpupool COMMAND [OPTION...]\n\nA pooling GPU memory allocator.\n\n", out);
    for (const cli_command *const *command = commands; *command; command++)
        fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs(
        "\n`gpupool COMMAND --help` describes a command; `gpupool --version` gives the version.\n",
        out);
}

static int dispatch(int argc, char **argv) {
    if (strcmp(argv[0], "help") == 0 && argc > 1)
        return dispatch(2, (char *[]){argv[1], "--help", NULL});
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 ||
        strcmp(argv[0], "help") == 0) {
        print_help(stdout);
        return CLI_OK;
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("gpupool " GP_VERSION);
        return CLI_OK;
    }
    for (const cli_command *const *command = commands; *command; command++) {
        if (strcmp(argv[0], (*command)->name) == 0) {
            running = *command;
            return running->main(argc, argv);
        }
    }
    return cli_error("unknown command '%s'; `gpupool --help` lists them", argv[0]);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return CLI_BAD_INPUT;
    }
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_error("cannot write the output: %s", strerror(errno));
    return status;
}
