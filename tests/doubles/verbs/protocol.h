/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Between the library and the fabric. Commands and doorbells cross a socket,
 * as they would enter the kernel. Queues are rings in shared memory with one
 * writer each, so no process can hold up another by being stopped.
 */
#ifndef TESTS_DOUBLES_VERBS_PROTOCOL_H
#define TESTS_DOUBLES_VERBS_PROTOCOL_H

#include <infiniband/verbs.h>
#include <linux/io_uring.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/list.h"
#include "core/util.h"
#include "hca.h"

enum {
	HCA_PORTS = 4,
	HCA_PKEYS = 16,
	HCA_GIDS = 16,
	HCA_SGES = 4,
	HCA_INLINE = 512,
	HCA_MTU = 4096,
	HCA_PIN_SLOTS = 4096,
	HCA_MESSAGE = 256,
	HCA_JUNK = 0xa5,
	/* As in Linux's rdma_addr_find_l2_eth_by_grh(). */
	HCA_ARP_TIMEOUT_MS = 1000,
};

/* What can be injected beside an ibv_event_type. */
enum {
	HCA_EVENT_CUT = 64,
	HCA_EVENT_MUTE,
	HCA_EVENT_RESTORE,
};

/* The most that io_uring pins in one slot. */
#define HCA_SLOT_BYTES (UINT64_C(1) << 30)
#define HCA_ANY UINT64_MAX

enum hca_atomics {
	HCA_ATOMICS_BIG,
	HCA_ATOMICS_HOST,
	HCA_ATOMICS_NONE
};

enum hca_state {
	HCA_ACTIVE,
	HCA_DOWN,
	HCA_INIT
};

/* hca.h explains the fields of these three. */
struct hca_gid {
	union ibv_gid gid;
	uint32_t type;
	bool valid;
};

struct hca_port {
	uint64_t roce, state, speed, mtu, net, lid, subnet, grh, router;
	uint64_t sl, tclass, loss, dup, reorder, down_after, cut_after;
	uint64_t arp_loss, arp_delay;
	bool deaf, mute; /* it loses what comes in, and what goes out */
	uint16_t pkey_count, gid_count;
	uint16_t pkeys[HCA_PKEYS];
	struct hca_gid gids[HCA_GIDS];
};

struct hca_device {
	char name[IBV_SYSFS_NAME_MAX];
	uint64_t max_inline, reads, max_msg, max_cqe, max_wr, max_srq_wr;
	uint64_t max_qp, max_mr, pin, dmabuf, peermem, atomics, lag;
	uint64_t node, vectors, bond, relaxed_gap;
	unsigned int port_count;
	struct hca_port ports[HCA_PORTS];
};

struct hca_ring {
	_Atomic uint64_t head;
	_Atomic uint64_t tail; /* of completions only */
	/*
	 * Sends: the bell has rung. Completions: hca_arm. Receives: the limit.
	 */
	_Atomic uint32_t signal;
	_Atomic uint32_t state; /* of the queue pair, in its send ring */
	uint32_t size;
	uint32_t stride;
	char entries[];
};

enum hca_arm {
	HCA_UNARMED,
	HCA_ARMED_SOLICITED,
	HCA_ARMED
};

struct hca_receive {
	uint64_t wr_id;
	int num_sge;
	struct ibv_sge sges[HCA_SGES];
};

struct hca_send {
	struct ibv_send_wr wr;
	struct ibv_sge sges[HCA_SGES];
	struct ibv_ah_attr route;
	uint64_t len;
	char data[HCA_INLINE];
};

struct hca_completion {
	struct ibv_wc wc;
	void *queue;   /* the library's, whose slots it frees */
	uint64_t upto; /* the end of those send slots, or 0 for a receive */
};

/* What an event descriptor delivers. */
struct hca_event {
	uint32_t type;
	uint32_t id;
	uint32_t port; /* if not 0, there is no object */
};

enum hca_command {
	HCA_OPEN,    /* with the queues' memory */
	HCA_CHANNEL, /* with the pipe; id 0 is for asynchronous events */
	HCA_CQ,
	HCA_RQ,
	HCA_QP,
	HCA_MODIFY,
	HCA_DESTROY,
	HCA_REGISTER, /* with a descriptor, or else of the process's memory */
	HCA_DEREGISTER,
	HCA_PORT_STATE,
	HCA_LOOK_UP, /* answers with the milliseconds that it takes */
	HCA_INJECT,  /* id is the event */
	HCA_COUNT,   /* answers with a struct hca_tally */
	HCA_BREACH,
	HCA_DOORBELL, /* has no answer */
};

struct hca_region {
	uint64_t iova, len;
	uint64_t start; /* an address, or an offset in the descriptor */
	uint32_t pd, access, lkey, rkey;
};

struct hca_target {
	char name[IBV_SYSFS_NAME_MAX];
	uint64_t node;
	unsigned int port;
	pid_t pid;
};

struct hca_tally {
	uint64_t cards;
	struct hca_counters counters;
};

/* The answer is an int: a result, or a negative errno. */
struct hca_request {
	enum hca_command command;
	uint32_t id;
	union {
		struct {
			struct hca_device device;
			struct io_uring_params params;
			int pins; /* the io_uring's descriptor there, or -1 */
		} open;
		struct {
			uint64_t offset, bytes;
			void *owner;
			uint32_t pd, channel, vector, send_cq, recv_cq, rq;
			enum ibv_qp_type type;
			bool shared;
		} queue;
		struct ibv_qp_attr attr;
		struct hca_region region;
		struct ibv_ah_attr route;
		struct hca_target target;
		char text[HCA_MESSAGE];
	};
};

static inline void *hca_entry(struct hca_ring *ring, uint64_t index)
{
	return ring->entries + index % ring->size * ring->stride;
}

static inline uint32_t hca_slot_of(uint32_t key)
{
	return (key >> 8) % HCA_PIN_SLOTS;
}

static inline bool hca_is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool hca_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid->raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

/* Return: the length of the address of the fabric that HCA_FABRIC names. */
socklen_t hca_address(struct sockaddr_un *address);
/* Return: a socket, or -1. */
int hca_connect(void);
/* @fd is -1 for none. */
bool hca_tell(int socket, const void *bytes, size_t len, int fd);
/* Return: as recv(). With a null @fd, none is expected. */
ssize_t hca_hear(int socket, void *bytes, size_t len, int *fd);

#endif
