/* What the two offload programs share. Their kernels change no data that is printed, so they print
 * the same on a GPU and on the simulated driver, where no kernel runs. */
#ifndef GP_TESTS_CLIENTS_OFFLOAD_H
#define GP_TESTS_CLIENTS_OFFLOAD_H

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 40, MOST_WORDS = 1 << 20, TABLE_WORDS = 100 };

static inline size_t words_in(int round) {
    static const size_t counts[] = {1, 1000, 70001, MOST_WORDS};
    return counts[round % 4];
}

static inline void fill(unsigned *words, size_t count, unsigned seed) {
    for (size_t i = 0; i < count; i++)
        words[i] = (unsigned)i * 2654435761U + seed;
}

/* Ends the program unless the words are those of `fill`. */
static inline void show(const char *what, const unsigned *words, size_t count, unsigned seed) {
    unsigned sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (words[i] != (unsigned)i * 2654435761U + seed) {
            fprintf(stderr, "%s: word %zu of %zu is wrong\n", what, i, count);
            exit(1);
        }
        sum = sum * 31 + words[i];
    }
    printf("%s %zu %08x\n", what, count, sum);
}

#endif
