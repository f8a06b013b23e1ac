// The process's counter file.
#pragma once
#include "format.h"

// Picks the file's name, and touches no file.
void name_file(const char *directory);
// Writes the file, and makes it first if it is not there. After a failure the next call tries
// again.
void write_file(const Snapshot *snapshot);
void remove_file(void);
