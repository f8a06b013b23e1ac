#include "cuda.h"
#include <dlfcn.h>
#include <stddef.h>

static int (*get_device)(int *device);
static int (*get_uuid)(uint8_t *uuid, int device);

void find_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver) return;
    get_device = dlsym(driver, "cuCtxGetDevice");
    get_uuid = dlsym(driver, "cuDeviceGetUuid_v2");
}

int current_device(void) {
    int device = -1;
    return get_device && get_device(&device) == 0 ? device : -1;
}

void read_uuid(int device, uint8_t uuid[16]) {
    if (get_uuid && device >= 0) get_uuid(uuid, device);
}
