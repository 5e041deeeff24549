// SPDX-License-Identifier: BSD-3-Clause
/* Checking what the kernel allows a job's processes. */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/info/advice.h"
#include "tools/info/node.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#define UNNEEDED "no path in use registers memory"

/*
 * Warn below this 'ulimit -l'. Weft needs far less, but must then keep evicting
 * and re-registering a job's buffers.
 */
#define AMPLE_LOCKED_KIB (UINTMAX_C(1) << 20)

void check_memlock(struct findings *found, const struct pinning *pinning)
{
	struct finding finding = { OK, .check = "memlock" };
	struct rlimit limit = { 0 };
	const char *effect = "";
	char amount[32] = "unlimited";

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur != RLIM_INFINITY)
		SET_TEXT(amount, "%ju KiB", (uintmax_t)limit.rlim_cur / 1024);
	if (!pinning->needed) {
		finding.grade = SKIPPED;
		effect = "; " UNNEEDED;
	} else if (pinning->copied ||
		   limit.rlim_cur / 1024 < AMPLE_LOCKED_KIB) {
		finding.grade = WARNING;
		finding.remedy = MEMLOCK_REMEDY;
		effect = pinning->copied
				 ? "; a long message could not be registered, "
				   "and was copied"
				 : "; long messages beyond that will be copied";
	}
	findings_add(found, finding, "'ulimit -l' is %s%s", amount, effect);
}

/* Return: zero, or why the call is refused. */
static int try_userfaultfd(void)
{
	long fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL) /* before Linux 5.11 */
		fd = syscall(SYS_userfaultfd, O_CLOEXEC);
	if (fd < 0)
		return errno;
	close((int)fd);
	return 0;
}

void check_userfaultfd(struct findings *found, const struct pinning *pinning)
{
	const int err = try_userfaultfd();
	const char *size = setting_value("WEFT_CACHE_LIMIT");
	struct finding finding = { WARNING, .check = "userfaultfd" };
	const char *effect = "long messages are slower, as no registration is "
			     "cached";

	if (pinning->cached) {
		finding.grade = OK;
		effect = "registrations are cached";
	} else if (!pinning->needed) {
		finding.grade = SKIPPED;
		effect = UNNEEDED;
	} else if (err) {
		finding.remedy = "allow the call in the container's seccomp "
				 "profile; before Linux 5.11, set "
				 "vm.unprivileged_userfaultfd=1";
	} else if (!pinning->tried || pinning->copied || (size && *size)) {
		finding.grade = SKIPPED;
		effect = "the transfers did not show whether it works";
	} else {
		finding.remedy = "use a kernel whose userfaultfd has "
				 "write-protect mode";
	}
	findings_add(found, finding, "%s%s; %s", err ? "refused: " : "allowed",
		     err ? strerror(err) : "", effect);
}

/* Return: zero, or an errno. After fork(), @word has one address in both. */
static int touch_sibling(pid_t sibling, uint64_t *word)
{
	uint64_t copy = ~*word;
	const struct iovec ours = { &copy, sizeof(copy) };
	const struct iovec theirs = { word, sizeof(*word) };

	if (process_vm_readv(sibling, &ours, 1, &theirs, 1, 0) < 0 ||
	    process_vm_writev(sibling, &ours, 1, &theirs, 1, 0) < 0)
		return errno;
	return copy == *word ? 0 : EIO;
}

/*
 * Test cross-memory attach between two sibling processes, as ranks are. A test
 * from parent to child could pass where ranks fail, since Yama allows that.
 */
void check_cma(struct findings *found, double limit)
{
	uint64_t word = (uint64_t)getpid();
	const pid_t target = start_child();
	pid_t reader;
	int status;

	if (!target)
		for (;;)
			pause();
	reader = start_child();
	if (!reader)
		_exit(touch_sibling(target, &word));
	status = end_child(reader, now() + limit);
	end_child(target, 0);
	waitpid(target, NULL, 0);
	if (!status) {
		findings_add(found, FOUND(OK, .check = "cma"),
			     "sibling processes may copy each other's memory");
		return;
	}
	findings_add(
		found, FOUND(SKIPPED, .check = "cma"),
		"sibling processes cannot copy each other's memory: %s; "
		"weft does without, but a sender that computes must "
		"then be interrupted; kernel.yama.ptrace_scope=0 allows it",
		status > 0 && WIFEXITED(status) ? strerror(WEXITSTATUS(status))
						: "the call does not return");
}
