/* Proposes steps at random. Each program has its own machine and its own mix of operations. */
#ifndef GP_TESTS_DIFFERENTIAL_GENERATOR_H
#define GP_TESTS_DIFFERENTIAL_GENERATOR_H

#include "differential/model.h"

typedef struct generator {
    uint64_t state;
    unsigned weights[OPERATIONS], total_weight;
    int threads, length;
    bool fills_device, makes_swarms;
    unsigned focus; /* of 8 proposals, how many stay where the last work was queued */
    step last;
    uint64_t last_size;
} generator;

/* Also chooses the machine. */
void generator_start(generator *source, uint64_t seed, machine *setup);
operation generator_choose(generator *source);
/* The step may well be invalid: that is for the model to say. */
step generator_propose(generator *source, operation kind, const model *world);
void generator_accept(generator *source, const step *call);

#endif
