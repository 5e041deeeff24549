// SPDX-License-Identifier: BSD-3-Clause
/*
 * Cross-memory attach: the kernel copies from a peer's address space, so the
 * peer need not run. It takes the right to ptrace that process, which Yama and
 * containers often deny.
 *
 * A process id may name another process by now, and a peer that has closed the
 * link may have reused its buffer. So each link has a token in private memory
 * for as long as it is open, and each copy reads that token after the data.
 */
#include <errno.h>
#include <sys/uio.h>

#include "core/socket.h"
#include "net/path/shm/shm.h"

_Static_assert(sizeof(struct weft_shm_token) == sizeof(struct weft_link_params),
	       "wire format");

void weft_shm_offer_token(struct weft_shm_link *link)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);
	const struct weft_shm_token token = {
		.address = (uintptr_t)&link->token,
		.value = weft_mix(shm->address.id + ++shm->tokens) | 1,
	};

	atomic_store(&link->token, token.value);
	memcpy(&link->link.params, &token, sizeof(token));
}

/*
 * The fence puts this before the program's next write to a buffer. It pairs
 * with the kernel's, which pins the token's page after it has copied the data.
 */
void weft_shm_revoke_token(struct weft_shm_link *link)
{
	atomic_store(&link->token, 0);
	atomic_thread_fence(memory_order_seq_cst);
}

bool weft_shm_fetch(struct weft_link *base, void *to, uint64_t address,
		    size_t len)
{
	struct weft_shm_link *link = weft_shm_link(base);
	uint64_t token = 0;
	const struct iovec local[] = { { to, len }, { &token, sizeof(token) } };
	const struct iovec remote[] = {
		{ (void *)(uintptr_t)address, len },
		{ (void *)(uintptr_t)link->peer_token.address, sizeof(token) },
	};
	ssize_t copied;

	if (!link->peer_token.value)
		return false;
	if (!link->peer_pid)
		link->peer_pid = weft_socket_peer_pid(link->socket);
	copied = process_vm_readv(link->peer_pid, local, WEFT_COUNT(local),
				  remote, WEFT_COUNT(remote), 0);
	/* A protected page says nothing about other buffers. */
	if (copied < 0 ? errno == EFAULT : (size_t)copied < len + sizeof(token))
		return false;
	if (copied > 0 && token == link->peer_token.value)
		return true;
	weft_shm_trace(link, "no cross-memory attach to process %d: %s",
		       (int)link->peer_pid,
		       copied < 0 ? strerror(errno) : "it has closed the link");
	link->peer_token.value = 0;
	return false;
}
