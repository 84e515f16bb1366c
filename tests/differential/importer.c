#include "differential/importer.h"

#include "differential/allocator.h"

#include <err.h>
#include <gpupool/sim.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct reply {
    int result;
    uint32_t word;
} reply;

static int channel;

static int read_word(CUipcMemHandle handle, uint32_t *word) {
    CUcontext context;
    CUdeviceptr address;
    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    *word = gpupool_sim_peek(address);
    return cuIpcCloseMemHandle(address);
}

void importer_start(void) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) ? -1 : fork();
    if (child < 0)
        err(2, "cannot start the importer");
    channel = ends[child == 0];
    close(ends[child != 0]);
    if (child)
        return;
    for (CUipcMemHandle handle; recv(channel, &handle, sizeof handle, 0) > 0;) {
        reply answer = {0};
        answer.result = read_word(handle, &answer.word);
        send(channel, &answer, sizeof answer, 0);
    }
    _exit(0);
}

int importer_read(const CUipcMemHandle *handle, uint32_t *word) {
    reply answer;
    if (send(channel, handle, sizeof *handle, 0) < 0 ||
        recv(channel, &answer, sizeof answer, 0) <= 0)
        err(2, "the importer has gone");
    *word = answer.word;
    return answer.result;
}
