#include "lib/base/messages.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    char bytes[CMSG_SPACE(TN_MOST_DESCRIPTORS * sizeof(int))];
    struct cmsghdr aligned;
};

bool tn_message_send(int socket, const void *data, size_t bytes, const struct descriptors *attached,
                     int flags)
{
    size_t length = attached->count * sizeof(int);
    union control control = {{0}};
    struct iovec part = {(void *)data, bytes};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    ssize_t sent;

    if (length > 0) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(length);
        control.aligned.cmsg_len = CMSG_LEN(length);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.aligned), attached->list, length);
    }
    do
        sent = sendmsg(socket, &message, flags | MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

ssize_t tn_message_receive(int socket, void *data, size_t bytes, struct descriptors *attached)
{
    union control control;
    struct iovec part = {data, bytes};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    const struct cmsghdr *header;
    ssize_t received;

    do
        received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    while (received < 0 && errno == EINTR);
    header = received >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    attached->count = 0;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        attached->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(attached->list, CMSG_DATA(header), attached->count * sizeof(int));
    }
    return received;
}

void tn_descriptors_close(const struct descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        close(descriptors->list[i]);
}
