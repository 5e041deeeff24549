// SPDX-License-Identifier: BSD-3-Clause
/*
 * The dynamic linker appends each library to a public list, so the newest one's
 * link to the next is NULL until something is loaded. That link goes when its
 * library does, and the program's libraries are not ours to keep. So weft loads
 * an empty one, the anchor. Workers share it, or each would displace the last.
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

/* Never held across a call to the linker, whose lock a constructor holds. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_anchor *newest;

static void reset(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	newest = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset);
}

/* A library without code or symbols, for the machine that @own is for. */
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

static void unload(struct weft_anchor *anchor)
{
	if (anchor->library)
		dlclose(anchor->library);
	weft_fd_close(&anchor->fd);
	free(anchor);
}

static struct weft_anchor *load(void)
{
	struct weft_anchor *anchor = calloc(1, sizeof(*anchor));
	char self[16] = "", name[48];
	Dl_info own;

	if (!anchor)
		return NULL;
	anchor->users = 1;
	anchor->fd = weft_fd_private(memfd_create("weft-anchor", MFD_CLOEXEC));
	/* A debugger has its own "self", and getpid() may not be /proc's. */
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
	unload(anchor);
	return NULL;
}

void *const *weft_anchor_sign(const struct weft_anchor *anchor)
{
	return (void *const *)&anchor->map->l_next;
}

struct weft_anchor *weft_anchor_get(void)
{
	struct weft_anchor *anchor = NULL;

	pthread_mutex_lock(&lock);
	if (newest &&
	    !__atomic_load_n(weft_anchor_sign(newest), __ATOMIC_RELAXED)) {
		anchor = newest;
		anchor->users++;
	}
	pthread_mutex_unlock(&lock);
	if (anchor)
		return anchor;
	anchor = load();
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
		unload(anchor);
}

static int note_loads(struct dl_phdr_info *info, size_t size, void *count)
{
	(void)size;
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

unsigned long long weft_libraries_loaded(void)
{
	unsigned long long count = 0;

	dl_iterate_phdr(note_loads, &count);
	return count;
}
