/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fabric as a ConnectX: it reads the work queue entries (WQEs) that libmlx5
 * writes in its process, and writes completion queue entries (CQEs) there. The
 * formats are those of mlx5dv.h. An object's ring then only holds what the
 * adapter has fetched.
 */
#ifndef TESTS_DOUBLES_VERBS_FABRIC_MLX5_H
#define TESTS_DOUBLES_VERBS_FABRIC_MLX5_H

#include "fabric.h"

/* The most data that a CQE of 64 bytes carries in place of its buffer. */
#define MLX5_SCATTER_BYTES 32

/* doorbell.c */
void mlx5_start(struct adapter *adapter, int uar);
void mlx5_stop(struct adapter *adapter);
/* Return: whether any process has rung. */
bool mlx5_hear_doorbells(void);
/* Return: when to listen again. */
uint64_t mlx5_next_poll(void);
/* These return false if the process is dead. */
bool mlx5_read(const struct object *queue, uint64_t address, void *bytes,
	       size_t len);
bool mlx5_write(const struct object *queue, uint64_t address, const void *bytes,
		size_t len);
/* Return: word @index of the doorbell record, or @if_dead. */
uint32_t mlx5_record(const struct object *queue, int index, uint32_t if_dead);

/* wqe.c */
/* Return: whether sends remain, for which the ring has no room. */
bool mlx5_fetch_sends(struct qp *qp);
/* Fetch the next receive, if there is one. Return: how many are posted. */
uint64_t mlx5_fetch_receive(struct object *queue);

/* cqe.c: @data is null, or the message if it travels in the CQE. */
void mlx5_complete(struct object *cq, const struct qp *qp,
		   const struct hca_completion *completion, bool solicited,
		   const void *data);
/* Raise the completion event if it is armed and due. */
void mlx5_notify(struct object *cq);
/* Delete the unread events of @object. Return: how many were read. */
int mlx5_forget_events(struct object *object);

#endif
