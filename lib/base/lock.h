/*
 * A biased lock: a mutex that costs its regular user no atomic instruction.
 *
 * A stream is nearly always driven by one thread, and one locked instruction costs about as much
 * as the rest of an allocation. So once a thread has taken the mutex many times in a row, the lock
 * is biased to it. That thread then enters by writing to a slot of its own and checking that the
 * bias still holds. Anyone else takes the mutex, ends the bias, and has the kernel run a memory
 * barrier on every thread (membarrier). After it, either the write to the slot is visible and the
 * newcomer waits for that thread to leave, or that thread will see that the bias has ended.
 *
 * Without membarrier the lock is never biased, and is a plain mutex.
 *
 * A thread holds at most one of these locks at a time, since it has one slot.
 */
#ifndef TN_LOCK_H
#define TN_LOCK_H

#include "lib/base/compiler.h"

#include <pthread.h>
#include <stdatomic.h>

/* Never freed: a thread that has lost the bias may still be about to write to it. */
struct thread_slot {
    TN_CACHE_ALIGNED uintptr_t thread;
    _Atomic(struct biased_lock *) inside;
    struct thread_slot *next;
};

struct biased_lock {
    _Atomic(struct thread_slot *) biased_to; /* never NULL */
    uintptr_t last_thread;
    unsigned streak;
    bool is_crowded; /* threads have kept colliding on it; a holder may clear this */
    pthread_mutex_t mutex;
};

/* Asks the kernel for membarrier, which can take milliseconds once. Call it off the hot path. */
void tn_lock_enable_bias(void);

void tn_lock_init(struct biased_lock *lock);
void tn_lock(struct biased_lock *lock);
/* Before a fork: waits for whoever holds it. It is a leaf (lib/base/fork.h). */
void tn_lock_drain(struct biased_lock *lock);

static inline void tn_unlock(struct biased_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

/* Differs between running threads, and is a multiple of 8. */
TN_HOT uintptr_t tn_thread_self(void)
{
#ifdef HAVE_BUILTIN_THREAD_POINTER
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

TN_HOT void tn_biased_leave(struct thread_slot *slot)
{
    atomic_store_explicit(&slot->inside, NULL, memory_order_release);
}

/* Takes the lock if it is biased to this thread. Release it with tn_biased_leave. */
TN_HOT struct thread_slot *tn_biased_enter(struct biased_lock *lock)
{
    struct thread_slot *slot = atomic_load_explicit(&lock->biased_to, memory_order_acquire);

    if (TN_UNLIKELY(slot->thread != tn_thread_self()))
        return NULL;
#ifdef TN_THREAD_SANITIZER
    /* A new thread inherits the slot with a dead thread's stack, a handover hidden in libc. */
    (void)atomic_load_explicit(&slot->inside, memory_order_acquire);
#endif
    atomic_store_explicit(&slot->inside, lock, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst); /* membarrier makes this a real fence on demand */
    if (TN_LIKELY(atomic_load_explicit(&lock->biased_to, memory_order_acquire) == slot))
        return slot;
    tn_biased_leave(slot);
    return NULL;
}

/* Takes the lock by whichever way is open. Pass the result to tn_lock_leave. */
TN_HOT struct thread_slot *tn_lock_enter(struct biased_lock *lock)
{
    struct thread_slot *slot = tn_biased_enter(lock);

    if (TN_UNLIKELY(!slot))
        tn_lock(lock);
    return slot;
}

TN_HOT void tn_lock_leave(struct biased_lock *lock, struct thread_slot *slot)
{
    if (TN_LIKELY(slot))
        tn_biased_leave(slot);
    else
        tn_unlock(lock);
}

#endif
