// Preloaded into every process of a node. NCCL's proxy thread spins on sched_yield while it waits,
// and a cluster has far more such threads than this machine has cores, so here a yield sleeps.
#include "common.h"

EXPORT int sched_yield() { return usleep(200); }
