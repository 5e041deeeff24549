// SPDX-License-Identifier: BSD-3-Clause
/* The shortest way to send: a tiny packet, inline, on slots taken ahead. */
#include "net/path/verbs/post.h"

static void put_packet(char *to, uint64_t first, uint64_t second,
		       const void *rest, size_t len)
{
	memcpy(to, &first, sizeof(first));
	memcpy(to + sizeof(first), &second, sizeof(second));
	weft_copy(to + 2 * sizeof(first), rest, len);
}

WEFT_NOINLINE static bool inject_by_reserve(struct weft_link *base,
					    uint64_t first, uint64_t second,
					    const void *rest, size_t len)
{
	const struct weft_replay_link *link = weft_replay_link(base);
	const size_t size = 2 * sizeof(first) + len;
	size_t room = size;
	char *to = weft_verbs_reserve(base, &room);

	/* A caller that only sends has not seen its credits and completions. */
	if (!to) {
		weft_verbs_peek(base);
		to = weft_verbs_reserve(base, &room);
	}
	if (!to)
		return false;
	put_packet(to, first, second, rest, len);
	weft_verbs_commit(base, size, false);
	if (link->direct)
		weft_verbs_prepay(weft_verbs_channel(link->direct));
	return true;
}

WEFT_HOT bool weft_verbs_inject(struct weft_link *base, uint64_t first,
				uint64_t second, const void *rest, size_t len)
{
	struct weft_replay_link *link = weft_replay_link(base);
	const size_t size = 2 * sizeof(first) + len;
	struct weft_verbs_sent *sent;
	struct ibv_qp_ex *extended;
	struct weft_verbs_qp *qp;
	uint32_t stamp;
	int err;

	if (weft_unlikely(!link->direct))
		return inject_by_reserve(base, first, second, rest, len);
	qp = weft_verbs_channel(link->direct)->lanes[WEFT_VERBS_SHORT];
	if (weft_unlikely(!qp->prepaid || !weft_replay_has_credit(link)))
		return inject_by_reserve(base, first, second, rest, len);
	qp->prepaid--;
	extended = qp->extended;
	sent = weft_verbs_next_sent(weft_verbs_channel(link->direct), link);
	stamp = weft_replay_stamp(link);
	link->sent++;
	sent->len = (uint16_t)size;
	put_packet(sent->bytes, first, second, rest, len);
	ibv_wr_start(extended);
	ibv_wr_send_imm(extended, (__be32)stamp);
	ibv_wr_set_inline_data(extended, sent->bytes, size);
	err = ibv_wr_complete(extended);
	if (weft_unlikely(err))
		weft_verbs_post_failed(extended->qp_base.qp_context, err);
	return true;
}
