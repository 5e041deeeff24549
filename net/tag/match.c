// SPDX-License-Identifier: BSD-3-Clause
/* The match bins. */
#include "net/tag/match.h"

#include "core/log.h"

enum {
	FIRST_SHIFT = 64 - 6
};

const struct weft_op_state weft_match_posted = {
	.name = "posted",
	.queue = WEFT_QUEUE_NONE,
};

typedef uint64_t hash_fn(struct weft_list *node);

static uint64_t hash_op(struct weft_list *node)
{
	const struct weft_op *op = weft_op_at(node);

	return weft_match_hash(op->peer, op->result.tag);
}

static struct weft_message *message_in_bin(struct weft_list *node)
{
	return weft_container(node, struct weft_message, in_bin);
}

static uint64_t hash_message(struct weft_list *node)
{
	const struct weft_message *message = message_in_bin(node);

	return weft_match_hash(message->envelope.peer, message->envelope.tag);
}

static struct weft_list *bin(const struct weft_bins *bins, uint64_t key)
{
	return &bins->heads[key >> bins->shift];
}

static size_t bin_count(const struct weft_bins *bins)
{
	return (size_t)1 << (64 - bins->shift);
}

/* Return: empty bins, which have no heads if there was no memory. */
static struct weft_bins new_bins(const struct weft_env *env, unsigned int shift)
{
	struct weft_bins bins = { .shift = shift };

	bins.limit = 4 * bin_count(&bins);
	bins.heads = env->alloc(bin_count(&bins) * sizeof(*bins.heads));
	for (size_t i = 0; bins.heads && i < bin_count(&bins); i++)
		weft_list_init(&bins.heads[i]);
	return bins;
}

/* Equal keys stay in one bin, and in order. Without memory, chains get longer.
 */
WEFT_NOINLINE static void grow(struct weft_bins *bins,
			       const struct weft_env *env, hash_fn *key)
{
	struct weft_bins more = new_bins(env, bins->shift - 2);

	if (!more.heads)
		return;
	for (size_t i = 0; i < bin_count(bins); i++)
		weft_list_for_each_safe(node, &bins->heads[i])
			weft_list_append(bin(&more, key(node)), node);
	env->free(bins->heads);
	more.count = bins->count;
	*bins = more;
}

static inline void insert(struct weft_bins *bins, const struct weft_env *env,
			  struct weft_list *node, uint64_t key, hash_fn *rehash)
{
	weft_list_append(bin(bins, key), node);
	if (weft_unlikely(++bins->count > bins->limit))
		grow(bins, env, rehash);
}

int weft_match_init(struct weft_match *match, const struct weft_env *env)
{
	*match = (struct weft_match){
		.posted = new_bins(env, FIRST_SHIFT),
		.unexpected = new_bins(env, FIRST_SHIFT),
		.env = env,
	};
	weft_list_init(&match->wildcards);
	weft_list_init(&match->arrivals);
	if (match->posted.heads && match->unexpected.heads)
		return 0;
	weft_match_destroy(match);
	return weft_fail_memory();
}

void weft_match_destroy(void *arg)
{
	struct weft_match *match = arg;

	match->env->free(match->posted.heads);
	match->env->free(match->unexpected.heads);
}

static bool is_exact(const struct weft_peer *peer, uint64_t ignore)
{
	return peer && !ignore;
}

static bool wants(const struct weft_op *op, const struct weft_peer *peer,
		  uint64_t tag)
{
	return !((op->result.tag ^ tag) & ~weft_tag_op(op)->ignore) &&
	       (op->peer == peer || !op->peer);
}

static void mark_posted(struct weft_match *match, struct weft_op *op,
			uint64_t ignore)
{
	weft_tag_op(op)->ignore = ignore;
	op->state = &weft_match_posted;
	weft_tag_op(op)->order = match->next_order++;
}

void weft_match_post_exact(struct weft_match *match, struct weft_op *op,
			   const struct weft_peer *peer, uint64_t tag)
{
	mark_posted(match, op, 0);
	insert(&match->posted, match->env, &op->node,
	       weft_match_hash(peer, tag), hash_op);
}

void weft_match_post(struct weft_match *match, struct weft_op *op,
		     uint64_t ignore)
{
	if (is_exact(op->peer, ignore)) {
		weft_match_post_exact(match, op, op->peer, op->result.tag);
		return;
	}
	weft_list_append(&match->wildcards, &op->node);
	mark_posted(match, op, ignore);
}

void weft_match_unpost(struct weft_match *match, struct weft_op *op)
{
	match->posted.count -= is_exact(op->peer, weft_tag_op(op)->ignore);
	weft_list_remove(&op->node);
}

struct weft_op *weft_match_receive(struct weft_match *match,
				   const struct weft_peer *peer, uint64_t tag)
{
	struct weft_list *head =
		bin(&match->posted, weft_match_hash(peer, tag));
	struct weft_op *best = NULL;

	weft_list_for_each(node, head) {
		if (wants(weft_op_at(node), peer, tag)) {
			best = weft_op_at(node);
			break;
		}
	}
	weft_list_for_each(node, &match->wildcards) {
		struct weft_op *op = weft_op_at(node);

		if (best && weft_before(weft_tag_op(best)->order,
					weft_tag_op(op)->order))
			break;
		if (wants(op, peer, tag)) {
			best = op;
			break;
		}
	}
	if (best)
		weft_match_unpost(match, best);
	return best;
}

static void withdraw(struct weft_match *match, struct weft_list *from,
		     const struct weft_peer *peer, struct weft_list *to)
{
	weft_list_for_each_safe(node, from) {
		if (peer && weft_op_at(node)->peer != peer)
			continue;
		weft_match_unpost(match, weft_op_at(node));
		weft_op_at(node)->result.len = 0;
		weft_list_append(to, node);
	}
}

void weft_match_withdraw(struct weft_match *match, const struct weft_peer *peer,
			 struct weft_list *list)
{
	weft_list_init(list);
	for (size_t i = 0; match->posted.count && i < bin_count(&match->posted);
	     i++)
		withdraw(match, &match->posted.heads[i], peer, list);
	withdraw(match, &match->wildcards, peer, list);
}

void weft_match_keep(struct weft_match *match, struct weft_message *message)
{
	insert(&match->unexpected, match->env, &message->in_bin,
	       weft_match_hash(message->envelope.peer, message->envelope.tag),
	       hash_message);
	weft_list_append(&match->arrivals, &message->in_order);
}

void weft_match_forget(struct weft_match *match, struct weft_message *message)
{
	match->unexpected.count--;
	weft_list_remove(&message->in_bin);
	weft_list_remove(&message->in_order);
}

WEFT_NOINLINE struct weft_message *
weft_match_message(const struct weft_match *match, const struct weft_peer *peer,
		   uint64_t tag, uint64_t ignore)
{
	if (!match->unexpected.count)
		return NULL;
	if (is_exact(peer, ignore)) {
		const struct weft_list *head =
			bin(&match->unexpected, weft_match_hash(peer, tag));

		weft_list_for_each(node, head) {
			struct weft_message *message = message_in_bin(node);

			if (message->envelope.tag == tag &&
			    message->envelope.peer == peer)
				return message;
		}
		return NULL;
	}
	weft_list_for_each(node, &match->arrivals) {
		struct weft_message *message = weft_message_at(node);

		if (!((message->envelope.tag ^ tag) & ~ignore) &&
		    (message->envelope.peer == peer || !peer))
			return message;
	}
	return NULL;
}
