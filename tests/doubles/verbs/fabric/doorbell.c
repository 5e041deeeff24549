// SPDX-License-Identifier: BSD-3-Clause
/*
 * Hearing libmlx5's doorbells. It rings by a store to a page of the device (a
 * UAR), which wakes no process, so the fabric polls those pages. A later store
 * may overwrite one, so it only says that the doorbell records have news.
 */
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mlx5.h"

#define BUSY_PERIOD (50 * MICROSECOND)
#define IDLE_PERIOD (1000 * MICROSECOND)

/* Within a UAR, as in libmlx5's mlx5.h. */
enum {
	BLUEFLAME_OFFSET = 0x800,
	/* Two registers, each with two halves that are used in turn. */
	BLUEFLAME_HALVES = 4,
};

static unsigned int listening;
static uint64_t last_rung;

void mlx5_start(struct adapter *adapter, int uar)
{
	char path[32];

	/* Unlike the number, this cannot come to mean another program. */
	snprintf(path, sizeof(path), "/proc/%d/mem", (int)adapter->pid);
	adapter->host = open(path, O_RDWR | O_CLOEXEC);
	must(adapter->host >= 0 || errno == ENOENT || errno == ESRCH,
	     "open the memory of a process");
	adapter->halted |= adapter->host < 0;
	adapter->uar = mmap(NULL, hca_uar_bytes(), PROT_READ | PROT_WRITE,
			    MAP_SHARED, uar, 0);
	must(adapter->uar != MAP_FAILED, "map the doorbells");
	close(uar);
	listening++;
}

void mlx5_stop(struct adapter *adapter)
{
	munmap(adapter->uar, hca_uar_bytes());
	close(adapter->host);
	listening--;
}

static bool moved(const struct object *queue, ssize_t done, size_t len)
{
	if (!done)
		queue->adapter->halted = true;
	else if (done != (ssize_t)len)
		breach(queue->adapter, "the memory of a queue is gone");
	return done == (ssize_t)len;
}

bool mlx5_read(const struct object *queue, uint64_t address, void *bytes,
	       size_t len)
{
	return moved(queue,
		     pread(queue->adapter->host, bytes, len, (off_t)address),
		     len);
}

bool mlx5_write(const struct object *queue, uint64_t address, const void *bytes,
		size_t len)
{
	return moved(queue,
		     pwrite(queue->adapter->host, bytes, len, (off_t)address),
		     len);
}

/* The kernel may copy a word in parts, so believe it once it reads the same
 * twice. */
uint32_t mlx5_record(const struct object *queue, int index, uint32_t if_dead)
{
	const uint64_t address = queue->mlx5.is.record + index * sizeof(__be32);
	__be32 word, again;

	do {
		if (!mlx5_read(queue, address, &word, sizeof(word)) ||
		    !mlx5_read(queue, address, &again, sizeof(again)))
			return if_dead;
	} while (word != again);
	return be32toh(word);
}

static bool take(char *doorbell)
{
	_Atomic uint64_t *word = (_Atomic uint64_t *)doorbell;

	return *word && atomic_exchange(word, 0);
}

static bool take_sends(char *page)
{
	bool rung = false;

	for (size_t i = 0; i < BLUEFLAME_HALVES; i++)
		rung |= take(page + BLUEFLAME_OFFSET +
			     i * HCA_BLUEFLAME_BYTES / 2);
	return rung;
}

/* The driver clears the record only after the step to RESET has returned. */
static void read_send_record(struct qp *qp)
{
	const enum ibv_qp_state state = qp->attr.qp_state;
	struct mlx5_queue *queue = &qp->sends.mlx5;
	const uint16_t before = queue->posted;

	if (state == IBV_QPS_RESET)
		return;
	queue->posted = mlx5_record(&qp->sends, MLX5_SND_DBR, before);
	if (queue->posted == before)
		return;
	if (state != IBV_QPS_RTS && state != IBV_QPS_ERR)
		breach(adapter_of(qp), "a send is posted before RTS");
	hear_doorbell(qp);
}

static bool hear(struct adapter *adapter)
{
	const bool armed = take(adapter->uar + MLX5_CQ_DOORBELL);
	bool posted = take_sends(adapter->uar);

	for (size_t i = 0; i < HCA_DYNAMIC_UARS; i++)
		posted |= take_sends(adapter->uar + (HCA_FIRST_DYNAMIC_UAR +
						     i) * getpagesize());
	if (!armed && !posted)
		return false;
	weft_list_for_each(node, &adapter->objects) {
		struct object *object =
			weft_container(node, struct object, node);

		if (!object->mlx5.is.record)
			continue;
		if (posted && object->kind == HCA_QP)
			read_send_record((struct qp *)object);
		if (armed && object->kind == HCA_CQ)
			mlx5_notify(object);
	}
	return true;
}

bool mlx5_hear_doorbells(void)
{
	bool rung = false;

	if (!listening)
		return false;
	weft_list_for_each(node, &adapters) {
		struct adapter *adapter =
			weft_container(node, struct adapter, node);

		if (adapter->uar && !adapter->halted)
			rung |= hear(adapter);
	}
	if (rung)
		last_rung = now;
	return rung;
}

uint64_t mlx5_next_poll(void)
{
	if (!listening)
		return NEVER;
	return now + weft_min(BUSY_PERIOD + (now - last_rung) / 8, IDLE_PERIOD);
}
