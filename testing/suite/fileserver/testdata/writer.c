/* Usage: writer FILE|nfs://URL STOPFILE
 *
 * Opens a file once and appends numbered records until STOPFILE exists, printing
 * each number when the server has acknowledged it as stable. A URL is reached
 * through libnfs; a FILE is locked first. Any error ends the program.
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <nfsc/libnfs.h>

enum { record_size = 16 };

static struct nfs_context *nfs;
static struct nfsfh *handle;
static int fd;

static void require(int ok, const char *what)
{
	if (!ok) {
		printf("failed: %s: %s\n", what, nfs ? nfs_get_error(nfs) : strerror(errno));
		exit(1);
	}
}

static void open_url(const char *text)
{
	nfs = nfs_init_context();
	struct nfs_url *url = nfs_parse_url_full(nfs, text);
	require(url != NULL, "url");
	require(nfs_mount(nfs, url->server, url->path) == 0, "mount");
	require(nfs_create(nfs, url->file, O_WRONLY | O_SYNC, 0644, &handle) == 0, "create");
	nfs_set_autoreconnect(nfs, -1);
	nfs_set_timeout(nfs, 120 * 1000);
}

/* libnfs never resends by itself, so only a probe finds that the server has changed. */
static void keep_alive(int socket)
{
	int one = 1, probes = 100;
	setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &one, sizeof one);
	setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &one, sizeof one);
	setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &one, sizeof one);
	setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	require(argc == 3, "arguments");
	if (strncmp(argv[1], "nfs://", 6) == 0) {
		open_url(argv[1]);
	} else {
		struct flock whole = {.l_type = F_WRLCK};
		require((fd = open(argv[1], O_WRONLY | O_CREAT, 0644)) >= 0, "open");
		require(fcntl(fd, F_SETLK, &whole) == 0, "lock");
	}
	for (long n = 0; access(argv[2], F_OK) != 0; n++, usleep(50 * 1000)) {
		char record[32];
		snprintf(record, sizeof record, "%015ld\n", n);
		if (nfs) {
			keep_alive(nfs_get_fd(nfs));
			require(nfs_pwrite(nfs, handle, n * record_size, record_size, record) == record_size, "write");
		} else {
			require(pwrite(fd, record, record_size, n * record_size) == record_size && fsync(fd) == 0, "write");
		}
		fputs(record, stdout);
	}
	require((nfs ? nfs_close(nfs, handle) : close(fd)) == 0, "close");
	puts("closed");
	return 0;
}
