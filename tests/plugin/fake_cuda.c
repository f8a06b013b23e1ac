// A libcuda.so.1 that knows only which device each thread uses.
#include <string.h>

_Thread_local int thread_device;

int cuCtxGetDevice(int *device) {
    *device = thread_device;
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    memset(uuid, device + 1, 16);
    return 0;
}
