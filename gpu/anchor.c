// SPDX-License-Identifier: BSD-3-Clause
/*
 * The dynamic linker appends each library to its link_map list, so the last
 * library's l_next is NULL until another is loaded. Testing that pointer
 * detects a dlopen() at the cost of one load.
 *
 * The link_map entry is freed when its library is unloaded, and the program may
 * unload its own libraries at any time. So weft loads an empty library of its
 * own, the anchor, and watches that entry. Workers share one anchor: otherwise
 * each new anchor would look like a new library to the other workers.
 */
#include "gpu/anchor.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fork.h"
#include "core/util.h"

struct weft_anchor {
	void *library;
	struct link_map *map;
	int fd; /* stays open, since debuggers read a library by its name */
	unsigned int users;
};

struct image {
	ElfW(Ehdr) header;
	ElfW(Phdr) segments[3];
	ElfW(Dyn) dynamic[5];
	ElfW(Sym) symbols[1];
	char strings[1];
};

/*
 * Never held across a call into the dynamic linker. A library's constructor
 * runs with the linker's lock held and may call weft, which would deadlock.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_anchor *newest;

static void reset_in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	newest = NULL;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

/*
 * Write an ELF library with no code or symbols, for the architecture of @own.
 */
static bool write_image(int fd, const ElfW(Ehdr) * own)
{
	const size_t dynamic = offsetof(struct image, dynamic);
	struct image image = {
		.header = { .e_type = ET_DYN,
			    .e_machine = own->e_machine,
			    .e_version = EV_CURRENT,
			    .e_phoff = offsetof(struct image, segments),
			    .e_flags = own->e_flags,
			    .e_ehsize = sizeof(image.header),
			    .e_phentsize = sizeof(image.segments[0]),
			    .e_phnum = WEFT_COUNT(image.segments) },
		.segments = {
			{ .p_type = PT_LOAD,
			  .p_flags = PF_R | PF_W,
			  .p_filesz = sizeof(image),
			  .p_memsz = sizeof(image),
			  .p_align = (size_t)sysconf(_SC_PAGESIZE) },
			{ .p_type = PT_DYNAMIC,
			  .p_flags = PF_R | PF_W,
			  .p_offset = dynamic,
			  .p_vaddr = dynamic,
			  .p_filesz = sizeof(image.dynamic),
			  .p_memsz = sizeof(image.dynamic) },
			/* Without it, every stack would become executable. */
			{ .p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W },
		},
		.dynamic = {
			{ DT_SYMTAB, { offsetof(struct image, symbols) } },
			{ DT_SYMENT, { sizeof(image.symbols[0]) } },
			{ DT_STRTAB, { offsetof(struct image, strings) } },
			{ DT_STRSZ, { sizeof(image.strings) } },
		},
	};
	char bytes[sizeof(image)] = { 0 };

	memcpy(image.header.e_ident, own->e_ident, EI_NIDENT);
	/* All but the padding. */
	memcpy(bytes, &image, offsetof(struct image, strings));
	return write(fd, bytes, sizeof(bytes)) == sizeof(bytes);
}

static void unload_anchor(struct weft_anchor *anchor)
{
	if (anchor->library)
		dlclose(anchor->library);
	weft_fd_close(&anchor->fd);
	free(anchor);
}

static struct weft_anchor *load_anchor(void)
{
	struct weft_anchor *anchor = calloc(1, sizeof(*anchor));
	char self[16] = "", name[48];
	Dl_info own;

	if (!anchor)
		return NULL;
	anchor->users = 1;
	anchor->fd = weft_fd_private(memfd_create("weft-anchor", MFD_CLOEXEC));
	/*
	 * Name the file by pid, since a debugger would resolve /proc/self to
	 * itself. Take the pid from /proc: in a PID namespace, getpid() may
	 * differ.
	 */
	if (anchor->fd >= 0 && dladdr(&lock, &own) &&
	    write_image(anchor->fd, own.dli_fbase) &&
	    readlink("/proc/self", self, sizeof(self) - 1) > 0) {
		snprintf(name, sizeof(name), "/proc/%s/fd/%d", self,
			 anchor->fd);
		anchor->library = dlopen(name, RTLD_LAZY);
	}
	if (anchor->library &&
	    !dlinfo(anchor->library, RTLD_DI_LINKMAP, &anchor->map))
		return anchor;
	unload_anchor(anchor);
	return NULL;
}

void *const *weft_anchor_next_link(const struct weft_anchor *anchor)
{
	return (void *const *)&anchor->map->l_next;
}

struct weft_anchor *weft_anchor_get(void)
{
	struct weft_anchor *anchor = NULL;

	pthread_mutex_lock(&lock);
	if (newest &&
	    !__atomic_load_n(weft_anchor_next_link(newest), __ATOMIC_RELAXED)) {
		anchor = newest;
		anchor->users++;
	}
	pthread_mutex_unlock(&lock);
	if (anchor)
		return anchor;
	anchor = load_anchor();
	pthread_mutex_lock(&lock);
	newest = anchor;
	pthread_mutex_unlock(&lock);
	return anchor;
}

void weft_anchor_put(struct weft_anchor *anchor)
{
	bool unused;

	if (!anchor)
		return;
	pthread_mutex_lock(&lock);
	unused = !--anchor->users;
	if (unused && newest == anchor)
		newest = NULL;
	pthread_mutex_unlock(&lock);
	if (unused)
		unload_anchor(anchor);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
	(void)size;
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

unsigned long long weft_libraries_loaded(void)
{
	unsigned long long count = 0;

	dl_iterate_phdr(read_load_count, &count);
	return count;
}
