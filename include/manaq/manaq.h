/// manaq for C11: the burst API, and connections. docs/c.md and manaq(7) have the rules.
///
/// - A call that returns `int` gives 0 or a negative errno, unless it says otherwise. One that
///   fails sets its new handle to NULL, and `manaq_last_error` says why.
/// - In a struct of options, 0 takes the default. A NULL pointer to one takes all the defaults.
/// - Each object keeps alive those that it was made from, so they may be destroyed in any order.
///   Destroying NULL does nothing.
/// - One thread at a time may use a context and its queues and listeners. Any thread may use
///   the rest.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stddef.h>   // NOLINT(modernize-deprecated-headers)
#include <stdint.h>   // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming): C's names

struct rte_mbuf;
struct rte_mempool;

struct manaq_ah;
struct manaq_cm_request;
struct manaq_config;
struct manaq_context;
struct manaq_cq;
struct manaq_device;
struct manaq_listener;
struct manaq_mempool;
struct manaq_mr;
struct manaq_pd;
struct manaq_qp;
struct manaq_shared_port;
struct manaq_srq;

enum {
  MANAQ_ZERO = -1,       ///< For an option of type `int`: a true 0, in place of the default.
  MANAQ_GRH_BYTES = 40,  ///< The IP header at the start of a UD receive, which `byte_len` includes.
  MANAQ_MULTICAST_QPN = 0xFFFFFF,
};

// Texts

/// The library's release, such as "0.1.0".
const char* manaq_version(void);
/// The short text of an error code, such as "Invalid argument" for -EINVAL.
const char* manaq_strerror(int error);
/// "cannot ACTION: CAUSE" of this thread's last failed call, with any remedy on a second line.
const char* manaq_last_error(void);
/// A completion's status, with the likely cause of a failure. This thread's next call replaces it.
const char* manaq_wc_str(const struct ibv_wc* completion);
/// What a `manaq_post_status` means.
const char* manaq_post_status_str(int status);

// Settings: docs/configuration.md lists them. A call that fails changes none.

int manaq_config_create(struct manaq_config** config);
void manaq_config_destroy(struct manaq_config* config);
/// As in `manaq_config_set(config, "faults.loss", "0.01")`.
int manaq_config_set(struct manaq_config* config, const char* key, const char* value);
/// Reads a TOML file.
int manaq_config_load(struct manaq_config* config, const char* path);
/// Reads variables such as MANAQ_FAULTS_LOSS.
int manaq_config_load_environment(struct manaq_config* config);
/// Applies `--config FILE`, the environment, `--set KEY=VALUE`, `--profile NAME` and `--device
/// NAME`, and the EAL's words before a `--`. It takes those words out of `argv`, and leaves the
/// others.
int manaq_config_take_options(struct manaq_config* config, int* argc, char** argv);

/// Lends the software adapter a transmit queue of a DPDK port that the program runs, and sets
/// `config` to use it. Destroy it after the device, and before the port stops.
int manaq_shared_port_create(uint16_t port, uint16_t transmit_queue, struct manaq_config* config,
                             struct manaq_shared_port** shared);
void manaq_shared_port_destroy(struct manaq_shared_port* shared);
/// Takes manaq's frames out of a received burst. The others move to its start: it returns how many.
size_t manaq_shared_port_take(const struct manaq_shared_port* shared, struct rte_mbuf** burst,
                              size_t count);

// Devices

/// What a device can do. A later release may add to its end.
struct manaq_limits {
  uint32_t max_qp;
  uint32_t max_qp_wr;
  uint32_t max_cq;
  uint32_t max_cqe;
  uint32_t max_mr;
  uint32_t max_pd;
  uint32_t max_srq;
  uint32_t max_srq_wr;
  uint32_t max_send_sge;
  uint32_t max_recv_sge;  ///< Of a receive, and of a READ.
  uint32_t max_msg_sz;
  uint32_t max_inline_data;
  uint32_t max_qp_rd_atom;       ///< READs in flight, as the responder.
  uint32_t max_qp_init_rd_atom;  ///< READs in flight, as the requester.
  uint32_t max_pkeys;
  uint32_t max_mcast_grp;
  uint32_t max_mcast_qp_attach;
  uint32_t mbit_s;
  enum ibv_mtu active_mtu;  ///< The largest path MTU, and the largest datagram.
  bool atomics;
  bool send_with_invalidate;
  bool fixed_wqes;
  bool out_of_order;
  bool detailed_events;
  bool datagrams;
  bool connection_manager;
};

/// Something that happened outside any request.
struct manaq_event {
  enum ibv_event_type type;
  uint32_t qp_num;   ///< With the events of a queue pair, such as IBV_EVENT_QP_FATAL.
  uint32_t srq_num;  ///< With IBV_EVENT_SRQ_LIMIT_REACHED.
};

/// docs/counters.md lists them.
struct manaq_counter {
  char name[64];
  uint64_t value;
};

/// Starts the EAL, unless the program has. With no `config`, every setting has its default.
int manaq_device_open(const struct manaq_config* config, struct manaq_device** device);
/// The device stays open until its last object is destroyed. That waits up to a second for peers
/// to confirm that their connections have ended.
void manaq_device_close(struct manaq_device* device);
/// These two stay valid until the handle is closed. Past the last address comes NULL.
const struct manaq_limits* manaq_device_limits(const struct manaq_device* device);
const char* manaq_device_address(const struct manaq_device* device, size_t index);
bool manaq_device_link_up(const struct manaq_device* device);
/// Joins a partition: as a full member if bit 15 of `value` is set.
int manaq_device_set_pkey(struct manaq_device* device, uint16_t index, uint16_t value);
/// Takes the oldest event, if one waits.
bool manaq_device_next_event(struct manaq_device* device, struct manaq_event* event);
/// Readable for as long as an event waits.
int manaq_device_event_fd(const struct manaq_device* device);
/// Fills up to `capacity`, in the order of their names. Returns how many there are, or an error.
int manaq_device_counters(const struct manaq_device* device, struct manaq_counter* counters,
                          size_t capacity);

/// One lcore's way into a device.
int manaq_context_create(struct manaq_device* device, struct manaq_context** context);
void manaq_context_destroy(struct manaq_context* context);
/// Sleeps until an armed completion queue may have something or a connection has an event, and
/// returns true; or until a signal comes or the time has passed. A negative time has no end.
bool manaq_context_wait(struct manaq_context* context, int milliseconds);
/// For a program's own event loop: when it is readable, call `manaq_context_wait` with no time.
int manaq_context_event_fd(const struct manaq_context* context);

// Memory

int manaq_pd_create(struct manaq_device* device, struct manaq_pd** pd);
void manaq_pd_destroy(struct manaq_pd* pd);

/// The memory must outlive the region. `access` is a set of `ibv_access_flags`.
int manaq_mr_register(struct manaq_pd* pd, void* memory, size_t bytes, unsigned access,
                      struct manaq_mr** mr);
/// Registers zeroed pages of its own, of the kind that the device reaches fastest.
int manaq_mr_allocate(struct manaq_pd* pd, size_t bytes, unsigned access, struct manaq_mr** mr);
void manaq_mr_destroy(struct manaq_mr* mr);
void* manaq_mr_memory(const struct manaq_mr* mr);
uint32_t manaq_mr_lkey(const struct manaq_mr* mr);
uint32_t manaq_mr_rkey(const struct manaq_mr* mr);
/// Names a part of the region in a request. The device checks the bounds.
struct ibv_sge manaq_mr_sge(const struct manaq_mr* mr, size_t offset, uint32_t length);

/// Registers a populated mempool, so that its mbufs are sent and received in place. Peers get no
/// access to it. The pool must outlive this.
int manaq_mempool_register(struct manaq_pd* pd, struct rte_mempool* pool,
                           struct manaq_mempool** mempool);
void manaq_mempool_destroy(struct manaq_mempool* mempool);
/// The data of one segment, to send.
struct ibv_sge manaq_mempool_data(const struct manaq_mempool* mempool,
                                  const struct rte_mbuf* segment);
/// The room after that data, to receive into; afterwards, `rte_pktmbuf_append` the `byte_len`.
struct ibv_sge manaq_mempool_tailroom(const struct manaq_mempool* mempool,
                                      const struct rte_mbuf* segment);

// Requests

/// Where a datagram goes: see `manaq_ah_to`.
struct manaq_destination {
  uint64_t vector;
  uint32_t qpn;
  uint32_t qkey;
};

/// The request and its SGEs are read during the post. The memory that they name is the device's
/// until this request, or a later one of the same queue, completes.
struct manaq_send_wr {
  uint64_t wr_id;
  const struct ibv_sge* sg_list;
  size_t num_sge;
  enum ibv_wr_opcode opcode;  ///< As in verbs, 0 is IBV_WR_RDMA_WRITE.
  unsigned send_flags;        ///< IBV_SEND_SIGNALED, _FENCE, _SOLICITED and _INLINE.
  __be32 imm_data;
  unsigned reserved;
  uint64_t remote_addr;         ///< For WRITE, READ and atomics.
  uint32_t rkey;                ///< Also the key that IBV_WR_SEND_WITH_INV invalidates.
  struct manaq_destination to;  ///< For UD.
  uint64_t compare_add;         ///< For atomics, in host order.
  uint64_t swap;
};

struct manaq_recv_wr {
  uint64_t wr_id;
  const struct ibv_sge* sg_list;
  size_t num_sge;
};

/// Why a request was refused. A refusal leaves no trace, and the queue pair goes on working.
enum manaq_post_status {
  MANAQ_POST_OK,
  MANAQ_POST_QUEUE_FULL,  ///< Poll, then post the rest again.
  MANAQ_POST_WRONG_STATE,
  MANAQ_POST_BAD_OPCODE,
  MANAQ_POST_BAD_FLAGS,
  MANAQ_POST_TOO_MANY_SGES,
  MANAQ_POST_MESSAGE_TOO_LONG,
  MANAQ_POST_BAD_DESTINATION,
  MANAQ_POST_BAD_LENGTH,
};

/// The first `count` requests of the batch are with the device.
struct manaq_posted {
  size_t count;
  uint8_t status;  ///< A `manaq_post_status`: if it is not 0, what is wrong with the next request.
};

/// These post in order, up to the first request that is refused, with one doorbell per queue.
struct manaq_posted manaq_post_send(struct manaq_qp* qp, const struct manaq_send_wr* requests,
                                    size_t count);
struct manaq_posted manaq_post_recv(struct manaq_qp* qp, const struct manaq_recv_wr* requests,
                                    size_t count);
struct manaq_posted manaq_post_srq_recv(struct manaq_srq* srq, const struct manaq_recv_wr* requests,
                                        size_t count);
/// Returns how many it filled. The embedded software adapter runs inside this call.
size_t manaq_poll(struct manaq_cq* cq, struct ibv_wc* completions, size_t capacity);

// Queues

/// It cannot overflow if it has an entry for every receive, UD send and signalled UC send that can
/// be outstanding, and three for each RC queue pair.
int manaq_cq_create(struct manaq_context* context, uint32_t min_entries, struct manaq_cq** cq);
void manaq_cq_destroy(struct manaq_cq* cq);
/// Has the context woken once, as soon as there is something to poll: at once, if there is now.
void manaq_cq_arm(struct manaq_cq* cq);
uint32_t manaq_cq_entries(const struct manaq_cq* cq);
bool manaq_cq_overflowed(const struct manaq_cq* cq);

/// Receives for any number of queue pairs of one domain and context.
int manaq_srq_create(struct manaq_pd* pd, struct manaq_context* context, uint32_t max_wr,
                     uint32_t max_sge, struct manaq_srq** srq);
void manaq_srq_destroy(struct manaq_srq* srq);
uint32_t manaq_srq_number(const struct manaq_srq* srq);
/// Has IBV_EVENT_SRQ_LIMIT_REACHED raised once, when a message leaves fewer receives than this.
int manaq_srq_set_limit(struct manaq_srq* srq, uint32_t limit);

/// Where a feature cannot be had, one that is preferred is left out, and one that is required
/// fails.
enum manaq_want { MANAQ_WANT_NO, MANAQ_WANT_PREFERRED, MANAQ_WANT_REQUIRED };

struct manaq_qp_options {
  enum ibv_qp_type type;  ///< RC, which is the default, UC or UD.
  uint32_t max_send_wr;   ///< By default 128 each.
  uint32_t max_recv_wr;
  uint32_t max_send_sge;  ///< By default 1 each.
  uint32_t max_recv_sge;
  uint32_t max_inline_data;
  enum manaq_want fixed_wqes;    ///< For RC: they make posting cheaper.
  enum manaq_want out_of_order;  ///< For RC: data lands as it arrives, if both ends agree.
  bool sq_sig_all;
  bool detailed_events;   ///< Also IBV_EVENT_COMM_EST, _QP_ACCESS_ERR and _QP_REQ_ERR.
  struct manaq_srq* srq;  ///< It then takes its receives from there.
};

/// What the driver has done for a queue pair.
struct manaq_qp_counters {
  uint64_t sends;
  uint64_t send_doorbells;
  uint64_t read_doorbells;
  uint64_t receives;
  uint64_t receive_doorbells;
};

/// With the names and units of `ibv_qp_attr`.
struct manaq_connect_options {
  uint32_t psn;           ///< Of the first packet that this end sends.
  uint32_t peer_psn;      ///< The peer's `psn`.
  enum ibv_mtu path_mtu;  ///< The same at both ends. By default the device's `active_mtu`.
  int access;             ///< What the peer may do. By default READ, WRITE and atomics.
  int max_rd_atomic;      ///< READs in flight each way. By default the device's limit.
  int timeout;            ///< By default 14.
  int retry_cnt;          ///< By default 7.
  int rnr_retry;          ///< By default 7, which retries for ever.
  int min_rnr_timer;      ///< By default 1.
  uint16_t pkey_index;
};

/// It starts in INIT, so it takes receives at once. The two queues belong to one context.
int manaq_qp_create(struct manaq_pd* pd, struct manaq_cq* send_cq, struct manaq_cq* recv_cq,
                    const struct manaq_qp_options* options, struct manaq_qp** qp);
/// Drops its outstanding requests with no completion, and ends its connection with no event.
void manaq_qp_destroy(struct manaq_qp* qp);
/// Takes an RC or UC queue pair to RTS, for peers that have met without the connection manager.
int manaq_qp_connect(struct manaq_qp* qp, const char* peer_address, uint32_t peer_qpn,
                     const struct manaq_connect_options* options);
/// Takes a UD queue pair to RTS. It receives the datagrams that carry `qkey`.
int manaq_qp_activate(struct manaq_qp* qp, uint32_t qkey, uint16_t pkey_index);
/// One transition, as `ibv_modify_qp`. In ERR, every request completes as flushed.
int manaq_qp_modify(struct manaq_qp* qp, const struct ibv_qp_attr* attributes, unsigned mask);
/// As `ibv_query_ece` and `ibv_set_ece`: they agree on out-of-order delivery, before connecting.
struct ibv_ece manaq_qp_ece(const struct manaq_qp* qp);
int manaq_qp_set_ece(struct manaq_qp* qp, const struct ibv_ece* peer);
/// Has a UD queue pair receive what is sent to a multicast address, or no longer.
int manaq_qp_attach_to_group(struct manaq_qp* qp, const char* group);
int manaq_qp_detach_from_group(struct manaq_qp* qp, const char* group);
uint32_t manaq_qp_number(const struct manaq_qp* qp);
enum ibv_qp_state manaq_qp_state(const struct manaq_qp* qp);
/// The true sizes, and the features in force. `srq` is as it was given.
struct manaq_qp_options manaq_qp_get_options(const struct manaq_qp* qp);
struct manaq_qp_counters manaq_qp_get_counters(const struct manaq_qp* qp);

/// The way to one peer, for datagrams. It must outlive the sends that name it.
int manaq_ah_create(struct manaq_device* device, const char* peer_address, struct manaq_ah** ah);
/// The way back to the sender of a datagram, from the start of its receive buffer.
int manaq_ah_create_to_sender(struct manaq_device* device, const void* grh, struct manaq_ah** ah);
void manaq_ah_destroy(struct manaq_ah* ah);
struct manaq_destination manaq_ah_to(const struct manaq_ah* ah, uint32_t qpn, uint32_t qkey);

// Connections of RC queue pairs, by rdma_cm's addresses and protocol. No call waits for the peer.

struct manaq_cm_options {
  void* user;                ///< For the events of this connection.
  const void* private_data;  ///< Up to 56 bytes with a request, and 196 with a reply.
  size_t private_data_len;
  int access;               ///< What the peer may do. By default READ, WRITE and atomics.
  int responder_resources;  ///< READs in flight towards this end, and from it. By default, as many
  int initiator_depth;      ///< as both ends allow.
  int rnr_retry;            ///< Of the peer's sends. By default 7, which retries for ever.
  // The end that connects decides these for both.
  enum ibv_mtu path_mtu;  ///< By default the largest that both ends and the path have.
  int timeout;            ///< By default 14.
  int retry_cnt;          ///< By default 7.
  uint16_t pkey_index;
};

enum manaq_cm_event_type {
  MANAQ_CM_REQUEST,          ///< Accept or reject `request`, on any thread.
  MANAQ_CM_ESTABLISHED,      ///< `qp` is connected, and may send.
  MANAQ_CM_CLOSED,           ///< The last event of a connection, or of a try. `qp` is in ERR.
  MANAQ_CM_LISTENER_FAILED,  ///< The device is lost.
};

struct manaq_endpoint {
  char address[46];
  uint16_t port;
};

struct manaq_cm_event {
  enum manaq_cm_event_type type;
  /// With MANAQ_CM_CLOSED: 0 if it was established and an end has left. Otherwise -ECONNREFUSED,
  /// -EHOSTUNREACH, -ETIMEDOUT, -ENODEV or the like.
  int error;
  struct manaq_listener* listener;
  struct manaq_cm_request* request;
  struct manaq_qp* qp;
  void* user;
  struct manaq_endpoint local;
  struct manaq_endpoint peer;
  uint16_t reject_reason;  ///< InfiniBand's: 8 is no listener, and 28 the peer's program.
  /// Of the request, the reply or the rejection. The wire has no length, so zeros fill it up.
  uint8_t private_data_len;
  uint8_t private_data[196];
  char cause[512];  ///< Why it has closed or failed, in words.
};

/// Requests come to `context`. No `address` stands for all of the device's, and port 0 for a free
/// one. While `backlog` requests, by default 1,024, are undecided, further peers must try again.
int manaq_listen(struct manaq_context* context, const char* address, uint16_t port,
                 uint32_t backlog, struct manaq_listener** listener);
/// Rejects the requests that have not been polled. Connections stay.
void manaq_listener_destroy(struct manaq_listener* listener);
uint16_t manaq_listener_port(const struct manaq_listener* listener);

/// Post the receives first. If these succeed, events come to the context of the queue pair.
int manaq_connect(struct manaq_qp* qp, const char* address, uint16_t port,
                  const struct manaq_cm_options* options);
/// This and `manaq_reject` use the request up. If they fail, the peer is rejected.
int manaq_accept(struct manaq_cm_request* request, struct manaq_qp* qp,
                 const struct manaq_cm_options* options);
/// Up to 148 bytes.
int manaq_reject(struct manaq_cm_request* request, const void* private_data, size_t bytes);
/// Ends a connection or a try, if there is one: flushes its requests, and brings MANAQ_CM_CLOSED.
void manaq_disconnect(struct manaq_qp* qp);
/// Takes the context's oldest event, if one waits. With none it reads one flag, so any loop can
/// afford it. It makes the queue pair's transitions.
bool manaq_cm_poll(struct manaq_context* context, struct manaq_cm_event* event);

// NOLINTEND(readability-identifier-naming)
#ifdef __cplusplus
}
#endif
