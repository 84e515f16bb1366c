#include "diag/stacks.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

/* Changed only in dl_iterate_phdr's callback, which runs under the loader's lock. */
static gp_module *modules;

static gp_module *remember_module(const struct dl_phdr_info *object) {
    gp_module *module = __atomic_load_n(&modules, __ATOMIC_ACQUIRE);
    for (; module; module = module->next)
        if (module->base == object->dlpi_addr && !strcmp(module->loaded_as, object->dlpi_name))
            return module;
    char *loaded_as = strdup(object->dlpi_name);
    char *path = realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", NULL);
    if (!loaded_as || !(module = malloc(sizeof *module))) {
        free(loaded_as);
        free(path);
        return NULL;
    }
    *module = (gp_module){modules, object->dlpi_addr, loaded_as, path ? path : loaded_as, NULL};
    __atomic_store_n(&modules, module, __ATOMIC_RELEASE);
    return module;
}

static int locate_in(struct dl_phdr_info *object, size_t size, void *result) {
    gp_frame *frame = result;
    uintptr_t offset = frame->offset - object->dlpi_addr;
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
            *frame = (gp_frame){remember_module(object), offset};
            return 1;
        }
    }
    return 0;
}

gp_frame gp_frame_locate(const void *return_address) {
    gp_frame frame = {.offset = (uintptr_t)return_address - 1};
    dl_iterate_phdr(locate_in, &frame);
    return frame;
}
