// SPDX-License-Identifier: BSD-3-Clause
/*
 * The lock of a target. It takes atomics on the target's slot, and no MPI call
 * there. A rank that must wait sleeps until another sends it a notice.
 *
 * The lock word has three fields: a count of readers, the writer that holds the
 * lock, and the writer that is next. Writers appear as their rank plus one.
 *
 * A reader adds itself to the count. If a writer holds the lock, the reader
 * tells it so and waits. A writer gets the lock only at a count of zero, so the
 * count at its release is the number of readers that it must answer.
 *
 * A writer tries to swap itself into a word of zero. Failing that it joins a
 * queue, as in the MCS lock, whose head enters itself as the next writer.
 * Whoever then sees the word without readers or holder tries to swap that
 * writer in as the holder. One such swap succeeds, and its maker tells the
 * writer.
 *
 * A reader that finds a next writer but no holder steps back, or readers could
 * starve that writer. It does so only for a time, since the readers inside may
 * be waiting for it, which MPI allows.
 */
#include "mpi/osc/osc.h"

#define FIELD_MASK ((UINT64_C(1) << WEFT_OSC_RANK_BITS) - 1)
#define READER UINT64_C(1)
#define HOLDER (READER << WEFT_OSC_RANK_BITS)
#define NEXT (HOLDER << WEFT_OSC_RANK_BITS)

#define LOCK_WORD offsetof(struct weft_osc_slot, lock)
#define QUEUE_TAIL offsetof(struct weft_osc_slot, queue_tail)

/* A reader's pauses double, so it steps back for twice the last: 16 ms. */
enum {
	FIRST_PAUSE_NS = 2000,
	LAST_PAUSE_NS = 8192000,
};

struct change {
	size_t word;
	enum weft_atomic_kind kind; /* ADD, SWAP or COMPARE_SWAP */
	uint64_t operand, compare;
};

static uint64_t field(uint64_t word, uint64_t unit)
{
	return word / unit & FIELD_MASK;
}

static uint64_t own_id(const struct weft_osc_window *window)
{
	return (uint64_t)window->rank + 1;
}

static int peer_of(const struct weft_osc_window *window, uint64_t id,
		   weft_peer_t *peer)
{
	return weft_mpi_peer(ompi_comm_peer_lookup(window->comm, (int)id - 1),
			     peer);
}

static inline uint64_t change_mapped(const struct weft_osc_window *window,
				     const struct weft_osc_target *target,
				     struct change change)
{
	_Atomic uint64_t *word = (void *)((char *)target->table->base +
					  window->slot_offset + change.word);

	if (change.kind == WEFT_ATOMIC_ADD)
		return atomic_fetch_add(word, change.operand);
	if (change.kind == WEFT_ATOMIC_SWAP)
		return atomic_exchange(word, change.operand);
	atomic_compare_exchange_strong(word, &change.compare, change.operand);
	return change.compare;
}

static void post_change(const struct weft_osc_window *window,
			const struct weft_osc_target *target,
			struct change change, uint64_t *old,
			struct weft_osc_batch *batch)
{
	const struct weft_atomic_args args = {
		.size = sizeof(args),
		.peer = target->peer,
		.key = &target->table->key,
		.offset = window->slot_offset + change.word,
		.flags = WEFT_BLOCKING,
		.old = old,
		.len = sizeof(*old),
		.kind = change.kind,
		.operand = change.operand,
		.compare = change.compare,
		.context = weft_osc_batch_add(batch),
	};

	weft_osc_batch_posted(batch, weft_atomic(weft_mpi_worker, &args),
			      args.peer);
}

WEFT_MPI_NOINLINE static int change_remote(const struct weft_osc_window *window,
					   const struct weft_osc_target *target,
					   struct change change, uint64_t *old)
{
	struct weft_osc_batch batch = WEFT_OSC_BATCH;

	post_change(window, target, change, old, &batch);
	return weft_osc_batch_wait(&batch);
}

static inline int apply(const struct weft_osc_window *window,
			const struct weft_osc_target *target,
			struct change change, uint64_t *old)
{
	if (!target->table->base)
		return change_remote(window, target, change, old);
	*old = change_mapped(window, target, change);
	return MPI_SUCCESS;
}

static struct change add(uint64_t amount)
{
	return (struct change){ LOCK_WORD, WEFT_ATOMIC_ADD, amount, 0 };
}

static struct change replace(size_t word, uint64_t old, uint64_t new)
{
	return (struct change){ word, WEFT_ATOMIC_COMPARE_SWAP, new, old };
}

/* Tell the rank with @id that we wait, and wait for its @answer. */
static int ask(const struct weft_osc_window *window, int about, uint64_t id,
	       enum weft_osc_notice question, enum weft_osc_notice answer)
{
	weft_peer_t peer;
	int err = peer_of(window, id, &peer);

	if (!err)
		err = weft_osc_notify(window, peer, question, about);
	return err ? err : weft_osc_await(window, &peer, answer, about);
}

/* The other side of ask(). If the asker has died, that is not our failure. */
static int reply(const struct weft_osc_window *window, int about,
		 enum weft_osc_notice question, enum weft_osc_notice answer)
{
	weft_peer_t asker = WEFT_ANY_PEER;
	const int err = weft_osc_await(window, &asker, question, about);

	if (!err)
		weft_osc_notify(window, asker, answer, about);
	return err;
}

/* What we took from the lock word when we got the lock. */
static uint64_t share_of(const struct weft_osc_window *window, int lock_type)
{
	return lock_type == MPI_LOCK_SHARED ? READER : own_id(window) * HOLDER;
}

/* Wake those who wait for the lock, which our release has left as @word. */
WEFT_MPI_NOINLINE static int pass_on(const struct weft_osc_window *window,
				     const struct weft_osc_target *target,
				     int lock_type, uint64_t word)
{
	const uint64_t readers = field(word, READER), next = field(word, NEXT);
	weft_peer_t writer;
	uint64_t found;
	int err = MPI_SUCCESS;

	if (lock_type == MPI_LOCK_EXCLUSIVE)
		for (uint64_t i = 0; !err && i < readers; i++)
			err = reply(window, target->rank, WEFT_OSC_READER_WAITS,
				    WEFT_OSC_READER_MAY_GO);
	if (readers)
		return err;
	err = apply(window, target, replace(LOCK_WORD, word, next * HOLDER),
		    &found);
	if (err || found != word)
		return err;
	err = peer_of(window, next, &writer);
	if (!err)
		weft_osc_notify(window, writer, WEFT_OSC_WRITER_MAY_GO,
				target->rank);
	return err;
}

void weft_osc_release_begin(struct weft_osc_window *window,
			    struct weft_osc_target *target,
			    struct weft_osc_batch *batch)
{
	const uint64_t share = share_of(window, target->lock_type);

	if (!target->lock_type)
		return;
	/* If the atomic fails, this says that nobody waits. */
	target->lock_word = share;
	if (target->table->base)
		target->lock_word = change_mapped(window, target, add(-share));
	else
		post_change(window, target, add(-share), &target->lock_word,
			    batch);
}

int weft_osc_release_end(struct weft_osc_window *window,
			 struct weft_osc_target *target)
{
	const int lock_type = target->lock_type;
	const uint64_t word = target->lock_word - share_of(window, lock_type);

	target->lock_type = 0;
	return lock_type && word ? pass_on(window, target, lock_type, word)
				 : MPI_SUCCESS;
}

int weft_osc_release(struct weft_osc_window *window,
		     struct weft_osc_target *target)
{
	struct weft_osc_batch batch = WEFT_OSC_BATCH;
	int err, late;

	weft_osc_release_begin(window, target, &batch);
	err = weft_osc_batch_wait(&batch);
	late = weft_osc_release_end(window, target);
	return err ? err : late;
}

static bool has_passed(const void *deadline)
{
	return weft_mpi_now() >= *(const uint64_t *)deadline;
}

/* We are counted as a reader, in a word that was @word before. */
WEFT_MPI_NOINLINE static int wait_to_read(struct weft_osc_window *window,
					  struct weft_osc_target *target,
					  uint64_t word)
{
	for (uint64_t pause = FIRST_PAUSE_NS;
	     pause <= LAST_PAUSE_NS && field(word, NEXT) &&
	     !field(word, HOLDER);
	     pause *= 2) {
		const uint64_t deadline = weft_mpi_now() + pause;
		int err;

		target->lock_type = MPI_LOCK_SHARED;
		err = weft_osc_release(window, target);
		if (err)
			return err;
		weft_mpi_wait(has_passed, &deadline, WEFT_MPI_BY_WEFT);
		err = apply(window, target, add(READER), &word);
		if (err)
			return err;
	}
	if (!field(word, HOLDER))
		return MPI_SUCCESS;
	return ask(window, target->rank, field(word, HOLDER),
		   WEFT_OSC_READER_WAITS, WEFT_OSC_READER_MAY_GO);
}

static int write_as_next(const struct weft_osc_window *window,
			 const struct weft_osc_target *target)
{
	const uint64_t id = own_id(window);
	weft_peer_t anyone = WEFT_ANY_PEER;
	uint64_t word;
	int err = apply(window, target, add(id * NEXT), &word);

	if (!err && !word) {
		err = apply(window, target,
			    replace(LOCK_WORD, id * NEXT, id * HOLDER), &word);
		if (!err && word == id * NEXT)
			return MPI_SUCCESS;
	}
	return err ? err
		   : weft_osc_await(window, &anyone, WEFT_OSC_WRITER_MAY_GO,
				    target->rank);
}

WEFT_MPI_NOINLINE static int wait_to_write(const struct weft_osc_window *window,
					   const struct weft_osc_target *target)
{
	const uint64_t id = own_id(window);
	const struct change join = { QUEUE_TAIL, WEFT_ATOMIC_SWAP, id, 0 };
	uint64_t tail;
	int err = apply(window, target, join, &tail);

	if (!err && tail)
		err = ask(window, target->rank, tail, WEFT_OSC_WRITER_WAITS,
			  WEFT_OSC_WRITER_IS_FIRST);
	if (!err)
		err = write_as_next(window, target);
	if (!err)
		err = apply(window, target, replace(QUEUE_TAIL, id, 0), &tail);
	if (!err && tail != id)
		err = reply(window, target->rank, WEFT_OSC_WRITER_WAITS,
			    WEFT_OSC_WRITER_IS_FIRST);
	return err;
}

int weft_osc_acquire(struct weft_osc_window *window,
		     struct weft_osc_target *target, int lock_type)
{
	uint64_t word;
	int err;

	if (lock_type == MPI_LOCK_SHARED) {
		err = apply(window, target, add(READER), &word);
		if (!err && word >= HOLDER)
			err = wait_to_read(window, target, word);
	} else {
		err = apply(window, target,
			    replace(LOCK_WORD, 0, own_id(window) * HOLDER),
			    &word);
		if (!err && word)
			err = wait_to_write(window, target);
	}
	target->lock_type = err ? 0 : lock_type;
	return err;
}
