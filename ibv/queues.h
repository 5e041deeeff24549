/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Verbs objects that the UD queue pair and the verbs path both need. Each
 * pushes its own undo step, and fails with a bare errno value.
 */
#ifndef WEFT_IBV_QUEUES_H
#define WEFT_IBV_QUEUES_H

#include <errno.h>
#include <infiniband/verbs.h>

#include "ibv/port.h"
#include "mem/pages.h"

/* Of every UD queue pair. With the top bit set it would need privilege. */
#define WEFT_QKEY UINT32_C(0x1ee7ef70)

/*
 * A UD receive always starts with room for a GRH. Its contents are undefined if
 * the packet had none, so they are never read.
 */
#define WEFT_GRH_BYTES 40

static inline int weft_queues_errno(void)
{
	const int err = errno;

	return err > 0 ? -err : -EIO;
}

int weft_queues_buffers(struct ibv_pd *pd, struct weft_pages *pages,
			size_t size, struct ibv_mr **mr,
			struct weft_undo *undo);

/* Its descriptor never blocks. */
int weft_queues_channel(struct ibv_context *context,
			struct ibv_comp_channel **channel,
			struct weft_undo *undo);

int weft_queues_cq(const struct weft_port *port, int entries,
		   struct ibv_comp_channel *channel, struct ibv_cq **cq,
		   struct weft_undo *undo);

/* The undo steps of objects that their users create. */
void weft_queues_destroy_cq(void *cq);
void weft_queues_destroy_qp(void *qp);

/* Take a new UD queue pair of @port to RTS. */
int weft_queues_start_ud(const struct weft_port *port, struct ibv_qp *qp);

/* A send on a UD queue pair, from a registered buffer that it fills. */
struct weft_ud_request {
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	uint32_t qpn;
	uint32_t lkey;
	char *buffer;
	uint64_t wr_id;
	unsigned int flags;
};

/*
 * Send @head and then @body as one datagram. Return: whether it was posted. If
 * not, it counts as lost, and @log's trace says why.
 */
bool weft_queues_send_ud(const struct weft_port *port,
			 const struct weft_log *log,
			 const struct weft_ud_request *request,
			 struct weft_bytes head, struct weft_bytes body);

/* A failed send moves a UD QP to SQE, where it sends nothing until this. */
void weft_queues_restart_ud(struct ibv_qp *qp);

/*
 * Consume @cq's events and request the next notification. Poll @cq afterwards:
 * a completion that arrived before this call raises no event.
 */
void weft_queues_rearm(struct ibv_cq *cq);

/* Make a libibverbs descriptor non-blocking, and closed in forked children. */
void weft_queues_prepare_fd(int fd);

#endif
