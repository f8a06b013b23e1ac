// The file is written and not mapped. A store to a mapped file can wait for the disk, and kills the
// process with SIGBUS if the file was cut short or its disk is full.
#include "file.h"
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char path[PATH_MAX];
static int descriptor = -1;
static struct stat identity;
// Keeps the writer from making the file again while the process exits.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool removed;

void name_file(const char *directory) {
    unsigned long long id[2];
    if (getrandom(id, sizeof id, GRND_NONBLOCK) != sizeof id) return;
    int length = snprintf(path, sizeof path, "%s/%016llx%016llx.counters", directory, id[0], id[1]);
    if (length < 0 || length >= (int)sizeof path) path[0] = '\0';
}

// glibc has no function named fstat before 2.33.
static bool describe(struct stat *status) { return syscall(SYS_fstat, descriptor, status) == 0; }

static void discard_file(void) {
    unlink(path);
    close(descriptor);
    descriptor = -1;
}

static void create_file(void) {
    descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0) return;
    // The lock tells the daemon that the process lives. The kernel drops it however the process
    // ends, and a forked child does not inherit it.
    struct flock whole_file = {.l_type = F_WRLCK};
    bool ready = fcntl(descriptor, F_SETLK, &whole_file) == 0 && fchmod(descriptor, 0644) == 0 &&
                 posix_fallocate(descriptor, 0, FILE_BYTES) == 0 && describe(&identity);
    if (!ready) discard_file();
}

// Lets go of a file that someone has removed or changed in size.
static void check_file(void) {
    struct stat status;
    if (!describe(&status) || status.st_ino != identity.st_ino ||
        status.st_dev != identity.st_dev) {
        // The job has closed the descriptor, whose number may now be that of a file of its own.
        descriptor = -1;
        unlink(path);
    } else if (!status.st_nlink || status.st_size != FILE_BYTES) {
        discard_file();
    }
}

static uint32_t adler32(const uint8_t *bytes, const uint8_t *end) {
    enum { MODULUS = 65521 };
    uint64_t low = 1, high = 0;
    for (; bytes < end; bytes++) {
        low += *bytes;
        high += low;
    }
    return (uint32_t)((high % MODULUS) << 16 | (low % MODULUS));
}

static uint8_t *append(uint8_t *end, const void *records, size_t bytes) {
    return (uint8_t *)memcpy(end, records, bytes) + bytes;
}

void write_file(const Snapshot *snapshot) {
    static uint8_t packed[sizeof *snapshot];
    const HeaderRecord *header = &snapshot->header;
    uint8_t *end = append(packed, header, sizeof *header);
    end = append(end, snapshot->gpus, header->gpus * sizeof(GpuRecord));
    end = append(end, snapshot->communicators, header->communicators * sizeof(CommunicatorRecord));
    end = append(end, snapshot->links, header->links * sizeof(LinkRecord));
    uint32_t checksum = adler32(packed + offsetof(HeaderRecord, pid), end);
    memcpy(packed + offsetof(HeaderRecord, checksum), &checksum, sizeof checksum);

    pthread_mutex_lock(&lock);
    if (descriptor >= 0) check_file();
    if (descriptor < 0 && !removed) create_file();
    if (descriptor >= 0 && pwrite(descriptor, packed, (size_t)(end - packed), 0) < 0)
        discard_file();
    pthread_mutex_unlock(&lock);
}

void remove_file(void) {
    pthread_mutex_lock(&lock);
    removed = true;
    unlink(path);
    pthread_mutex_unlock(&lock);
}
