// SPDX-License-Identifier: BSD-3-Clause
/* Opening the verbs path. */
#include "net/path/verbs/verbs.h"

#include <errno.h>
#include <sys/resource.h>

#include "core/fork.h"
#include "ibv/queues.h"
#include "mem/maps.h"

enum {
	CQ_ENTRIES = 8191,
	RAIL_CQ_ENTRIES = 1023,
	MAX_READS_IN_FLIGHT = 16
};

/* The smallest pools, the UD buffers, and what a driver pins for queues. */
#define LEAST_LOCKED (2 * WEFT_MIB)

/*
 * With rails, long messages are read in parts of this size, so that a rail
 * which finishes connecting in the middle of one is used for the rest.
 */
#define MAX_STRIPED_READ (4 * WEFT_MIB)

_Static_assert(WEFT_VERBS_RECEIVES <= 256 && WEFT_VERBS_SEND_SLOTS <= 256,
	       "a work request's id has a byte for each");

static void verbs_list_facts(const struct weft_path *path,
			     struct weft_text *text)
{
	const struct weft_port *port = &weft_verbs_of(path)->port;

	weft_text_add(text, "rdma=yes\ndevice=%s\ngid=", port->name);
	weft_gid_describe(port->address.gids, text);
	weft_text_add(text, "\n");
}

static bool verbs_reaches(const struct weft_path *path, struct weft_bytes peer)
{
	const struct weft_port_address theirs = weft_port_decode(peer);

	return weft_port_reaches(&weft_verbs_of(path)->port, &theirs);
}

static void verbs_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			      struct weft_link *link, struct weft_bytes bytes)
{
	const struct weft_port_address to = weft_port_decode(peer);

	(void)link;
	weft_ud_send(&weft_verbs_of(path)->ud, &to, bytes);
}

static void verbs_name_ends(const struct weft_link *link,
			    struct weft_text *text)
{
	weft_port_describe_route(&weft_verbs_of(link->path)->port,
				 &weft_verbs_link(link)->peer, text);
}

static void verbs_describe(const struct weft_link *link, struct weft_text *text)
{
	weft_text_add(text, ", credits %u of %d packets",
		      weft_verbs_link(link)->credits, WEFT_VERBS_CREDITS);
}

static void on_ud_event(struct weft_watch *watch)
{
	struct weft_verbs *verbs =
		weft_container(watch, struct weft_verbs, ud_watch);

	weft_queues_rearm(verbs->ud.recv_cq);
	verbs->cm_msgs_waiting = true;
}

static void close_device(void *arg)
{
	struct ibv_context *context = arg;

	weft_fd_forget(context->cmd_fd);
	weft_fd_forget(context->async_fd);
	ibv_close_device(context);
}

/*
 * A forked child's mappings of device memory keep the device file open. Our QPs
 * would then survive this process and keep acknowledging, and peers would not
 * detect its death. The child cannot use those mappings, so replace them.
 */
static void unmap_queues_in_child(struct weft_fork_hook *hook)
{
	(void)hook;
	weft_maps_detach("/dev/infiniband/uverbs");
}

static void free_pd(void *pd)
{
	ibv_dealloc_pd(pd);
}

static void destroy_srq(void *srq)
{
	ibv_destroy_srq(srq);
}

/* The protocol has closed every link by now. */
static void destroy_links_of(struct weft_verbs *verbs)
{
	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->closed,
				 node)
		weft_verbs_destroy_link(link);
	weft_map_destroy(&verbs->links);
}

static void destroy_links(void *arg)
{
	struct weft_verbs *verbs = arg;

	destroy_links_of(verbs);
	for (size_t i = 0; i < verbs->rail_count; i++)
		destroy_links_of(verbs->rails[i]);
}

static size_t pool_bytes(unsigned int receives)
{
	return (size_t)(receives + receives / 2) * WEFT_VERBS_PACKET;
}

/*
 * Register the packet buffers. Use fewer if they would take over half of
 * RLIMIT_MEMLOCK, which user buffers need too, or if registration hits that
 * limit.
 */
static int open_buffers(struct weft_verbs *verbs, unsigned int count,
			struct weft_undo *undo)
{
	const size_t depth = undo->depth;
	struct rlimit limit = { .rlim_cur = RLIM_INFINITY };
	int err;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	while (count > WEFT_VERBS_MIN_RECEIVES &&
	       pool_bytes(count) > limit.rlim_cur / 2)
		count /= 2;
	for (;; count /= 2) {
		err = weft_queues_buffers(verbs->port.pd, &verbs->pages,
					  pool_bytes(count), &verbs->mr, undo);
		weft_trace(&verbs->path.ctx->log,
			   "verbs %s: packet buffers at %p, %zu bytes, for %u "
			   "receives and %u sends, lkey %#x: %s",
			   verbs->port.name, (void *)verbs->pages.base,
			   pool_bytes(count), count, count / 2,
			   err ? 0 : verbs->mr->lkey,
			   err ? strerror(-err) : "ok");
		if (err != -ENOMEM || count <= WEFT_VERBS_MIN_RECEIVES)
			break;
		weft_undo_to(undo, depth);
	}
	verbs->lkey = err ? 0 : verbs->mr->lkey;
	verbs->receive_count = count;
	for (unsigned int i = 0; i < count; i++)
		weft_verbs_push(&verbs->to_repost, i);
	for (unsigned int i = 0; i < count / 2; i++)
		weft_verbs_push(&verbs->free_buffers, i);
	return err;
}

/*
 * Create the PD, completion channel and CQ, which the main port and rails all
 * need. Return: how many receives may be posted, or an error.
 */
static int open_port(struct weft_verbs *verbs, struct weft_undo *undo)
{
	struct ibv_context *context = verbs->port.context;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	int entries, receives, err;

	if (ibv_query_device(context, &device) ||
	    ibv_query_port(context, verbs->port.number, &port))
		return weft_queues_errno();
	verbs->path.max_read = weft_min(port.max_msg_sz, WEFT_GIB);
	verbs->max_reads_out = (uint8_t)weft_min(device.max_qp_init_rd_atom,
						 MAX_READS_IN_FLIGHT);
	verbs->max_reads_in =
		(uint8_t)weft_min(device.max_qp_rd_atom, MAX_READS_IN_FLIGHT);
	entries = (int)weft_min(device.max_cqe,
				verbs->main ? RAIL_CQ_ENTRIES : CQ_ENTRIES);
	receives = (int)weft_min(weft_min(device.max_srq_wr, entries / 2),
				 verbs->main ? 0 : WEFT_VERBS_RECEIVES);
	verbs->wake_at = WEFT_NEVER;
	verbs->max_slots = entries - receives;
	verbs->link_slots =
		(unsigned int)weft_min(device.max_qp_wr, WEFT_VERBS_SEND_SLOTS);
	for (unsigned int i = 0; i < WEFT_VERBS_READS; i++)
		weft_verbs_push(&verbs->free_reads, i);
	weft_map_init(&verbs->links, verbs->path.ctx->env);
	weft_list_init(&verbs->open);
	weft_list_init(&verbs->closed);
	weft_list_init(&verbs->faulty);
	weft_list_init(&verbs->owing);
	weft_list_init(&verbs->stripe_retries);

	weft_trace(
		&verbs->path.ctx->log,
		"verbs %s: opening as %s: vendor %#x, part %u, firmware %.64s, "
		"CQ of %d, send queues of %u, RDMA read depth %u out and %u in",
		verbs->port.name, verbs->main ? "a rail" : "the main port",
		device.vendor_id, device.vendor_part_id, device.fw_ver, entries,
		verbs->link_slots, verbs->max_reads_out, verbs->max_reads_in);
	verbs->port.pd = ibv_alloc_pd(context);
	if (!verbs->port.pd)
		return weft_queues_errno();
	weft_undo_push(undo, free_pd, verbs->port.pd);
	err = weft_queues_channel(context, &verbs->channel, undo);
	if (!err)
		err = weft_queues_cq(context, entries, verbs->channel,
				     &verbs->cq, undo);
	return err ? err : receives;
}

static int open_main_port(struct weft_verbs *verbs, struct weft_undo *undo)
{
	const int receives = open_port(verbs, undo);
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = (uint32_t)receives,
						   .max_sge = 1 } };
	int err = receives < 0 ? receives
			       : weft_ud_open(&verbs->ud, &verbs->port,
					      &verbs->path.ctx->log, undo);

	if (!err)
		err = open_buffers(verbs, srq.attr.max_wr, undo);
	if (err)
		return err;
	verbs->srq = ibv_create_srq(verbs->port.pd, &srq);
	if (!verbs->srq)
		return weft_queues_errno();
	weft_undo_push(undo, destroy_srq, verbs->srq);
	verbs->max_inline = WEFT_VERBS_INLINE;
	return weft_verbs_refill(verbs);
}

/* A rail that fails for lack of locked memory is skipped with a warning. */
static int add_rail(struct weft_verbs *verbs, const struct weft_port *port)
{
	struct weft_context *ctx = verbs->path.ctx;
	const size_t depth = ctx->undo.depth;
	struct weft_verbs *rail =
		weft_path_new(ctx, &weft_verbs_ops, sizeof(*rail));
	int err;

	if (!rail)
		return weft_fail_memory();
	rail->main = verbs;
	rail->port = *port;
	err = open_port(rail, &ctx->undo);
	if (err == -ENOMEM) {
		weft_undo_to(&ctx->undo, depth);
		weft_log(&ctx->log, weft_log_first(&ctx->log, port->name),
			 "going on without %s, for want of memory; raise "
			 "'ulimit -l' if it is too low",
			 port->name);
		return 0;
	}
	if (err < 0)
		return weft_pages_fail_pin(err, port->name, LEAST_LOCKED);
	verbs->rails[verbs->rail_count++] = rail;
	verbs->path.max_read =
		weft_min(weft_min(verbs->path.max_read, rail->path.max_read),
			 MAX_STRIPED_READ);
	return 0;
}

static int watch_port(struct weft_verbs *verbs, struct weft_watcher *watcher)
{
	const int err = weft_watch_data(watcher, verbs->channel->fd);

	verbs->device_watch.ready = weft_verbs_on_device_event;
	return err ? err
		   : weft_watch_control(watcher, verbs->port.context->async_fd,
					&verbs->device_watch);
}

static int watch_descriptors(struct weft_verbs *verbs,
			     struct weft_watcher *watcher)
{
	int err = watch_port(verbs, watcher);

	for (size_t i = 0; i < verbs->rail_count && !err; i++)
		err = watch_port(verbs->rails[i], watcher);
	verbs->ud_watch.ready = on_ud_event;
	return err ? err
		   : weft_watch_control(watcher, verbs->ud.channel->fd,
					&verbs->ud_watch);
}

static int verbs_open(struct weft_context *ctx, struct weft_text *report,
		      struct weft_path **path)
{
	struct weft_verbs *verbs =
		weft_path_new(ctx, &weft_verbs_ops, sizeof(*verbs));
	struct weft_port ports[WEFT_VERBS_PORTS];
	int count, err;

	if (!verbs)
		return weft_fail_memory();
	count = weft_verbs_choose_ports(ctx, ports, report);
	if (count < 0)
		return count;
	for (int i = 0; i < count; i++) {
		weft_undo_push(&ctx->undo, close_device, ports[i].context);
		weft_fd_private(ports[i].context->cmd_fd);
		weft_queues_prepare_fd(ports[i].context->async_fd);
	}
	verbs->fork_hook.in_child = unmap_queues_in_child;
	weft_fork_hook_add(&verbs->fork_hook);
	weft_undo_push(&ctx->undo, weft_fork_hook_remove, &verbs->fork_hook);
	/*
	 * Before Linux 5.12, copy-on-write after a fork could leave the NIC
	 * using the child's copy of a registered page.
	 */
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		ibv_fork_init();
	ctx->mrs_dontfork = ibv_is_fork_initialized() == IBV_FORK_ENABLED;

	verbs->port = ports[0];
	err = open_main_port(verbs, &ctx->undo);
	if (err)
		return weft_pages_fail_pin(err, verbs->port.name, LEAST_LOCKED);
	for (int i = 1; i < count && !err; i++)
		err = add_rail(verbs, &ports[i]);
	if (err)
		return err;
	weft_verbs_open_stripes(verbs);
	weft_verbs_start_cache(verbs);
	weft_verbs_start_gpu(verbs, report);
	weft_undo_push(&ctx->undo, destroy_links, verbs);

	verbs->path.address = weft_port_encode(&verbs->port.address);
	verbs->path.max_packet = WEFT_VERBS_PACKET;
	verbs->path.coalesces = true;
	*path = &verbs->path;
	return watch_descriptors(verbs, &ctx->watcher);
}

const struct weft_path_ops weft_verbs_ops = {
	.id = WEFT_PATH_VERBS,
	/* A peer that is reading, or a congested link, is silent too. */
	.patience = { .match = 8 * WEFT_MS,
		      .room = 4 * WEFT_MS,
		      .answer = 250 * WEFT_US },
	.open = verbs_open,
	.list_facts = verbs_list_facts,
	.reaches = verbs_reaches,
	.open_link = weft_verbs_open_link,
	.join_link = weft_verbs_join_link,
	.close_link = weft_verbs_close_link,
	.send_cm_msg = verbs_send_cm_msg,
	.reserve = weft_verbs_reserve,
	.commit = weft_verbs_commit,
	.read = weft_verbs_read,
	.probe = weft_verbs_probe,
	.presence = weft_verbs_presence,
	.describe = verbs_describe,
	.describe_route = verbs_name_ends,
	.poll = weft_verbs_poll,
	.release = weft_verbs_release,
	.arm = weft_verbs_arm,
};
