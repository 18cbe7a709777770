/* Messages on Unix sockets, with descriptors attached. */
#ifndef TN_MESSAGES_H
#define TN_MESSAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Few enough for a process that is close to its limit of open files. */
#define TN_MOST_DESCRIPTORS 16

struct descriptors {
    size_t count;
    int list[TN_MOST_DESCRIPTORS];
};

/* The descriptors stay open. It raises no signal. False, with errno, if nothing was sent. */
bool tn_message_send(int socket, const void *data, size_t bytes, const struct descriptors *attached,
                     int flags);
/* As recv. The kernel drops the descriptors that the process has no room for. */
ssize_t tn_message_receive(int socket, void *data, size_t bytes, struct descriptors *attached);
void tn_descriptors_close(const struct descriptors *descriptors);

#endif
