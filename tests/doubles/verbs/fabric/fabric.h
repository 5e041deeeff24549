/* SPDX-License-Identifier: BSD-3-Clause */
/* The half of the double that plays the kernel, the adapters and the switch. */
#ifndef TESTS_DOUBLES_VERBS_FABRIC_FABRIC_H
#define TESTS_DOUBLES_VERBS_FABRIC_FABRIC_H

#include <stdlib.h>

#include "../protocol.h"

#define NEVER UINT64_MAX
#define MICROSECOND UINT64_C(1000)

struct region {
	struct hca_region is;
	char *mapping; /* NULL for the process's own memory */
	size_t mapped;
};

/* One physical adapter. */
struct card {
	struct weft_list node;
	struct hca_device is; /* as its first process described it */
	struct hca_counters counters;
};

/* One open device of one process. */
struct adapter {
	struct weft_list node;
	struct weft_list objects;
	struct hca_device is;
	struct card *card;
	unsigned short random[3];
	unsigned int next_member;
	pid_t pid;
	int socket, memory, events;
	bool halted;
	struct pins *pins;
	char *uar; /* null unless libmlx5 drives it */
	int host;  /* then, the memory of its process */
	uint64_t bytes_out[HCA_PORTS], bytes_in[HCA_PORTS];
	struct region *regions[HCA_PIN_SLOTS];
};

/* How far the adapter is in a queue of libmlx5's. All zero for any other. */
struct mlx5_queue {
	struct hca_mlx5_queue is;
	uint32_t events;
	/* Work queues; next is the head of a shared queue's list. */
	uint16_t posted, fetched, next;
	/* Completion queues; arm is the last word read from the doorbell
	 * record. */
	uint32_t produced, consumed, last_solicited, arm;
	bool armed;
};

/* A channel or a queue, or the start of a queue pair. */
struct object {
	struct weft_list node;
	struct adapter *adapter;
	enum hca_command kind;
	uint32_t id, pd;
	int fd; /* a channel's, which its completion queues borrow */
	struct hca_ring *ring;
	size_t bytes;
	void *owner;
	uint64_t taken;
	bool shared;
	struct mlx5_queue mlx5;
};

struct qp {
	struct object sends;
	struct weft_list node;
	struct object *send_cq, *recv_cq, *receives;
	enum ibv_qp_type type;
	uint32_t qpn;
	struct ibv_qp_attr attr; /* its PSNs advance */
	/* Tells the owners of one number apart. */
	uint64_t epoch, responder_epoch;
	bool established;
	unsigned int member; /* of a bond */
	uint64_t bytes;	     /* since it connected */

	/* Requests from here to sends.taken have left, and await an answer. */
	uint64_t retired;
	bool unanswered; /* an acknowledgement was lost */
	unsigned int reads, timeouts, refusals;
	enum ibv_wc_status verdict;
	uint64_t wake_at, paused_until, reads_due;
	struct datagram *held;
};

/* Bytes of a region, or else plain memory of the fabric's. */
struct buffer {
	int count;
	struct segment {
		struct adapter *adapter;
		const struct region *region;
		uint64_t at, len;
		bool relaxed;
	} segments[HCA_SGES];
};

static inline struct adapter *adapter_of(const struct qp *qp)
{
	return qp->sends.adapter;
}

static inline const struct hca_port *port_of(const struct qp *qp)
{
	return &adapter_of(qp)->is.ports[qp->attr.port_num - 1];
}

static inline struct qp *qp_at(struct weft_list *node)
{
	return weft_container(node, struct qp, node);
}

static inline struct buffer plain(const void *bytes, size_t len)
{
	return (struct buffer){ 1, { { .at = (uintptr_t)bytes, .len = len } } };
}

static inline struct hca_counters *counters_of(const struct qp *qp)
{
	return &adapter_of(qp)->card->counters;
}

/* Each open device draws from its own sequence, so others do not disturb it. */
static inline bool happens(const struct qp *qp, uint64_t percent)
{
	return percent &&
	       (uint64_t)nrand48(adapter_of(qp)->random) % 100 < percent;
}

/* main.c */
extern uint64_t now;
/* End the run unless the fabric's own step @worked. */
void must(bool worked, const char *step);
void *allocate(size_t bytes);
/* Abort the process, and halt its adapter. */
void breach(struct adapter *adapter, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void record(const struct adapter *adapter, unsigned int port,
	    const char *format, ...) __attribute__((format(printf, 3, 4)));

/* commands.c */
extern struct weft_list queue_pairs, adapters;
struct adapter *open_adapter(int socket);
/* Obey a command, or free @adapter if its socket has closed. */
void serve(struct adapter *adapter);
void hear_doorbell(struct qp *qp);

/* events.c */
void raise_event(struct object *object, enum ibv_event_type type);
void raise_port_event(struct adapter *adapter, unsigned int port,
		      enum ibv_event_type type);

/* card.c */
struct card *card_for(const struct hca_device *is);
bool is_target(const struct hca_device *is, const struct hca_target *target);
struct hca_tally tally(const struct hca_target *target);
void print_counters(int fd, const struct hca_counters *counters);
void record_cards(int fd);

/* fault.c */
void port_event(struct adapter *adapter, unsigned int port, unsigned int event);
void inject(unsigned int event, const struct hca_target *target);
void repeat_injections(struct adapter *adapter);
void remember_ports(const struct adapter *adapter);
/* Return: the milliseconds until the neighbour answers, or the kernel gives up.
 */
int look_up(struct adapter *adapter, const struct ibv_ah_attr *route);

/* route.c */
bool has_gid(const struct hca_port *port, const union ibv_gid *gid,
	     uint32_t type);
/* Return: whether a packet survives the faults of both ports. */
bool passes(const struct qp *from, const struct qp *to);
/* Return: the queue pair that a packet is routed to, or NULL. */
struct qp *route_to(const struct qp *from, const struct ibv_ah_attr *route,
		    uint32_t qpn);

/* dma.c */
void open_wire(void);
struct pins *open_pins(pid_t pid, int theirs,
		       const struct io_uring_params *params);
void close_pins(struct pins *pins);
/* These return whether the keys allow it. A bad local key is a breach. */
bool local_buffer(const struct object *queue, const struct ibv_sge *sges,
		  int count, unsigned int access, struct buffer *buffer);
bool remote_buffer(const struct qp *target, uint32_t rkey, uint64_t address,
		   uint64_t len, unsigned int access, struct buffer *buffer);
bool source_of(const struct qp *qp, const struct hca_send *send,
	       struct buffer *buffer);
/* Return: false if one of the processes is dead. */
bool copy(struct buffer to, struct buffer from, uint64_t len);

/* complete.c */
void retire(struct qp *qp, enum ibv_wc_status status);
/* Return: how many receives are posted and not yet used. */
uint64_t receives_left(struct object *queue);
/* Return: whether a receive was posted. @wc says what is special about it. */
bool deliver(struct qp *qp, const struct ibv_send_wr *wr, struct buffer from,
	     struct ibv_wc wc);
void enter_error(struct qp *qp);
void flush(struct qp *qp);
void count_bytes(struct qp *from, struct qp *to, uint64_t len);

/* rc.c and ud.c: do what is due, and set wake_at. */
void run_connected(struct qp *qp);
void run_datagrams(struct qp *qp);

#endif
