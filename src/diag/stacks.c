#include "diag/stacks.h"

#include "diag/addr2line.h"
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Changed only in dl_iterate_phdr's callback, which runs under the loader's lock. */
static gp_module *modules;

static const gp_module *remember_module(const struct dl_phdr_info *object) {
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
    *module = (gp_module){modules, object->dlpi_addr, loaded_as, path ? path : loaded_as};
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

/* What a file says of its functions. dladdr knows as much, but takes the loader's lock. */
typedef struct exports {
    bool stripped;
    const ElfW(Sym) * symbols;
    size_t count, names_size;
    const char *names;
} exports;

/* With a zero byte after it, or NULL. */
static void *read_part(gp_scratch *scratch, int file, size_t offset, size_t size) {
    char *part = size < INT_MAX ? gp_scratch_alloc(scratch, size + 1) : NULL;
    return part && pread(file, part, size, (off_t)offset) == (ssize_t)size ? part : NULL;
}

static exports read_exports(gp_scratch *scratch, const char *path) {
    exports found = {.stripped = true};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return found;
    const ElfW(Ehdr) *header = read_part(scratch, file, 0, sizeof *header);
    const ElfW(Shdr) *sections =
        header ? read_part(scratch, file, header->e_shoff, header->e_shnum * sizeof *sections)
               : NULL;
    for (int i = 0; sections && i < header->e_shnum; i++) {
        found.stripped &= sections[i].sh_type != SHT_SYMTAB;
        if (sections[i].sh_type != SHT_DYNSYM || sections[i].sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *names = &sections[sections[i].sh_link];
        found.symbols = read_part(scratch, file, sections[i].sh_offset, sections[i].sh_size);
        found.names = read_part(scratch, file, names->sh_offset, names->sh_size);
        found.names_size = names->sh_size;
        found.count = found.symbols && found.names ? sections[i].sh_size / sizeof(ElfW(Sym)) : 0;
    }
    close(file);
    return found;
}

static const char *exported_name(const exports *file, uintptr_t offset) {
    for (size_t i = 0; i < file->count; i++) {
        const ElfW(Sym) *symbol = &file->symbols[i];
        if (offset - symbol->st_value < symbol->st_size && symbol->st_name < file->names_size &&
            ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
            return file->names + symbol->st_name;
    }
    return NULL;
}

/* In a stripped file addr2line gives the nearest exported function, which may be another one. */
static void check_against_exports(gp_scratch *scratch, gp_named_frame *named, const exports *file) {
    if (named->symbol && (named->symbol->file || !file->stripped))
        return;
    const char *name = exported_name(file, named->frame.offset);
    if (name && !named->symbol && (named->symbol = gp_scratch_alloc(scratch, sizeof(gp_symbol))))
        named->symbol->function = name;
    if (!name && named->symbol)
        named->symbol->function = NULL;
}

static void resolve_module(gp_scratch *scratch, gp_named_frame *frames, size_t count) {
    const gp_module *module = frames->frame.module;
    if (!module)
        return;
    gp_addr2line(scratch, module->path, frames, count);
    exports file = read_exports(scratch, module->path);
    for (size_t i = 0; i < count; i++)
        check_against_exports(scratch, &frames[i], &file);
}

static int by_place(const void *left, const void *right) {
    const gp_frame *a = left, *b = right;
    if (a->module != b->module)
        return (uintptr_t)a->module < (uintptr_t)b->module ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

void gp_names_resolve(gp_scratch *scratch, gp_names *names) {
    gp_named_frame *frames = names->frames;
    size_t count = 0;
    gp_sort(frames, names->count, sizeof *frames, by_place);
    for (size_t i = 0; i < names->count; i++)
        if (!count || by_place(&frames[i], &frames[count - 1]) != 0)
            frames[count++] = frames[i];
    names->count = count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && frames[end].frame.module == frames[first].frame.module)
            end++;
        resolve_module(scratch, frames + first, end - first);
    }
}

const gp_symbol *gp_names_find(const gp_names *names, gp_frame frame) {
    const gp_named_frame *found =
        bsearch(&frame, names->frames, names->count, sizeof *found, by_place);
    return found ? found->symbol : NULL;
}
