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
#include <unistd.h>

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
	HCA_24_BITS = 0xffffff,
	/* As in Linux's rdma_addr_find_l2_eth_by_grh(). */
	HCA_ARP_TIMEOUT_MS = 1000,
};

/* The pages of doorbells (UARs) that libmlx5 maps. */
enum {
	HCA_BLUEFLAME_BYTES = 512,
	/* Those of thread domains: the offset encodes MLX5_IB_MMAP_ALLOC_WC. */
	HCA_FIRST_DYNAMIC_UAR = 6 << 8,
	HCA_DYNAMIC_UARS = 8,
};

/* What can be injected beside an ibv_event_type. */
enum {
	HCA_EVENT_CUT = 64,
	HCA_EVENT_MUTE,
	HCA_EVENT_RESTORE,
	HCA_EVENT_REMOVE,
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
	uint32_t valid;
};

struct hca_port {
	uint64_t roce, state, speed, mtu, net, lid, subnet, grh, router;
	uint64_t sl, tclass, loss, dup, reorder, down_after, cut_after;
	uint64_t arp_loss, arp_delay;
	uint64_t deaf, mute; /* it loses what comes in, and what goes out */
	uint32_t pkey_count, gid_count;
	uint16_t pkeys[HCA_PKEYS];
	struct hca_gid gids[HCA_GIDS];
};

struct hca_device {
	char name[IBV_SYSFS_NAME_MAX];
	uint64_t max_inline, reads, max_msg, max_cqe, max_wr, max_srq_wr;
	uint64_t max_qp, adapter_qp, destroy_delay, max_mr, pin, dmabuf,
		peermem, atomics, lag;
	uint64_t node, vectors, bond, relaxed_gap, reuse_keys;
	uint64_t port_count;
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
	HCA_MLX5_START, /* with the UARs */
	HCA_MLX5_QUEUE,
	HCA_MLX5_FORGET, /* answers with the number of events that were read */
	HCA_DOORBELL,	 /* has no answer */
};

struct hca_region {
	uint64_t iova, len;
	uint64_t start; /* an address, or an offset in the descriptor */
	uint32_t pd, access, lkey, rkey;
};

/* A queue in libmlx5's memory. */
struct hca_mlx5_queue {
	uint64_t entries,
		record; /* addresses; the second is the doorbell record */
	uint32_t count, stride;
	uint64_t handle;     /* what its events carry */
	uint32_t user_index; /* what its completions carry */
	bool scatter;	     /* short messages arrive inside their completion */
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
		struct hca_mlx5_queue mlx5;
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

static inline size_t hca_uar_bytes(void)
{
	return (size_t)(HCA_FIRST_DYNAMIC_UAR + HCA_DYNAMIC_UARS) *
	       getpagesize();
}

/* rules.c: these return what is wrong, or NULL. */
const char *hca_route_flaw(const struct hca_port *port,
			   const struct ibv_ah_attr *route);
const char *hca_datagram_flaw(const struct hca_port *port,
			      const struct hca_send *send);
const char *hca_request_flaw(const struct hca_device *is, bool may_read,
			     const struct hca_send *send);

/* protocol.c */
/* Of the fabric that HCA_FABRIC names. It holds the socket, and sysfs. */
const char *hca_folder(void);
struct sockaddr_un hca_address(void);
/* Return: a socket, or -1. */
int hca_connect(void);
/* @fd is -1 for none. */
bool hca_tell(int socket, const void *bytes, size_t len, int fd);
/* Return: as recv(). With a null @fd, none is expected. */
ssize_t hca_hear(int socket, void *bytes, size_t len, int *fd);

#endif
