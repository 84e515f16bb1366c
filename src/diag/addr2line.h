/* Names and lines from binutils' addr2line, which reads symbol tables and debug information. */
#ifndef GP_DIAG_ADDR2LINE_H
#define GP_DIAG_ADDR2LINE_H

#include "diag/stacks.h"

/* Sets the symbols of frames in one file. Without addr2line, leaves them NULL. */
void gp_addr2line(gp_scratch *scratch, const char *path, gp_named_frame *frames, size_t count);

#endif
