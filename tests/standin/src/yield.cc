// Preloaded into every process of a node. NCCL's threads spin while they wait, on sched_yield and
// on sockets, and a cluster has far more of them than this machine has cores. So here they sleep.
#include "common.h"
#include <cerrno>
#include <poll.h>
#include <sys/socket.h>

constexpr int SPINS = 16;

EXPORT int sched_yield() { return usleep(200); }

// Waits a moment for the socket, if this thread keeps finding it not ready.
static long patient(long result, int socket, short event) {
    static thread_local int last = -1, misses = 0;
    int error = errno;
    misses = result < 0 && error == EAGAIN && socket == last ? misses + 1 : 0;
    last = socket;
    if (misses > SPINS) {
        pollfd wanted{socket, event, 0};
        poll(&wanted, 1, 2);
    }
    errno = error;
    return result;
}

EXPORT ssize_t recv(int socket, void *data, size_t bytes, int flags) {
    return patient(recvfrom(socket, data, bytes, flags, nullptr, nullptr), socket, POLLIN);
}

EXPORT ssize_t send(int socket, const void *data, size_t bytes, int flags) {
    return patient(sendto(socket, data, bytes, flags, nullptr, 0), socket, POLLOUT);
}

EXPORT int accept(int socket, sockaddr *address, socklen_t *length) {
    return patient(accept4(socket, address, length, 0), socket, POLLIN);
}
