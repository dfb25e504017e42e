// The provider as a guest in somebody else's process.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "harness.h"

static void exchange(struct node *a, struct node *b, size_t length, int rounds)
{
	char *out = new_pattern(length, 1), *in = malloc(length);
	for (int i = 0; i < rounds; i++) {
		OK(fi_recv(b->ep, memset(in, 0, length), length, NULL, 0, NULL));
		OK(fi_send(a->ep, out, length, NULL, 0, NULL));
		for (int done = 0; done < 2;) {
			struct fi_cq_tagged_entry entry;
			done += (fi_cq_read(a->cq, &entry, 1) == 1) + (fi_cq_read(b->cq, &entry, 1) == 1);
		}
		CHECK(is_pattern(in, length, 1));
	}
}

static void *handler_of(int number)
{
	struct sigaction action;
	sigaction(number, NULL, &action);
	return action.sa_handler;
}

SCENARIO(an_unused_provider_changes_nothing)
{
	unsetenv("FI_UET_BIND");
	unsetenv("FI_UET_LINK");
	unsetenv("FI_PROVIDER");
	void *before[NSIG];
	for (int i = 1; i <= SIGSYS; i++)
		before[i] = handler_of(i);
	struct fi_info *hints = new_hints(FI_MSG), *info;
	hints->fabric_attr->prov_name = "uet";
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	setenv("FI_UET_LINK", "udp", 1);
	hints->fabric_attr->prov_name = "tcp";
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	EQUAL(count_threads(), 1);
	for (int i = 1; i <= SIGSYS; i++)
		EQUAL(handler_of(i), before[i]);
}

static volatile sig_atomic_t alarms, alarms_elsewhere;

static void on_alarm(int number)
{
	volatile long scratch[(64 << 10) / sizeof(long)]; // far more than a goroutine's stack starts with
	for (size_t i = 0; i < count_of(scratch); i++)
		scratch[i] = -1;
	alarms++;
	alarms_elsewhere += gettid() != getpid();
}

SCENARIO(the_hosts_signals_stay_the_hosts)
{
	signal(SIGPIPE, SIG_IGN);
	struct node a = {0}, b = {0};
	open_pair(&a, &b);
	EQUAL(handler_of(SIGPIPE), SIG_IGN);
	EQUAL(handler_of(SIGURG), SIG_DFL);

	signal(SIGALRM, on_alarm); // without SA_ONSTACK
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL));
	while (alarms < 2000)
		exchange(&a, &b, 100000, 10);
	EQUAL(alarms_elsewhere, 0);
}

static void on_fault(int number)
{
	_exit(0);
}

SCENARIO(the_hosts_faults_reach_its_handler)
{
	signal(SIGSEGV, on_fault);
	struct node a = {0}, b = {0};
	open_pair(&a, &b);
	exchange(&a, &b, 8, 1);
	*(volatile int *)a.fabric->fid.context = 1; // NULL
	CHECK(false);
}

SCENARIO(a_forked_child_fails_calls_and_exits)
{
	struct node a = {0}, b = {0};
	open_pair(&a, &b);
	char *in = malloc(16 * MIB);
	OK(fi_recv(b.ep, in, 16 * MIB, NULL, 0, NULL));
	OK(fi_send(a.ep, new_pattern(16 * MIB, 1), 16 * MIB, NULL, 0, NULL));
	pid_t child = fork();
	if (child == 0) {
		EQUAL(fi_send(a.ep, "", 1, NULL, 0, NULL), -FI_EOPBADSTATE);
		EQUAL(fi_cq_read(a.cq, NULL, 0), -FI_EOPBADSTATE);
		EQUAL(fi_close(&a.ep->fid), -FI_EOPBADSTATE);
		exit(0);
	}
	int status;
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
	expect(&b, NULL);
	CHECK(is_pattern(in, 16 * MIB, 1));
}

static long context_switches(void)
{
	struct rusage usage;
	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_nvcsw;
}

static double cpu_seconds(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}

static void *send_later(void *node)
{
	usleep(100000);
	OK(fi_inject(((struct node *)node)->ep, "x", 1, 0));
	return NULL;
}

SCENARIO(a_blocking_read_sleeps_until_a_message_comes)
{
	struct node a = {0}, b = {.wait = FI_WAIT_UNSPEC};
	open_pair(&a, &b);
	exchange(&a, &b, 8, 1);
	char in;
	struct fi_cq_tagged_entry entry;
	OK(fi_recv(b.ep, &in, 1, NULL, 0, &in));
	double start = cpu_seconds();
	long switches = context_switches();
	EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, 1000), -FI_EAGAIN);
	CHECK(cpu_seconds() - start < 0.2);
	CHECK(context_switches() - switches < 500);

	pthread_t sender;
	pthread_create(&sender, NULL, send_later, &a);
	EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), 1);
	EQUAL(entry.op_context, &in);
	pthread_join(sender, NULL);
	OK(fi_cq_signal(b.cq));
	EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	close_node(&b);
}

SCENARIO(a_wait_descriptor_becomes_readable)
{
	struct node a = {0}, b = {.wait = FI_WAIT_FD};
	open_pair(&a, &b);
	struct pollfd waited = {.events = POLLIN};
	struct fid *cq = &b.cq->fid;
	OK(fi_control(cq, FI_GETWAIT, &waited.fd));
	for (int i = 0; i < 3; i++) {
		OK(fi_recv(b.ep, NULL, 0, NULL, 0, NULL));
		OK(fi_trywait(b.fabric, &cq, 1));
		EQUAL(poll(&waited, 1, 0), 0);
		OK(fi_inject(a.ep, NULL, 0, 0));
		EQUAL(poll(&waited, 1, -1), 1);
		EQUAL(fi_trywait(b.fabric, &cq, 1), -FI_EAGAIN);
		expect(&b, NULL);
	}
	close_node(&b);
}

enum { THREADS = 4, ROUNDS = 500 };

struct worker {
	pthread_t thread;
	struct node *node;
	_Atomic int completions;
};

// Each thread talks to itself through one shared endpoint, and reads the others' completions.
static void *work(void *argument)
{
	struct worker *self = argument;
	struct node *node = self->node;
	for (int i = 0; i < ROUNDS; i++) {
		int in = -1;
		POST(node, fi_trecv(node->ep, &in, sizeof(in), NULL, 0, (uintptr_t)self, 0, self));
		POST(node, fi_tsend(node->ep, &i, sizeof(i), NULL, 0, (uintptr_t)self, self));
		while (self->completions < 2 * (i + 1)) {
			struct fi_cq_tagged_entry entry;
			if (fi_cq_sread(node->cq, &entry, 1, NULL, 1) == 1)
				((struct worker *)entry.op_context)->completions++;
		}
		EQUAL(in, i);
	}
	return NULL;
}

SCENARIO(threads_share_an_endpoint)
{
	struct node node = {.wait = FI_WAIT_UNSPEC};
	open_node(&node);
	introduce(&node, &node);
	struct worker workers[THREADS] = {0};
	for (int i = 0; i < THREADS; i++) {
		workers[i].node = &node;
		pthread_create(&workers[i].thread, NULL, work, &workers[i]);
	}
	for (int i = 0; i < THREADS; i++) {
		pthread_join(workers[i].thread, NULL);
		EQUAL(workers[i].completions, 2 * ROUNDS);
	}
	close_node(&node);
}
