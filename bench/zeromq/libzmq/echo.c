// The echo server on libzmq, for messages of one frame. Build it with: cc -O2 -pthread echo.c -lzmq

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ZMQ_BUILD_DRAFT_API
#include <zmq.h>

static const char *mechanism;
static int batch_kib = 8; // in one read or write

static void fail(const char *what, const char *cause) {
    fprintf(stderr, "%s: %s\n", what, cause);
    exit(1);
}

static int check(int result, const char *what) {
    if (result < 0) fail(what, zmq_strerror(zmq_errno()));
    return result;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    if (!value) fail(name, "not set");
    return value;
}

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }

static void set_int(void *socket, int option, int value) {
    check(zmq_setsockopt(socket, option, &value, sizeof value), "set an option");
}

// authenticate answers libzmq's requests to check credentials (RFC 27).
static void *authenticate(void *zap) {
    enum { REQUEST_ID = 1, CREDENTIALS = 6, FRAMES = 8, FRAME_BYTES = 256 };
    for (;;) {
        char frames[FRAMES][FRAME_BYTES] = {0}, key[41];
        int more = 1;
        size_t size = sizeof more;
        for (int i = 0; more && i < FRAMES; i++) {
            check(zmq_recv(zap, frames[i], FRAME_BYTES - 1, 0), "receive");
            zmq_getsockopt(zap, ZMQ_RCVMORE, &more, &size);
        }
        bool admitted = is(mechanism, "PLAIN")
            ? is(frames[CREDENTIALS], "bench") && is(frames[CREDENTIALS + 1], setting("ECHO_PASSWORD"))
            : is(zmq_z85_encode(key, (uint8_t *)frames[CREDENTIALS], 32), setting("ECHO_CLIENT_KEY"));
        const char *reply[] = {"1.0", frames[REQUEST_ID], admitted ? "200" : "400", "", "", ""};
        for (int i = 0; i < 6; i++) check(zmq_send(zap, reply[i], strlen(reply[i]), i < 5 ? ZMQ_SNDMORE : 0), "send");
    }
    return NULL;
}

static void *bound(void *context, int type) {
    void *socket = zmq_socket(context, type);
    set_int(socket, ZMQ_SNDHWM, atoi(setting("ECHO_HWM")));
    set_int(socket, ZMQ_RCVHWM, atoi(setting("ECHO_HWM")));
    // As in Raftwood's layer. A libzmq that was built without drafts refuses these.
    const int batch = 64 << 10;
    zmq_setsockopt(socket, ZMQ_IN_BATCH_SIZE, &batch, sizeof batch);
    if (zmq_setsockopt(socket, ZMQ_OUT_BATCH_SIZE, &batch, sizeof batch) == 0) batch_kib = batch >> 10;
    if (type == ZMQ_SUB) check(zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0), "subscribe");
    if (is(mechanism, "PLAIN")) {
        set_int(socket, ZMQ_PLAIN_SERVER, 1);
    } else if (is(mechanism, "CURVE")) {
        const char *secret = setting("ECHO_SECRET_KEY");
        set_int(socket, ZMQ_CURVE_SERVER, 1);
        check(zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret, strlen(secret)), "ECHO_SECRET_KEY");
    } else if (!is(mechanism, "NULL")) {
        fail(mechanism, "unknown mechanism");
    }
    check(zmq_bind(socket, "tcp://127.0.0.1:*"), "bind");
    return socket;
}

static void print_endpoint(void *socket) {
    char endpoint[64];
    size_t size = sizeof endpoint;
    check(zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, endpoint, &size), "get the endpoint");
    printf("%s ", endpoint);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage", "echo PATTERN MECHANISM");
    mechanism = argv[2];
    void *context = zmq_ctx_new(), *zap = zmq_socket(context, ZMQ_REP), *in = NULL, *out = NULL;
    check(zmq_bind(zap, "inproc://zeromq.zap.01"), "bind");
    pthread_t thread;
    pthread_create(&thread, NULL, authenticate, zap);

    if (is(argv[1], "req-rep")) in = out = bound(context, ZMQ_REP);
    else if (is(argv[1], "pair")) in = out = bound(context, ZMQ_PAIR);
    else if (is(argv[1], "push-pull")) in = bound(context, ZMQ_PULL), out = bound(context, ZMQ_PUSH);
    else if (is(argv[1], "pub-sub")) in = bound(context, ZMQ_SUB), out = bound(context, ZMQ_PUB);
    else fail(argv[1], "unknown pattern");
    print_endpoint(in);
    print_endpoint(out);
    int major, minor, patch;
    zmq_version(&major, &minor, &patch);
    printf("libzmq %d.%d.%d, in reads and writes of %d KiB\n", major, minor, patch, batch_kib);
    fflush(stdout);

    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (;;) {
        check(zmq_msg_recv(&frame, in, 0), "receive");
        check(zmq_msg_send(&frame, out, 0), "send");
    }
}
