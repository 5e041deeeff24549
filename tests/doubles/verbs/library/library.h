/* SPDX-License-Identifier: BSD-3-Clause */
/* The half of the double that lives in the program, as a provider does. */
#ifndef TESTS_DOUBLES_VERBS_LIBRARY_LIBRARY_H
#define TESTS_DOUBLES_VERBS_LIBRARY_LIBRARY_H

#include <stdlib.h>

#include "../protocol.h"

struct device {
	struct ibv_device ibv;
	/* Real providers look here to see whether a device is theirs. */
	void *provider[16];
	struct hca_device is;
	char pci[sizeof("0000:00:00.0")];
	atomic_uint users;
};

struct context {
	struct ibv_context ibv;
	const struct hca_device *is;
	struct weft_list node;
	struct weft_list objects;
	pid_t pid;
	int memory;
	int pins;
	uint64_t memory_used;
	uint32_t last_id;
	atomic_uint qp_count;
	bool slot_used[HCA_PIN_SLOTS];
};

struct object {
	struct weft_list node;
	struct context *context;
	const char *kind;
	void *ibv;
	uint32_t id;
	atomic_uint users;
	atomic_int events; /* not yet acknowledged */
	size_t pinned;
};

struct queue {
	struct hca_ring *ring;
	uint64_t offset, bytes;
	pthread_mutex_t lock;
	_Atomic uint64_t freed;
	uint32_t max_sge;
	bool datagrams;
};

struct pd {
	struct ibv_pd ibv;
	struct object object;
};

struct mr {
	struct ibv_mr ibv;
	struct object object;
	uint32_t slot, slots;
	struct weft_list hidden;
};

struct ah {
	struct ibv_ah ibv;
	struct object object;
	struct ibv_ah_attr route;
};

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
};

struct cq {
	struct ibv_cq ibv;
	struct object object;
	struct queue queue;
};

struct srq {
	struct ibv_srq ibv;
	struct object object;
	struct queue queue;
};

struct qp {
	struct ibv_qp ibv;
	struct object object;
	struct queue sends;
	struct srq *receives; /* its own, unless ibv.srq is set */
	struct ibv_qp_attr attr;
	bool signal_all;
};

/* The public struct comes first in each of ours. */
#define OBJECT(type, public) (&((struct type *)(public))->object)
#define CONTEXT(public) ((struct context *)(public))

/* State a rule: unless it @holds, that is a breach. */
#define REQUIRE(holds, ...) ((holds) ? (void)0 : breach(__VA_ARGS__))

static inline void *refuse(int err)
{
	errno = err;
	return NULL;
}

/* describe.c: @text is one device's part of HCA_DEVICES, and is cut up. */
void describe(struct device *device, char *text);
/* Return: whether a port can have @gbps. */
bool encode_speed(uint64_t gbps, struct ibv_port_attr *attr);

/* sysfs.c: paths are relative to hca_folder(), and get their folders made. */
void sysfs_link(const char *target, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void sysfs_file(const char *line, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Give a device that has a PCI address its ibdev_path. */
void place(struct device *device);

/* context.c */
_Noreturn void breach(const char *format, ...)
	__attribute__((format(printf, 1, 2)));
/* Unless @flaw is null, that is a breach. */
void forbid(const char *flaw);
/* One lock covers commands and the lists of objects. */
void lock(void);
void unlock(void);
void *allocate(size_t bytes);
int command(struct context *context, const struct hca_request *request, int fd);
void ring_doorbell(struct qp *qp);
/* Return: whether the limits let @bytes more be pinned. */
bool charge(struct context *context, struct object *object, size_t bytes);
void refund(struct object *object);
void adopt(struct context *context, struct object *object, const char *kind,
	   void *ibv);
/* These free the object. The first is for those that the fabric knows. */
void destroy(struct object *object, struct queue *queue);
void disown(struct object *object);
/* Return: the object, with @events more to acknowledge; NULL if it is gone. */
void *find_object(struct context *context, uint32_t id, int events);

/* memory.c */
bool open_pins(struct context *context, struct io_uring_params *params);

/* query.c */
const struct hca_port *port_of(const struct context *context,
			       unsigned int number);

/* events.c: Return: the end to read, or -1. */
int open_events(struct context *context, uint32_t id);

/* queues.c */
int open_queue(struct object *object, struct queue *queue, uint32_t size,
	       uint32_t stride, struct hca_request *request);
void close_queue(struct object *object, struct queue *queue);
struct srq *open_receives(struct ibv_pd *pd, uint32_t size, uint32_t max_sge,
			  bool shared);

/* post.c */
extern const struct ibv_context_ops data_ops;
/* Delete @qp's completions, and free its slots. */
void purge(struct qp *qp);

#endif
