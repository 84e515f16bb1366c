/* Moves data through GCC's OpenMP offload runtime, from two threads, on every device. */
#include "offload.h"

#include <omp.h>

static void mapped(int device, unsigned *words, size_t count, unsigned seed) {
    fill(words, count, seed);
#pragma omp target enter data map(to : words [0:count]) device(device)
    fill(words, count, 0);
#pragma omp target teams distribute parallel for device(device)
    for (size_t i = 0; i < count; i++)
        words[i] |= 0;
#pragma omp target exit data map(from : words [0:count]) device(device)
}

static void by_hand(int device, unsigned *words, size_t count, unsigned seed) {
    size_t size = count * sizeof *words;
    int host = omp_get_initial_device();
    void *first = omp_target_alloc(size, device), *second = omp_target_alloc(size, device);
    if (omp_target_memcpy(first, words, size, 0, 0, device, host) ||
        omp_target_memcpy(second, first, size, 0, 0, device, device))
        abort();
    mapped(device, words, count, seed + 100);
    omp_target_free(first, device);
    if (omp_target_memcpy(words, second, size, 0, 0, host, device))
        abort();
    omp_target_free(second, device);
}

int main(void) {
    int devices = omp_get_num_devices();
    if (devices == 0) {
        fputs("the runtime finds no device\n", stderr);
        return 1;
    }
#pragma omp parallel for ordered num_threads(2) schedule(static, 1)
    for (int round = 0; round < ROUNDS; round++) {
        size_t count = words_in(round / 2);
        unsigned *words = malloc(count * sizeof *words);
        mapped(round % devices, words, count, round + 1);
        by_hand(round % devices, words, count, round + 1);
#pragma omp ordered
        show("copied", words, count, round + 1);
        free(words);
    }
    return 0;
}
