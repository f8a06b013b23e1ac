// Calls the plugin as NCCL would. It reads a command and its numbers from each line of its input,
// and answers with one number. caller.py describes the commands.
#include "caller.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const Profiler *plugin;
int event_mask;
static const char *path;
static void *library;
static struct {
    pthread_t thread;
    Traffic traffic;
} proxies[16];
static int proxy_count;

static void load(void) {
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) exit(fprintf(stderr, "%s\n", dlerror()) ? 1 : 2);
    plugin = dlsym(library, "ncclProfiler_v4");
}

static void *init(uint64_t hash, int nodes, int ranks, int rank) {
    void *context;
    if (plugin->init(&context, &event_mask, NULL, hash, nodes, ranks, rank, NULL)) abort();
    return context;
}

// As in NCCL 2.27, a launch is reported only within a group that has a handle.
static void launch(void *context, Event event) {
    void *handle;
    plugin->start_event(context, &event.parent, &(Event){.type = EVENT_GROUP});
    if (!event.parent) return;
    plugin->start_event(context, &handle, &event);
    if (handle) plugin->stop_event(handle);
    plugin->stop_event(event.parent);
}

static void launch_point_to_point(void *context, int peer, int is_send) {
    Event event = {EVENT_POINT_TO_POINT,
                   .point_to_point = {is_send ? "Send" : "Recv", .peer = peer}};
    launch(context, event);
}

static void *run_proxy(void *traffic) {
    send_traffic(traffic);
    return NULL;
}

// Makes communicators, launches while their proxy sends, and destroys them.
static void *run_churn(void *argument) {
    Traffic *traffic = argument;
    for (int peer = 0; peer < 300; peer++) {
        traffic->context = init(((uint64_t)traffic->rank * 1000 + (uint64_t)peer) << 8, 2, 300, 0);
        Traffic sent = *traffic;
        sent.rank = 0, sent.peer = peer;
        pthread_t proxy;
        pthread_create(&proxy, NULL, run_proxy, &sent);
        launch_point_to_point(traffic->context, peer, 1);
        launch(traffic->context, (Event){EVENT_COLLECTIVE, .collective = {0, "AllReduce"}});
        pthread_join(proxy, NULL);
        usleep(4000);
        plugin->finalize(traffic->context);
    }
    return NULL;
}

static uint64_t join(void) {
    uint64_t wire_total = 0;
    while (proxy_count) {
        pthread_join(proxies[--proxy_count].thread, NULL);
        wire_total += proxies[proxy_count].traffic.wire_total;
    }
    return wire_total;
}

// The child uses the plugin, and then exits as usual or stays until its input ends.
static uint64_t fork_child(void *context, int stays) {
    pid_t child = fork();
    if (!child) {
        launch(context, (Event){EVENT_COLLECTIVE, .collective = {0, "AllReduce"}});
        plugin->finalize(init(1, 1, 1, 0));
        plugin->finalize(context);
        while (stays && getchar() != EOF) {
        }
        exit(event_mask);
    }
    int status = 0;
    if (!stays) waitpid(child, &status, 0);
    return (uint64_t)status;
}

// Gives the number of every other descriptor to a file named "own".
static void replace_descriptors(void) {
    int own = open("own", O_WRONLY | O_CREAT, 0600);
    for (int descriptor = 3; descriptor < 64; descriptor++)
        dup2(own, descriptor);
}

static uint64_t obey(const char *command, const uint64_t *numbers) {
    void *handle = (void *)numbers[0];
    int n[8];
    for (int i = 0; i < 8; i++)
        n[i] = (int)numbers[i];
    Traffic traffic = {handle, n[1], n[2], n[3], n[4], n[5], n[6], n[7], 0};
#define IS(name) (strcmp(command, name) == 0)
    if (IS("init")) return thread_device = n[4], (uintptr_t)init(numbers[0], n[1], n[2], n[3]);
    if (IS("operation")) return (uintptr_t)start_operation(handle, n[1], n[2], n[3]);
    if (IS("step")) return (uintptr_t)start_step(handle);
    if (IS("paced")) return traffic.wire_nanoseconds = 0, send_paced(&traffic, n[7]);
    if (IS("join")) return join();
    if (IS("fork")) return fork_child(handle, n[1]);
    if (IS("mask")) return (uint64_t)event_mask;
    if (IS("finalize")) plugin->finalize(handle);
    if (IS("record")) plugin->record_state(handle, n[1], &numbers[2]);
    if (IS("stop")) plugin->stop_event(handle);
    if (IS("point_to_point")) launch_point_to_point(handle, n[1], n[2]);
    if (IS("collective"))
        launch(handle, (Event){EVENT_COLLECTIVE, .collective = {numbers[1], &"AB"[n[2]]}});
    if (IS("reload")) dlclose(library), load();
    if (IS("replace_descriptors")) replace_descriptors();
    if (IS("traffic") || IS("churn")) {
        proxies[proxy_count].traffic = traffic;
        pthread_create(&proxies[proxy_count].thread, NULL, IS("churn") ? run_churn : run_proxy,
                       &proxies[proxy_count].traffic);
        proxy_count++;
    }
    return 0;
}

int main(int count, char **arguments) {
    path = arguments[count - 1];
    load();
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        uint64_t numbers[8] = {0};
        const char *command = strtok(line, " \n"), *word;
        for (int i = 0; i < 8 && (word = strtok(NULL, " \n")); i++)
            numbers[i] = strtoull(word, NULL, 10);
        printf("%" PRIu64 "\n", obey(command, numbers));
        fflush(stdout);
    }
    return 0;
}
