// SPDX-License-Identifier: BSD-3-Clause
/* hca-run: start a command on the double, and serve it until it ends. */
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "mlx5.h"

#define SECOND (1000000 * MICROSECOND)

enum {
	STATUS_USAGE = 2,
	STATUS_BROKEN = 125,
	STATUS_SIGNAL = 128
};

uint64_t now;
static bool breached;
static int log_fd = -1, listener, signals, poller;

void must(bool worked, const char *step)
{
	if (worked)
		return;
	fprintf(stderr, "hca-run: cannot %s: %m\n", step);
	exit(STATUS_BROKEN);
}

void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	must(memory, "allocate");
	return memory;
}

void breach(struct adapter *adapter, const char *format, ...)
{
	char text[HCA_MESSAGE];
	va_list args;

	if (adapter->halted)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "hca: breach in process %d: %s\n", (int)adapter->pid,
		text);
	breached = adapter->halted = true;
	/* 0 is a process of a PID namespace that we cannot see. */
	if (adapter->pid)
		kill(adapter->pid, SIGABRT);
}

void record(const struct adapter *adapter, unsigned int port,
	    const char *format, ...)
{
	char text[HCA_MESSAGE];
	va_list args;

	if (log_fd < 0)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(log_fd, "%d %s:%u %s\n", (int)adapter->pid, adapter->is.name,
		port, text);
}

static int usage(void)
{
	fputs("Usage: hca-run COMMAND...\n"
	      "       hca-run -e EVENT NAME[@NODE]:PORT [PID]\n"
	      "       hca-run -c [NAME[@NODE]]\n"
	      "EVENT is down, up, cut, mute, restore, fatal, remove, lid, "
	      "pkey, gid or sm.\n",
	      stderr);
	return STATUS_USAGE;
}

/* -e and -c, which ask a fabric that is running. */
static int control(int argc, char **argv)
{
	struct hca_counters counters;
	int err = -EINVAL;

	if (!strcmp(argv[0], "-e") && (argc == 3 || argc == 4)) {
		err = hca_inject(argv[1], argv[2],
				 argv[3] ? (pid_t)strtol(argv[3], NULL, 10)
					 : 0);
	} else if (!strcmp(argv[0], "-c") && argc <= 2) {
		err = hca_count(argv[1] ? argv[1] : "", &counters);
		if (!err)
			print_counters(STDOUT_FILENO, &counters);
	}
	if (err == -EINVAL)
		return usage();
	errno = -err;
	must(!err, "ask the fabric that HCA_FABRIC names");
	return 0;
}

static _Noreturn void run_command(char **argv)
{
	const char *others = getenv("LD_PRELOAD");
	const char *driver = getenv("HCA_DRIVER");
	char *preload;

	if (driver && strcmp(driver, "mlx5") != 0) {
		fprintf(stderr,
			"hca-run: HCA_DRIVER is '%s'; make it mlx5, or unset "
			"it\n",
			driver);
		_exit(STATUS_USAGE);
	}
	must(asprintf(&preload, "%s/%s.so%s%s", LIBRARY_PATH,
		      driver ? driver : "hca", others ? ":" : "",
		      others ? others : "") > 0,
	     "allocate");
	setenv("LD_PRELOAD", preload, 1);
	execvp(argv[0], argv);
	fprintf(stderr, "hca-run: cannot run %s: %m\n", argv[0]);
	_exit(STATUS_BROKEN);
}

static int remove_entry(const char *path, const struct stat *status, int type,
			struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

static void remove_folder(void)
{
	nftw(hca_folder(), remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static pid_t start(char **argv)
{
	const pid_t parent = getpid();
	sigset_t set, before;
	pid_t child;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, &before);
	signals = signalfd(-1, &set, SFD_CLOEXEC);
	child = fork();
	must(signals >= 0 && child >= 0, "start the command");
	if (child)
		return child;
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) || getppid() != parent)
		_exit(STATUS_BROKEN);
	run_command(argv);
}

/* Hardware does not queue for a core behind the processes that poll it. */
static void become_prompt(void)
{
	const struct sched_param lowest = { .sched_priority = 1 };
	struct rlimit files;

	sched_setscheduler(0, SCHED_FIFO, &lowest);
	prctl(PR_SET_TIMERSLACK, 1);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static void watch(int fd, void *what)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = what };

	must(!epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "watch a socket");
}

static void read_clock(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * SECOND + time.tv_nsec;
}

static void run(struct qp *qp)
{
	const bool more = mlx5_fetch_sends(qp);
	const uint64_t retired = qp->retired;

	qp->wake_at = NEVER;
	qp->sends.ring->signal = 0;
	if (qp->attr.qp_state == IBV_QPS_ERR)
		flush(qp);
	else if (qp->type == IBV_QPT_RC)
		run_connected(qp);
	else
		run_datagrams(qp);
	if (more && qp->retired != retired)
		qp->wake_at = now;
}

/* Return: when next to run. */
static uint64_t run_adapters(void)
{
	uint64_t next = mlx5_next_poll();

	weft_list_for_each(node, &queue_pairs) {
		struct qp *qp = qp_at(node);

		if (adapter_of(qp)->halted)
			continue;
		if (qp->wake_at <= now)
			run(qp);
		next = weft_min(next, qp->wake_at);
	}
	return next;
}

/* Return: the child's exit status, or -1 if it still runs. */
static int on_signal(pid_t child)
{
	struct signalfd_siginfo info;
	int status;

	must(read(signals, &info, sizeof(info)) > 0, "read a signal");
	if (info.ssi_signo != SIGCHLD)
		kill(child, (int)info.ssi_signo);
	if (waitpid(child, &status, WNOHANG) != child)
		return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status)
				 : STATUS_SIGNAL + WTERMSIG(status);
}

/* Return: how many descriptors were ready. */
static int turn(uint64_t until, pid_t child, int *status)
{
	struct epoll_event events[64];
	struct timespec wait = { 0 };
	int count;

	read_clock();
	if (until > now)
		wait = (struct timespec){ (time_t)((until - now) / SECOND),
					  (long)((until - now) % SECOND) };
	count = epoll_pwait2(poller, events, WEFT_COUNT(events),
			     until == NEVER ? NULL : &wait, NULL);
	must(count >= 0 || errno == EINTR, "wait");
	read_clock();
	/* No command overtakes a doorbell that was rung before it. */
	if (mlx5_hear_doorbells() && count > 0)
		run_adapters();
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &listener) {
			const int fd =
				accept4(listener, NULL, NULL, SOCK_CLOEXEC);

			must(fd >= 0, "accept");
			watch(fd, open_adapter(fd));
		} else if (events[i].data.ptr != &signals) {
			serve(events[i].data.ptr);
		} else {
			*status = on_signal(child);
			if (*status >= 0)
				epoll_ctl(poller, EPOLL_CTL_DEL, signals, NULL);
		}
	}
	return count;
}

/* Return: false if another hca-run holds it. One that was killed does not. */
static bool claim_folder(void)
{
	const char *folder = hca_folder();
	int fd;

	must(!mkdir(folder, 0700) || errno == EEXIST,
	     "make the fabric's folder");
	fd = open(folder, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	must(fd >= 0, "open the fabric's folder");
	if (flock(fd, LOCK_EX | LOCK_NB))
		return false;
	/* The command's processes may become other users. */
	must(!fchmod(fd, 01777), "own the fabric's folder");
	atexit(remove_folder);
	return true;
}

static void open_listener(void)
{
	const struct sockaddr_un address = hca_address();

	unlink(address.sun_path);
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	must(!bind(listener, (const struct sockaddr *)&address,
		   sizeof(address)) &&
		     !chmod(address.sun_path, 0666) &&
		     !listen(listener, SOMAXCONN),
	     "open the fabric");
}

static void name_fabric(void)
{
	char name[32];

	read_clock();
	snprintf(name, sizeof(name), "%d-%zx", (int)getpid(), (size_t)now);
	setenv("HCA_FABRIC", name, 0);
	errno = EINVAL;
	must(!strchr(hca_folder() + strlen("/tmp/"), '/'),
	     "use an HCA_FABRIC that has a slash");
}

int main(int argc, char **argv)
{
	const char *log = getenv("HCA_LOG");
	int status = -1;
	pid_t child;

	if (argc < 2)
		return usage();
	if (argv[1][0] == '-')
		return control(argc - 1, argv + 1);
	name_fabric();
	if (!claim_folder())
		run_command(argv + 1);
	open_listener();
	if (log) {
		log_fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
			      0644);
		must(log_fd >= 0, "open HCA_LOG");
	}
	child = start(argv + 1);
	signal(SIGPIPE, SIG_IGN);
	become_prompt();
	open_wire();
	poller = epoll_create1(EPOLL_CLOEXEC);
	watch(listener, &listener);
	watch(signals, &signals);
	while (status < 0)
		turn(run_adapters(), child, &status);
	/* The last devices to close have yet to be recorded. */
	while (turn(0, child, &status) > 0)
		;
	if (log)
		record_cards(log_fd);
	return breached ? STATUS_SIGNAL + SIGABRT : status;
}
