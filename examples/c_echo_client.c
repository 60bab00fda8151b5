// Greets an echo server, from C, and prints the reply:
//   cc c_echo_client.c $(pkg-config --cflags --libs manaq)
#include <manaq/manaq.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char* text) {
  fprintf(stderr, "%s\n", text);
  exit(1);
}

static void check(int error) {
  if (error != 0) fail(manaq_last_error());
}

static struct manaq_device* open_device(int argc, char** argv) {
  struct manaq_config* config;
  struct manaq_device* device;
  check(manaq_config_create(&config));
  check(manaq_config_set(config, "device.addresses", "auto"));
  check(manaq_config_set(config, "device.reserved", "192.0.2.1"));  // the server may start later
  check(manaq_config_take_options(config, &argc, argv));
  if (argc > 1) fail("the options are --config, --set, --profile and --device");
  check(manaq_device_open(config, &device));
  manaq_config_destroy(config);
  return device;
}

int main(int argc, char** argv) {
  struct manaq_device* device = open_device(argc, argv);
  struct manaq_context* context;
  struct manaq_pd* pd;
  struct manaq_cq* cq;
  struct manaq_qp* qp;
  struct manaq_mr* mr;
  char text[64] = "hello";
  check(manaq_context_create(device, &context));
  check(manaq_pd_create(device, &pd));
  check(manaq_cq_create(context, 256, &cq));
  check(manaq_qp_create(pd, cq, cq, NULL, &qp));
  check(manaq_mr_register(pd, text, sizeof text, IBV_ACCESS_LOCAL_WRITE, &mr));

  struct manaq_cm_event event;
  check(manaq_connect(qp, "192.0.2.1", 7471, NULL));
  while (!manaq_cm_poll(context, &event)) manaq_context_wait(context, -1);
  if (event.type != MANAQ_CM_ESTABLISHED) fail(event.cause);

  const struct ibv_sge from = manaq_mr_sge(mr, 0, 5);
  const struct ibv_sge to = manaq_mr_sge(mr, 32, 32);
  const struct manaq_recv_wr reply = {.sg_list = &to, .num_sge = 1};
  const struct manaq_send_wr request = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct manaq_posted posted = manaq_post_recv(qp, &reply, 1);
  if (posted.count == 1) posted = manaq_post_send(qp, &request, 1);
  if (posted.count != 1) fail(manaq_post_status_str(posted.status));

  struct ibv_wc done;
  while (manaq_poll(cq, &done, 1) == 0) {
    manaq_cm_poll(context, &event);  // if the server leaves, this flushes the receive
  }
  if (done.status != IBV_WC_SUCCESS) fail(manaq_wc_str(&done));
  printf("%.*s\n", (int)done.byte_len, &text[32]);

  manaq_qp_destroy(qp);
  manaq_mr_destroy(mr);
  manaq_cq_destroy(cq);
  manaq_pd_destroy(pd);
  manaq_context_destroy(context);
  manaq_device_close(device);
  return 0;
}
