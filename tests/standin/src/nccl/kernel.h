// NCCL's kernel, redone on the CPU. The real library's transports and proxy carry its data.
#pragma once
#include "job.h"
#include <string>

// `arguments` is a copy of all that the launch passed.
Job ncclKernel(std::string arguments, int gpu);
