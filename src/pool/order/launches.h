/* Holding back the program's launches.
 *
 * cuMemFree waits for the device, and no launch gets through meanwhile. Behind a kernel that waits
 * for a later launch, that is a deadlock. So memory goes back unasked only under the preload, which
 * reports each call that can queue such work, and only while those calls are held back and the
 * context has been found idle. They wait for one block's release at most. */
#ifndef GP_ORDER_LAUNCHES_H
#define GP_ORDER_LAUNCHES_H

#include "pool/order/context.h"

/* The number that have returned. */
extern GP_HIDDEN _Atomic uint64_t gp_launches;

/* Around each call that can queue work which waits. */
void gp_launch_begin(void);
void gp_launch_end(void);

/* Also enters the gate. Never blocks: false if a launch is under way, or nothing reports them. */
bool gp_launches_hold(void);
void gp_launches_resume(void);

/* While they are held: whether all that could wait for a launch has finished. */
bool gp_context_is_idle(gp_context *context);

#endif
