// SPDX-License-Identifier: BSD-3-Clause
/* The progress queue. */
#include "core/queue.h"

void weft_queue_post(struct weft_queue *queue, struct weft_task *task)
{
	if (atomic_exchange(&task->posted, true))
		return;
	task->next = atomic_load(&queue->newest);
	while (!atomic_compare_exchange_weak(&queue->newest, &task->next, task))
		;
}

void weft_queue_run(struct weft_queue *queue)
{
	/* Detach the list, so a task that reposts itself cannot loop us. */
	struct weft_task *task = atomic_exchange(&queue->newest, NULL);
	struct weft_task *oldest = NULL;

	while (task) {
		struct weft_task *older = task->next;

		task->next = oldest;
		oldest = task;
		task = older;
	}
	while (oldest) {
		task = oldest;
		oldest = task->next;
		atomic_store(&task->posted, false);
		task->run(task);
	}
}
