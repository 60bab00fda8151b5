// Posts and polls from C, one request a call, and prints how many calls it made. instructions.py
// counts what they execute beyond the C++ methods.
#include <manaq/manaq.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 1000 };

static void require(bool holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "c_calls: %s\n", otherwise);
  exit(1);
}

static void check(int error) { require(error == 0, manaq_last_error()); }

int main(void) {
  struct manaq_config* config;
  struct manaq_device* device;
  struct manaq_context* context;
  struct manaq_pd* pd;
  struct manaq_cq* cq;
  struct manaq_qp* qp;
  struct manaq_mr* mr;
  check(manaq_config_create(&config));
  check(manaq_config_set(config, "port.kind", "none"));
  check(manaq_device_open(config, &device));
  check(manaq_context_create(device, &context));
  check(manaq_pd_create(device, &pd));
  check(manaq_cq_create(context, 256, &cq));
  check(manaq_qp_create(pd, cq, cq, NULL, &qp));
  check(manaq_mr_allocate(pd, 128, IBV_ACCESS_LOCAL_WRITE, &mr));
  check(manaq_qp_connect(qp, manaq_device_address(device, 0), manaq_qp_number(qp), NULL));

  const struct ibv_sge from = manaq_mr_sge(mr, 0, 64);
  const struct ibv_sge to = manaq_mr_sge(mr, 64, 64);
  const struct manaq_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND};
  const struct manaq_recv_wr receive = {.sg_list = &to, .num_sge = 1};
  unsigned polls = 0;
  for (unsigned round = 0; round < ROUNDS; ++round) {
    require(manaq_post_recv(qp, &receive, 1).count == 1, "a receive was refused");
    require(manaq_post_send(qp, &send, 1).count == 1, "a send was refused");
    struct ibv_wc done;
    for (++polls; manaq_poll(cq, &done, 1) == 0;) ++polls;
    require(done.status == IBV_WC_SUCCESS, manaq_wc_str(&done));
  }
  printf("{\"manaq_post_send\": %d, \"manaq_post_recv\": %d, \"manaq_poll\": %u}\n", ROUNDS, ROUNDS,
         polls);

  manaq_qp_destroy(qp);
  manaq_mr_destroy(mr);
  manaq_cq_destroy(cq);
  manaq_pd_destroy(pd);
  manaq_context_destroy(context);
  manaq_device_close(device);
  manaq_config_destroy(config);
  return 0;
}
