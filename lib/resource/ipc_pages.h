/*
 * Sharing a block of mapped memory. The driver shares a page as a file descriptor, and only a Unix
 * socket can carry that to a process which may not trace this one.
 *
 * The exporter has a thread that answers on one datagram socket. Each request brings a socket of
 * its own for the reply, so the exporter keeps nothing for an importer and never waits for one.
 */
#ifndef TN_IPC_PAGES_H
#define TN_IPC_PAGES_H

#include "lib/base/messages.h"
#include "lib/resource/resource.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <tarn/ipc.h>

struct secret {
    uint64_t words[2];
};

/* In a handle's `driver`. The addresses are the exporter's. */
struct ticket {
    uint64_t server;
    uint64_t block;
    uint64_t start; /* of the first page that is shared */
    uint64_t end;   /* of the last */
    struct secret password;
    /* Comes back with the pages, since anyone can take the name of a server that has ended. */
    struct secret countersign;
};

struct page_request {
    uint64_t block;
    uint64_t start; /* of the first page that is wanted */
    struct secret password;
};

/* On success it has a descriptor attached for each of some pages in a row. */
struct page_reply {
    int64_t status;
    struct secret countersign;
    uint64_t page_bytes[TN_MOST_DESCRIPTORS];
    char cause[256];
};

/* Takes the same time wherever they differ. */
static inline bool tn_secrets_match(struct secret a, struct secret b)
{
    return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])) == 0;
}

/* An abstract name, which needs no folder and goes with its process. Returns the length. */
static inline socklen_t tn_server_address(uint64_t server, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 +
           (socklen_t)snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                               "tarn-%016" PRIx64, server);
}

/* ipc_server.c: offers the pages of a live block from `ptr` on, until the block is freed. */
tarn_status tn_pages_export(tarn_resource *resource, struct extent block, const void *ptr,
                            struct ticket *ticket);
/* A live block on this base that has been exported, or NULL. */
void *tn_pages_exported_block(const tarn_resource *base);

/* ipc_client.c */

struct imported_pages {
    uintptr_t start;
    size_t reserved_bytes;
    size_t mapped_bytes;
};

tarn_status tn_pages_import(struct device *device, const struct ticket *ticket,
                            struct imported_pages *out);
/* Waits for nothing. It may be called again after a failure. */
tarn_status tn_pages_close(struct device *device, struct imported_pages *pages);

#endif
