/* Fetching the pages of another process's block, and mapping them side by side. */
#include "lib/resource/ipc_pages.h"

#include <errno.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

/* For each reply, which takes milliseconds unless the exporter is stopped. */
#define PATIENCE_SECONDS 30

static tarn_status fail_to_ask(int error)
{
    if (error == ECONNREFUSED || error == ECONNRESET)
        return tarn_fail(TARN_ERR_INVALID, "its process has ended, or is on another machine or in "
                                           "another network namespace");
    if (error == EAGAIN)
        return tarn_fail(TARN_ERR_IO, "its process gave no answer in %d seconds; is it stopped?",
                         PATIENCE_SECONDS);
    return tarn_fail(TARN_ERR_IO, "cannot fetch its pages: %s", strerror(error));
}

static bool limit_wait(int socket, int option)
{
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

    return setsockopt(socket, SOL_SOCKET, option, &patience, sizeof patience) == 0;
}

static tarn_status send_request(const struct ticket *ticket, size_t offset, int reply_socket)
{
    struct page_request request = {ticket->block, ticket->start + offset, ticket->password};
    struct descriptors attached = {1, {reply_socket}};
    struct sockaddr_un address;
    socklen_t length = tn_server_address(ticket->server, &address);
    int server = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    tarn_status status = TARN_OK;

    if (server < 0)
        return fail_to_ask(errno);
    if (!limit_wait(server, SO_SNDTIMEO) ||
        connect(server, (struct sockaddr *)&address, length) != 0 ||
        !tn_message_send(server, &request, sizeof request, &attached, 0))
        status = fail_to_ask(errno);
    close(server);
    return status;
}

static tarn_status receive_reply(const struct ticket *ticket, int socket, struct page_reply *reply,
                                 struct descriptors *pages)
{
    ssize_t bytes = limit_wait(socket, SO_RCVTIMEO)
                        ? tn_message_receive(socket, reply, sizeof *reply, pages)
                        : -1;

    if (bytes < 0)
        return fail_to_ask(errno);
    if (bytes != sizeof *reply)
        return tarn_fail(TARN_ERR_IO, "its process is ending, or has too many open files");
    if (reply->status > TARN_OK && reply->status <= TARN_ERR_IO)
        return tarn_fail((tarn_status)reply->status, "%.*s", (int)sizeof reply->cause,
                         reply->cause);
    if (!tn_secrets_match(reply->countersign, ticket->countersign))
        return tarn_fail(TARN_ERR_INVALID, "it is damaged, or another process answers to its name");
    return pages->count > 0 ? TARN_OK : fail_to_ask(EMFILE);
}

/* The caller closes `pages`, even after a failure. */
static tarn_status fetch(const struct ticket *ticket, size_t offset, struct page_reply *reply,
                         struct descriptors *pages)
{
    int ends[2];
    tarn_status status;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_to_ask(errno);
    status = send_request(ticket, offset, ends[1]);
    close(ends[1]); /* so that the exporter's death ends the wait */
    if (status == TARN_OK)
        status = receive_reply(ticket, ends[0], reply, pages);
    close(ends[0]);
    return status;
}

static tarn_status map_page(struct device *device, int descriptor, size_t bytes,
                            struct imported_pages *pages)
{
    if (bytes > pages->reserved_bytes - pages->mapped_bytes)
        return tarn_fail(TARN_ERR_INVALID, "it is damaged: it ends within a page");
    TN_TRY(device->backend->ranges->import_page(device, descriptor,
                                                pages->start + pages->mapped_bytes, bytes));
    pages->mapped_bytes += bytes;
    return TARN_OK;
}

tarn_status tn_pages_import(struct device *device, const struct ticket *ticket,
                            struct imported_pages *out)
{
    tarn_status status = TARN_OK;

    *out = (struct imported_pages){.reserved_bytes = ticket->end - ticket->start};
    TN_TRY(device->backend->pages->reserve(device, out->reserved_bytes, 0, &out->start));
    while (status == TARN_OK && out->mapped_bytes < out->reserved_bytes) {
        struct page_reply reply = {0};
        struct descriptors pages = {0};

        status = fetch(ticket, out->mapped_bytes, &reply, &pages);
        for (size_t i = 0; i < pages.count && status == TARN_OK; i++)
            status = map_page(device, pages.list[i], reply.page_bytes[i], out);
        tn_descriptors_close(&pages);
    }
    if (status != TARN_OK)
        TN_QUIETLY(tn_pages_close(device, out));
    return status;
}

tarn_status tn_pages_close(struct device *device, struct imported_pages *pages)
{
    const struct backend_pages *calls = device->backend->pages;

    if (pages->mapped_bytes > 0)
        TN_TRY(calls->unmap(device, (struct page){.bytes = pages->mapped_bytes}, pages->start));
    pages->mapped_bytes = 0;
    return calls->unreserve(device, pages->start, pages->reserved_bytes);
}
