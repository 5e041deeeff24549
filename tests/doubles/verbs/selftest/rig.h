/* SPDX-License-Identifier: BSD-3-Clause */
/* Two queue pairs, each on a device of its own, for the double's own tests. */
#ifndef TESTS_DOUBLES_VERBS_SELFTEST_RIG_H
#define TESTS_DOUBLES_VERBS_SELFTEST_RIG_H

#include <infiniband/verbs.h>

#include "tests/api/process.h"

enum {
	SLOTS = 8,
	AREA = 16384,
	QKEY = 0x1234,
	GRH = 40,
	/* What an atomic adds or compares with, and what it swaps in. */
	OPERAND = 1,
	SWAPPED = 77,
	IMMEDIATE = 0x11223344,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq; /* RC only */
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *area;
	/* Right for connect_ends(), until a test changes them. */
	struct ibv_qp_attr attr;
	uint64_t remote_address;
	uint32_t remote_key;
};

extern struct end a, b;
extern const struct test scale_tests[], queue_tests[];

/*
 * Open a and b, as HCA_DEVICES would describe them, and aim each at the other.
 */
void open_ends(enum ibv_qp_type type, const char *first, const char *second);
void connect_ends(void);
/* Both of those, on default devices. */
void start(enum ibv_qp_type type);

/* The same steps for one end. */
void open_end(struct end *end, enum ibv_qp_type type, const char *device);
void aim(struct end *end, const struct end *other);
void connect_end(struct end *end);
/* Return: the errno of the step to RTR. */
int try_to_connect(struct end *end);
void create_qp(struct end *end, enum ibv_qp_type type);
/* Address @other's GID number @theirs from our number @ours. */
void use_gids(struct end *end, int ours, const struct end *other, int theirs);
void set_state(struct end *end, enum ibv_qp_state state);

/* These use the start of the area. Return: a datagram's address handle. */
struct ibv_ah *post(struct end *end, enum ibv_wr_opcode opcode, uint32_t len,
		    unsigned int flags);
void post_receive(struct end *end, uint32_t len);
struct ibv_wc completion(struct end *end);
/* Return: how many completions there were. */
int drain(struct end *end);
/* Post it signalled, and wait. */
enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode,
			   uint32_t len);
/* Wait until the adapter has done what @end posted, without polling. */
void settle(struct end *end);
/* Return: the next asynchronous event, acknowledged. */
enum ibv_event_type next_event(struct end *end);
bool on_mlx5(void);

/* extended.c: with TEST_EXTENDED set, the steps above use these. */
bool is_extended(void);
void enter_thread_domain(struct end *end);
struct ibv_cq *create_extended_cq(struct end *end);
struct ibv_qp *create_extended_qp(struct end *end,
				  const struct ibv_qp_init_attr *plain);
int post_extended(struct end *end, const struct ibv_send_wr *wr);
int poll_extended(struct end *end, struct ibv_wc *wc);

#endif
