#include <fmt/core.h>

#include <array>

#include "cli/commands/commands.hpp"
#include "cli/commands/insight.hpp"
#include "cli/commands/settings.hpp"
#include "manaq/inspection.hpp"

namespace manaq::cli {
namespace {

Json details_of(Session& session, const Qp& qp) {
  const QueuePairOptions& options = qp.queue.options();
  const ibv_qp_attr& attributes = qp.attributes;
  Json data = summary_of(session, qp);
  data.update({{"send_wr", options.max_send_wr},
               {"recv_wr", options.max_recv_wr},
               {"send_sge", options.max_send_sge},
               {"recv_sge", options.max_recv_sge},
               {"inline", options.max_inline_data},
               {"signal_all", options.sq_sig_all},
               {"pkey_index", attributes.pkey_index}});
  if (qp.is_rc()) {
    data.update({{"mmq", options.memory_queue != Want::no},
                 {"fixed_wqe", options.fixed_wqes != Want::no},
                 {"ooo", options.out_of_order == Want::preferred
                             ? Json("preferred")
                             : Json(options.out_of_order == Want::required)},
                 {"mtu", mtu_bytes(attributes.path_mtu)},
                 {"timeout", attributes.timeout},
                 {"retry_cnt", attributes.retry_cnt},
                 {"rnr_retry", attributes.rnr_retry},
                 {"min_rnr_timer", attributes.min_rnr_timer},
                 {"max_rd_atomic", attributes.max_rd_atomic},
                 {"access", access_names(attributes.qp_access_flags & kRemoteAccess)},
                 {"sq_psn", attributes.sq_psn},
                 {"rq_psn", attributes.rq_psn}});
  } else {
    data["qkey"] = hex(attributes.qkey);
  }
  if (qp.connection && qp.peer_endpoint) data["connection"] = qp.peer_endpoint->to_string();
  data["counters"] = json_of_qp_counters(inspect::counters(session.device, qp.queue.number()));
  return data;
}

Json summary_of(Session& session, const Cq& cq) {
  Json qps = Json::array();
  for (const auto& [id, qp] : session.objects.qps()) {
    if (qp.send_cq == &cq || qp.recv_cq == &cq) qps.push_back(id);
  }
  const auto [ring, overflowed] = session.workers.on(
      cq.worker, [&] { return std::pair(inspect::dump(cq.queue, 0), cq.queue.overflowed()); });
  return {{"cq", cq.id},
          {"entries", ring.size},
          {"producer", ring.producer},
          {"consumer", ring.consumer},
          {"overflowed", overflowed},
          {"worker", cq.worker},
          {"qps", qps}};
}

Json summary_of(Session& /*session*/, const Mr& mr) {
  const auto* region = std::get_if<MemoryRegion>(&mr.key);
  return {{"mr", mr.id},
          {"kind", std::array{"region", "fast", "window"}.at(mr.key.index())},
          {"address", hex(mr.remote().address)},
          {"bytes", region != nullptr ? Json(region->bytes().size()) : Json()},
          {"lkey", region != nullptr ? Json(hex(region->lkey())) : Json()},
          {"rkey", hex(mr.remote().rkey)},
          {"access", access_names(mr.access)}};
}

bool names_one(const Arguments& arguments) {
  return arguments.has(0) && folded(arguments[0].text) != "all";
}

template <class Object>
Report list(Session& session, const char* name, const std::map<Id, Object>& objects) {
  Json rows = Json::array();
  for (const auto& [id, object] : objects) rows.push_back(summary_of(session, object));
  return {{{name, rows}}, lay_out(rows)};
}

Report show_qp(Session& session, const Arguments& arguments) {
  if (names_one(arguments)) return {details_of(session, session.objects.qp(arguments[0]))};
  return list(session, "qps", session.objects.qps());
}

Report show_cq(Session& session, const Arguments& arguments) {
  if (names_one(arguments)) return {summary_of(session, session.objects.cq(arguments[0]))};
  return list(session, "cqs", session.objects.cqs());
}

Report show_mr(Session& session, const Arguments& arguments) {
  if (names_one(arguments)) return {summary_of(session, session.objects.mr(arguments[0]))};
  return list(session, "mrs", session.objects.mrs());
}

Report create_qp(Session& session, const Arguments& arguments) {
  return headline_of(session, session.objects.create_qp(read_qp_spec(arguments, session)));
}

Report create_cq(Session& session, const Arguments& arguments) {
  const std::uint32_t entries = arguments.has(0) ? arguments[0].number(1U) : 1024;
  const Cq& cq = session.objects.create_cq(entries, read_worker(arguments, session));
  return {summary_of(session, cq), fmt::format("CQ {}: {} entries\n", cq.id, cq.queue.entries())};
}

Report created(Session& session, const Mr& mr) {
  Json data = summary_of(session, mr);
  return {data,
          fmt::format("MR {}: {}, rkey {}\n", mr.id, plain(data["kind"]), plain(data["rkey"]))};
}

Report create_mr(Session& session, const Arguments& arguments) {
  const Argument* access = arguments.option("access");
  unsigned rights = access != nullptr ? read_access(*access) : session.objects.full_access();
  if ((rights & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0)
    rights |= IBV_ACCESS_LOCAL_WRITE;
  return created(session, session.objects.create_mr(arguments[0].bytes(1, kLargestMemory), rights));
}

Report create_fast_region(Session& session, const Arguments& arguments) {
  const std::uint32_t pages = arguments.has(0) ? arguments[0].number(1U) : 16;
  return created(session, session.objects.add_key(FastRegion(session.workers.domain(), pages)));
}

Report create_window(Session& session, const Arguments& arguments) {
  const ibv_mw_type type =
      arguments.has(0) && arguments[0].text == "1" ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
  return created(session, session.objects.add_key(MemoryWindow(session.workers.domain(), type)));
}

Report modify_qp(Session& session, const Arguments& arguments) {
  Qp& qp = session.objects.qp(arguments[0]);
  ibv_qp_attr attributes = qp.attributes;
  unsigned mask = read_attributes(arguments, attributes);
  if (const Argument* peer = arguments.option("peer")) {
    session.objects.set_address_vector(attributes, peer->address());
    mask |= IBV_QP_AV;
  }
  if (const Argument* state = arguments.option("state")) {
    attributes.qp_state = read_state(*state);
    mask |= IBV_QP_STATE;
  }
  const bool resets = (mask & IBV_QP_STATE) != 0 && attributes.qp_state == IBV_QPS_RESET;
  if (resets) session.forwarding.require_stopped(qp);
  session.objects.modify(qp, attributes, mask);
  if (resets) {
    session.connections.release(qp);
    session.forwarding.drop_stream(qp);
    qp.attributes = session.objects.default_attributes();
    qp.peer_memory.reset();
    qp.peer_endpoint.reset();
    qp.why_closed.clear();
  }
  return headline_of(session, qp);
}

Report destroy_qp(Session& session, const Arguments& arguments) {
  std::map<Id, Qp>& qps = session.objects.qps();
  if (names_one(arguments)) {
    session.destroy(session.objects.qp(arguments[0]));
  } else {
    for (const auto& [id, qp] : qps) session.forwarding.require_stopped(qp);
    while (!qps.empty()) session.destroy(qps.begin()->second);
  }
  return {.text = ""};
}

Report destroy_cq(Session& session, const Arguments& arguments) {
  session.objects.destroy(session.objects.cq(arguments[0]));
  return {.text = ""};
}

Report destroy_mr(Session& session, const Arguments& arguments) {
  session.objects.destroy(session.objects.mr(arguments[0]));
  return {.text = ""};
}

}  // namespace

TopicOn<Session> object_commands() {
  const Options transition{
      {"state", std::string(kStates), "What it needs and is not given has its default"},
      {"peer", "ADDRESS", "For RTR"},
      {"dest-qpn", "N", "For RTR"}};
  return {
      "Objects",
      {{"show qp [QP]", "All queue pairs, or one with its counters", show_qp},
       {"show cq [CQ]", "Completion queues", show_cq},
       {"show mr [MR]", "Memory regions and windows", show_mr},
       {"create qp", "A queue pair in RESET, with a CQ and an MR", create_qp, qp_spec_options()},
       {"create cq [ENTRIES]", "A completion queue", create_cq, {{"worker", "N", "Whose it is"}}},
       {"create mr BYTES",
        "Registered memory",
        create_mr,
        {{"access", "RIGHTS", "none, or some of local-write,read,write,atomic,bind; default all"}}},
       {"create fast-mr [PAGES]", "A key for `post register`", create_fast_region},
       {"create window [1|2]", "A key for `post bind`, by default of type 2", create_window},
       {"modify qp QP", "One transition, as ibv_modify_qp", modify_qp,
        transition + attribute_options()},
       {"destroy qp QP", "One, or `all`, with their own CQs and MRs", destroy_qp},
       {"destroy cq CQ", "One that no QP uses", destroy_cq},
       {"destroy mr MR", "A region or a window", destroy_mr}}};
}

}  // namespace manaq::cli
