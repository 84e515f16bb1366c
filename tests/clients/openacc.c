/* Moves data through GCC's OpenACC runtime. */
#include "offload.h"

#include <openacc.h>

static unsigned words[MOST_WORDS], table[TABLE_WORDS];
#pragma acc declare create(table)

static void mapped(size_t count, unsigned seed) {
    fill(words, count, seed);
#pragma acc enter data copyin(words [0:count]) async(1)
#pragma acc parallel loop present(words [0:count]) async(1)
    for (size_t i = 0; i < count; i++)
        words[i] |= 0;
#pragma acc wait(1)
    fill(words, count, 0);
#pragma acc exit data copyout(words [0:count])
    show("mapped", words, count, seed);
}

static void by_hand(size_t count, unsigned seed) {
    void *buffer = acc_malloc(count * sizeof *words);
    fill(words, count, seed);
    acc_memcpy_to_device(buffer, words, count * sizeof *words);
    mapped(count, seed + 100);
    acc_memcpy_from_device(words, buffer, count * sizeof *words);
    acc_free(buffer);
    show("by hand", words, count, seed);
}

int main(void) {
    if (acc_get_num_devices(acc_device_nvidia) == 0) {
        fputs("the runtime finds no device\n", stderr);
        return 1;
    }
    acc_init(acc_device_nvidia);
    fill(table, TABLE_WORDS, 7);
#pragma acc update device(table [0:TABLE_WORDS])
    fill(table, TABLE_WORDS, 0);
    for (int round = 0; round < ROUNDS; round++)
        by_hand(words_in(round), round + 1);
#pragma acc update self(table [0:TABLE_WORDS])
    show("declared", table, TABLE_WORDS, 7);

    /* This destroys the context, with whatever the pool has cached in it. */
    acc_shutdown(acc_device_nvidia);
    acc_init(acc_device_nvidia);
    by_hand(1000, 99);
    return 0;
}
