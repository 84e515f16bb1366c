/* A thread that copies the statistics to where `gpupool top` reads them. It opens no descriptor
 * and calls no driver, so it cannot trouble a program that forks, executes or exits. */
#include "api/entries.h"
#include "device/listing.h"
#include "diag/files.h"
#include "diag/observers.h"
#include "diag/published.h"
#include "pool/process/options.h"
#include "pool/process/runtime.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The pauses double up to the longest, so that a new process shows at once. */
enum { FIRST_PAUSE_US = 62500, LONGEST_PAUSE_US = 500000 };

static gp_published *record;
static char uuids[GPUPOOL_MAX_DEVICES][48];

static bool sample_device(int device, gp_published_device *row) {
    gpupool_stats stats;
    if (gp_api_peek_stats(device, &stats) != GPUPOOL_OK || !(stats.misses + stats.failures))
        return false;
    *row = (gp_published_device){
        .device = device,
        .in_use_bytes = stats.lock_bytes,
        .cached_bytes = stats.alloc_bytes - stats.lock_bytes,
        .locked_bytes = stats.user_lock_bytes,
        .peak_bytes = stats.peak_alloc_bytes,
        .hits = stats.hits,
        .misses = stats.misses,
        .failures = stats.failures,
    };
    memcpy(row->uuid, uuids[device], sizeof row->uuid);
    return true;
}

static void publish(void) {
    gp_published_device rows[GPUPOOL_MAX_DEVICES];
    int count = 0, devices = gp_option(GP_OPTION_PUBLISH) ? gp_runtime_device_count() : 0;
    for (int device = 0; device < devices; device++)
        count += sample_device(device, &rows[count]);
    __atomic_add_fetch(&record->sequence, 1, __ATOMIC_SEQ_CST);
    record->count = count;
    memcpy(record->devices, rows, count * sizeof *rows);
    __atomic_add_fetch(&record->sequence, 1, __ATOMIC_SEQ_CST);
}

static void *keep_publishing(void *unused) {
    for (unsigned pause = FIRST_PAUSE_US; !gp_runtime_retire_if_alone();
         pause *= pause < LONGEST_PAUSE_US ? 2 : 1) {
        usleep(pause);
        publish();
    }
    return unused;
}

static bool make_room(int file) {
    gp_hush hush = gp_hush_begin(false);
    int error = posix_fallocate(file, 0, sizeof *record);
    gp_hush_end(&hush);
    return !error;
}

void gp_publisher_start(void) {
    struct flock lock = {.l_type = F_WRLCK};
    int file = gp_anonymous_file(GP_PUBLISHED_NAME);
    if (file < 0)
        return;
    for (int device = 0; device < gp_runtime_device_count(); device++)
        gp_cuda_uuid(device, uuids[device]);
    record = MAP_FAILED;
    if (fchmod(file, S_IRUSR) == 0 && make_room(file) && fcntl(file, F_SETLK, &lock) == 0)
        record = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (record == MAP_FAILED || !gp_runtime_spawn(keep_publishing, "gpupool-publish"))
        close(file);
}
