#include "sim/variables.h"

#include "sim/memory.h"

struct sim_variable {
    sim_variable *next;
    uint64_t size, address, region; /* the region's id, since it may die first, with its context */
    char name[];
};

/* A declaration reads as in ".visible .global .align 4 .f32 name[100] = ...". */
static sim_variable *parse_line(char *line) {
    bool in_memory = false;
    unsigned long bits = 0;
    char *rest, *word = strtok_r(line, " \t", &rest);
    for (; word && strchr(".0123456789", *word); word = strtok_r(NULL, " \t", &rest)) {
        if (!strcmp(word, ".extern"))
            return NULL;
        in_memory |= !strcmp(word, ".global") || !strcmp(word, ".const");
        if (word[1] && strchr("bsuf", word[1]))
            bits = strtoul(word + 2, NULL, 10);
    }
    if (!word || !in_memory || !bits)
        return NULL;
    size_t length = strcspn(word, "[;=");
    sim_variable *variable = sim_zeroed(sizeof *variable + length + 1);
    memcpy(variable->name, word, length);
    variable->size = bits / 8 * (word[length] == '[' ? strtoull(word + length + 1, NULL, 10) : 1);
    return variable;
}

/* A binary image has a zero byte in its first few. */
sim_variable *sim_variables_parse(const void *image) {
    sim_variable *first = NULL;
    char *text = sim_zeroed(strlen(image) + 1), *rest = memcpy(text, image, strlen(image) + 1);
    for (char *line; (line = strsep(&rest, "\n"));) {
        sim_variable *variable = parse_line(line);
        if (variable) {
            variable->next = first;
            first = variable;
        }
    }
    free(text);
    return first;
}

static sim_region *region_of(const sim_variable *variable) {
    sim_region *region = sim_region_at(variable->address);
    return region && region->id == variable->region ? region : NULL;
}

CUresult sim_variable_find(sim_variable *variables, const char *name, sim_context *context,
                           CUdeviceptr *address, size_t *size) {
    REQUIRE(name && (address || size), INVALID_VALUE);
    sim_variable *variable = variables;
    while (variable && strcmp(variable->name, name) != 0)
        variable = variable->next;
    REQUIRE(variable && variable->size, NOT_FOUND);
    sim_region *region = region_of(variable);
    if (!region)
        TRY(sim_host_region_new(MANAGED, variable->size, context, &region));
    variable->address = region->range.start;
    variable->region = region->id;
    if (address)
        *address = variable->address;
    if (size)
        *size = variable->size;
    return CUDA_SUCCESS;
}

void sim_variables_free(sim_variable *variables) {
    for (sim_variable *next; variables; variables = next) {
        sim_region *region = region_of(variables);
        if (region)
            sim_region_destroy(region);
        next = variables->next;
        free(variables);
    }
}
