// SPDX-License-Identifier: BSD-3-Clause
/* Checking that Open MPI is the release that the components were built for. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/info/node.h"

#ifdef BUILT_FOR_OMPI

enum {
	NOT_FOUND = 127
};

enum fit {
	MISSING,
	FITS,
	DIFFERS,
	FOREIGN, /* another MPI, or a site's stub that points to srun */
	TIMED_OUT,
};

/*
 * Run "@mpirun --version", and leave the first line of its output in @line.
 * That reads "mpirun (Open MPI) 4.1.4", or has "(OpenRTE)" instead.
 */
static enum fit query_version(const char *mpirun, double limit, char *line,
			      size_t size)
{
	const double deadline = now() + limit;
	enum fit fit = FOREIGN;
	size_t len = 0;
	ssize_t more = 1;
	int ends[2], status;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC))
		die("cannot make a descriptor: %s; see 'ulimit -n'",
		    strerror(errno));
	child = start_child();
	if (!child) {
		dup2(ends[1], STDOUT_FILENO);
		dup2(ends[1], STDERR_FILENO);
		execlp(mpirun, mpirun, "--version", (char *)NULL);
		_exit(NOT_FOUND);
	}
	close(ends[1]);
	while (more > 0 && readable_by(ends[0], deadline)) {
		more = read(ends[0], line + len, size - 1 - len);
		len += more > 0 ? (size_t)more : 0;
	}
	close(ends[0]);
	status = end_child(child, deadline);
	line[len] = '\0';
	if (!len && status > 0 && WEXITSTATUS(status) == NOT_FOUND)
		return MISSING;
	if (strstr(line, "(Open MPI) ") || strstr(line, "(OpenRTE) "))
		fit = strstr(line, ") " BUILT_FOR_OMPI "\n") ? FITS : DIFFERS;
	else if (status < 0)
		fit = TIMED_OUT;
	line[strcspn(line, "\n")] = '\0';
	return fit;
}

void check_open_mpi(struct findings *found, double limit)
{
	char own[512], on_path[512];
	const enum fit own_fit =
		query_version(BUILT_FOR_MPIRUN, limit, own, sizeof(own));
	const enum fit path_fit =
		query_version("mpirun", limit, on_path, sizeof(on_path));
	struct finding finding = { FAILURE, .check = "open-mpi" };
	char state[1024];

	if (own_fit == DIFFERS) {
		finding.remedy = "build weft again for the Open MPI that is "
				 "there now";
		SET_TEXT(state, "but " BUILT_FOR_MPIRUN " says '%s'", own);
	} else if (path_fit == DIFFERS ||
		   (path_fit == FOREIGN && own_fit == FITS)) {
		finding.remedy = "put the folder of " BUILT_FOR_MPIRUN " first "
				 "on the PATH, or build weft for the other "
				 "with --with-ompi=PREFIX";
		SET_TEXT(state, "but the mpirun on the PATH says '%s'",
			 on_path);
	} else if (own_fit == TIMED_OUT || path_fit == TIMED_OUT) {
		finding.grade = WARNING;
		finding.remedy = "try it by hand; on a busy node, raise "
				 "--timeout";
		SET_TEXT(state, "but '%s --version' gave no answer in %g s",
			 own_fit == TIMED_OUT ? BUILT_FOR_MPIRUN : "mpirun",
			 limit);
	} else if (own_fit != FITS) {
		finding.grade = WARNING;
		finding.remedy = "install it on every node, unless only srun "
				 "starts jobs here";
		SET_TEXT(state, "but " BUILT_FOR_MPIRUN " is %s",
			 own_fit == MISSING ? "missing" : "not Open MPI's");
	} else {
		finding.grade = OK;
		SET_TEXT(state, "and %s fits",
			 path_fit == FITS ? "the mpirun on the PATH"
					  : BUILT_FOR_MPIRUN);
	}
	findings_add(found, finding, "built for " BUILT_FOR_OMPI ", %s", state);
}

#else

void check_open_mpi(struct findings *found, double limit)
{
	(void)limit;
	findings_add(found, FOUND(SKIPPED, .check = "open-mpi"),
		     "this weft was built without the components");
}

#endif
