// A DPDK program in C, with its own EAL and loop, that sends every message back in its mbuf:
//   c_echo_server --no-huge -m 256 --no-pci --no-shconf -- [--set KEY=VALUE]
#include <manaq/manaq.h>
#include <rte_eal.h>
#include <rte_mbuf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CLIENTS = 64, DEPTH = 8, BURST = 32 };

struct client {
  struct manaq_qp* qp;  // NULL while the place is free
  struct rte_mbuf* mbufs[DEPTH];
};

static struct client clients[MAX_CLIENTS];
static struct manaq_pd* pd;
static struct manaq_cq* cq;
static struct manaq_mempool* registered;
static volatile sig_atomic_t stopping;

static void stop(int number) { stopping = number; }

static void check(int error) {
  if (error != 0) rte_exit(EXIT_FAILURE, "%s\n", manaq_last_error());
}

// A request's wr_id names its mbuf.
static void receive_into(struct manaq_qp* qp, struct rte_mbuf* mbuf, uint64_t id) {
  rte_pktmbuf_reset(mbuf);
  const struct ibv_sge room = manaq_mempool_tailroom(registered, mbuf);
  const struct manaq_recv_wr request = {.wr_id = id, .sg_list = &room, .num_sge = 1};
  if (manaq_post_recv(qp, &request, 1).count != 1) manaq_disconnect(qp);
}

static void on_completion(const struct ibv_wc* done) {
  const struct client* client = &clients[done->wr_id / DEPTH];
  struct rte_mbuf* mbuf = client->mbufs[done->wr_id % DEPTH];
  if (done->status != IBV_WC_SUCCESS) {
    manaq_disconnect(client->qp);
  } else if (done->opcode == IBV_WC_SEND) {
    receive_into(client->qp, mbuf, done->wr_id);
  } else {
    rte_pktmbuf_append(mbuf, (uint16_t)done->byte_len);
    const struct ibv_sge data = manaq_mempool_data(registered, mbuf);
    const struct manaq_send_wr echo = {
        .wr_id = done->wr_id, .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND};
    if (manaq_post_send(client->qp, &echo, 1).count != 1) manaq_disconnect(client->qp);
  }
}

static void forget(struct client* client) {
  manaq_qp_destroy(client->qp);  // after this, the device leaves the mbufs alone
  client->qp = NULL;
}

static void admit(struct manaq_cm_request* request) {
  const struct manaq_qp_options queues = {
      .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .sq_sig_all = true};
  struct client* client = clients;
  while (client != clients + MAX_CLIENTS && client->qp != NULL) ++client;
  if (client == clients + MAX_CLIENTS || manaq_qp_create(pd, cq, cq, &queues, &client->qp) != 0) {
    manaq_reject(request, "full", 4);
    return;
  }
  for (unsigned i = 0; i < DEPTH; ++i)
    receive_into(client->qp, client->mbufs[i], (client - clients) * DEPTH + i);
  const struct manaq_cm_options options = {.user = client};
  if (manaq_accept(request, client->qp, &options) != 0) forget(client);
}

static void serve(struct manaq_context* context) {
  while (!stopping) {
    struct ibv_wc done[BURST];
    const size_t count = manaq_poll(cq, done, BURST);
    for (size_t i = 0; i < count; ++i) on_completion(&done[i]);

    struct manaq_cm_event event;
    if (!manaq_cm_poll(context, &event)) continue;
    if (event.type == MANAQ_CM_REQUEST) admit(event.request);
    if (event.type == MANAQ_CM_CLOSED) forget(event.user);
    if (event.type == MANAQ_CM_LISTENER_FAILED) rte_exit(EXIT_FAILURE, "%s\n", event.cause);
  }
}

int main(int argc, char** argv) {
  const int taken = rte_eal_init(argc, argv);
  if (taken < 0) rte_exit(EXIT_FAILURE, "cannot start the EAL\n");
  argc -= taken;
  struct manaq_config* config;
  check(manaq_config_create(&config));
  check(manaq_config_take_options(config, &argc, argv + taken));
  if (argc > 1) rte_exit(EXIT_FAILURE, "there is no option %s\n", argv[taken + 1]);

  struct rte_mempool* pool = rte_pktmbuf_pool_create("echo", MAX_CLIENTS * DEPTH, 0, 0,
                                                     RTE_PKTMBUF_HEADROOM + 4096, SOCKET_ID_ANY);
  for (unsigned i = 0; i < MAX_CLIENTS; ++i) {
    if (pool == NULL || rte_pktmbuf_alloc_bulk(pool, clients[i].mbufs, DEPTH) != 0)
      rte_exit(EXIT_FAILURE, "cannot allocate the mbufs\n");
  }

  struct manaq_device* device;
  struct manaq_context* context;
  struct manaq_listener* listener;
  check(manaq_device_open(config, &device));
  check(manaq_context_create(device, &context));
  check(manaq_pd_create(device, &pd));
  check(manaq_mempool_register(pd, pool, &registered));
  check(manaq_cq_create(context, MAX_CLIENTS * (DEPTH + 3), &cq));
  check(manaq_listen(context, NULL, 7471, 0, &listener));
  signal(SIGINT, stop);
  puts("listening");
  fflush(stdout);
  serve(context);

  for (unsigned i = 0; i < MAX_CLIENTS; ++i) forget(&clients[i]);
  manaq_listener_destroy(listener);
  manaq_cq_destroy(cq);
  manaq_mempool_destroy(registered);
  manaq_pd_destroy(pd);
  manaq_context_destroy(context);
  manaq_device_close(device);
  manaq_config_destroy(config);
  rte_mempool_free(pool);
  return rte_eal_cleanup();
}
