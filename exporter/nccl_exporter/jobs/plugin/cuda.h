// Asks the CUDA driver that the job has loaded which GPU a thread uses.
#pragma once
#include <stdint.h>

// Finds the driver's functions. It never loads or starts the driver.
void find_driver(void);
// Returns the number of the calling thread's device, or -1.
int current_device(void);
// Leaves `uuid` as it is if the driver does not answer.
void read_uuid(int device, uint8_t uuid[16]);
