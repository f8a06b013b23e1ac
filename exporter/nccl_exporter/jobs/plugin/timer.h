// Timers that one thread can read while others start and stop them, without a lock.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum { SECOND = 1000000000 };

typedef _Atomic uint64_t Counter;

#define LOAD(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define STORE(place, value) atomic_store_explicit(&(place), value, memory_order_relaxed)
// For a counter that one thread alone changes. It is much cheaper than ADD_SHARED.
#define ADD(place, amount) STORE(place, LOAD(place) + (amount))
#define ADD_SHARED(place, amount) atomic_fetch_add_explicit(&(place), amount, memory_order_relaxed)

static inline uint64_t nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

// Timers follow the sample clock, which stands still between samples and then costs nothing to
// read. Bit 0 says that it runs. The other bits are its time, less the system's while it runs.
extern Counter sample_clock;

static inline bool sampling(void) { return LOAD(sample_clock) & 1; }

static inline uint64_t sample_time(void) {
    uint64_t word = LOAD(sample_clock);
    if (word & 1) word += nanoseconds(CLOCK_MONOTONIC) << 1;
    return word >> 1;
}

static inline void set_sampling(bool on) {
    if (on == sampling()) return;
    uint64_t change = (nanoseconds(CLOCK_MONOTONIC) << 1) - 1;
    ADD(sample_clock, on ? -change : change);
}

// Counts the time for which it has at least one user. The word's low bits hold the number of
// users, and the others the sum of the stop times less the sum of the start times.
typedef struct {
    Counter word;
    uint64_t total; // belongs to the reader
} Timer;

enum { USER_BITS = 16, USERS = (1 << USER_BITS) - 1 };

static inline uint64_t with_user(uint64_t word, uint64_t now) {
    return word + 1 - (word & USERS ? 0 : now << USER_BITS);
}

static inline uint64_t without_user(uint64_t word, uint64_t now) {
    return word - 1 + ((word & USERS) == 1 ? now << USER_BITS : 0);
}

static inline void timer_enter(Timer *timer, uint64_t now) {
    STORE(timer->word, with_user(LOAD(timer->word), now));
}

static inline void timer_leave(Timer *timer, uint64_t now) {
    STORE(timer->word, without_user(LOAD(timer->word), now));
}

// For a timer whose users are on several threads.
static inline void timer_change_shared(Timer *timer, bool enter, uint64_t now) {
    uint64_t word = LOAD(timer->word);
    while (!atomic_compare_exchange_weak(&timer->word, &word,
                                         enter ? with_user(word, now) : without_user(word, now))) {
    }
}

// Returns nanoseconds, which never fall. The word's time wraps after three days, and this does not.
static inline uint64_t timer_read(Timer *timer) {
    uint64_t word = LOAD(timer->word);
    if (word & USERS) word += sample_time() << USER_BITS;
    int64_t gain = (int64_t)(word - (timer->total << USER_BITS)) >> USER_BITS;
    if (gain > 0) timer->total += (uint64_t)gain;
    return timer->total;
}
