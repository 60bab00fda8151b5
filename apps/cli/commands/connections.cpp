#include <fmt/core.h>

#include "cli/commands/commands.hpp"
#include "cli/commands/settings.hpp"
#include "common/program.hpp"

namespace manaq::cli {
namespace {

using namespace std::chrono_literals;

Options without(Options options, std::initializer_list<std::string_view> names) {
  std::erase_if(options,
                [&](const Option& option) { return std::ranges::count(names, option.name) != 0; });
  return options;
}

void require_unconnected(Session& session, const Qp& qp) {
  const ibv_qp_state state = session.objects.state_of(qp);
  if (state == IBV_QPS_RESET || state == IBV_QPS_INIT) return;
  app::refuse({fmt::format("connect QP {}", qp.id), "it is in " + state_name(state),
               fmt::format("`modify qp {} state=reset` first", qp.id)});
}

Report join(Session& session, Qp& one, Qp& other, const Arguments& arguments) {
  const Argument* address = arguments.option("address");
  const std::vector<IpAddress>& own = session.device.addresses();
  const IpAddress meeting = address != nullptr ? address->address() : own.front();
  if (address != nullptr && std::ranges::count(own, meeting) == 0)
    address->refuse("it is not one of the device's");
  if (&one == &other || one.is_rc() != other.is_rc())
    app::refuse({"connect the pair", "it takes two QPs of one type"});
  for (Qp* end : {&one, &other}) {
    require_unconnected(session, *end);
    read_attributes(arguments, end->attributes);
  }
  session.objects.join(one, other, meeting);
  const Report first = headline_of(session, one);
  const Report second = headline_of(session, other);
  return {{{"qps", Json::array({first.data, second.data})}},
          first.text.value_or("") + second.text.value_or("")};
}

Report create_pair(Session& session, const Arguments& arguments) {
  const QpSpec spec = read_qp_spec(arguments, session);
  std::vector<Qp*> ends;
  try {
    while (ends.size() < 2) ends.push_back(&session.objects.create_qp(spec));
    return join(session, *ends[0], *ends[1], arguments);
  } catch (...) {
    for (Qp* end : ends) session.destroy(*end);
    throw;
  }
}

Report connect_pair(Session& session, const Arguments& arguments) {
  return join(session, session.objects.qp(arguments[0]), session.objects.qp(arguments[1]),
              arguments);
}

Report connect_qp(Session& session, const Arguments& arguments) {
  Qp& qp = session.objects.qp(arguments[0]);
  require_unconnected(session, qp);
  ibv_qp_attr attributes = qp.attributes;
  read_attributes(arguments, attributes);
  if (arguments.has(2)) {
    session.objects.set_address_vector(attributes, arguments[1].address());
    attributes.dest_qp_num = arguments[2].number(0U, 0xFF'FFFFU);
  } else if (qp.is_rc() || arguments.has(1)) {
    app::refuse(
        {fmt::format("connect QP {}", qp.id), "the peer's address or QP number is missing"});
  }
  session.objects.bring_up(qp, attributes);
  return headline_of(session, qp);
}

Report listen(Session& session, const Arguments& arguments) {
  const std::uint16_t port = session.connections.listen(arguments[0].number<std::uint16_t>(),
                                                        read_qp_spec(arguments, session));
  return {{{"port", port}}, fmt::format("Listening on port {}\n", port)};
}

Report unlisten(Session& session, const Arguments& arguments) {
  session.connections.stop_listening(arguments[0].number<std::uint16_t>());
  return {.text = ""};
}

Report connect(Session& session, const Arguments& arguments) {
  const Endpoint peer{arguments[0].address(), arguments[1].number<std::uint16_t>(1)};
  const std::string action = "connect to " + peer.to_string();
  Connections& connections = session.connections;
  Qp& qp = session.objects.create_qp(read_qp_spec(arguments, session));
  try {
    read_attributes(arguments, qp.attributes);
    connections.connect(qp, peer);
    // The manager gives up long before this.
    const bool ended = session.wait(action, [&] { return !connections.connecting(); }, 10min);
    if (!ended || connections.failure())
      throw Error(std::errc::not_connected, {action, connections.failure().value_or("timed out")});
  } catch (...) {
    session.destroy(qp);
    throw;
  }
  return headline_of(session, qp);
}

Report disconnect(Session& session, const Arguments& arguments) {
  Qp& qp = session.objects.qp(arguments[0]);
  session.connections.disconnect(qp);
  return headline_of(session, qp);
}

Report wait_for(Session& session, const Arguments& arguments) {
  const std::string& what = arguments[0].text;
  const std::uint64_t count = arguments.has(1) ? arguments[1].number<std::uint64_t>() : 1;
  std::chrono::milliseconds timeout = 30s;
  arguments.read("timeout", timeout);
  const auto has_come = [&] {
    if (what == "link") return session.device.link_up();
    return (what == "connected" ? session.connections.opened() : session.connections.closed()) >=
           count;
  };
  if (session.wait("wait", has_come, timeout)) return {.text = ""};
  throw Error(std::errc::timed_out,
              {"go on", fmt::format("`wait {}` has timed out after {} ms", what, timeout.count())});
}

}  // namespace

TopicOn<Session> connection_commands() {
  const Options of_pair = without(attribute_options(), {"rq-psn"}) +
                          Options{{"address", "ADDRESS", "Which of the device's they use"}};
  const Options of_request = without(attribute_options(), {"sq-psn", "rq-psn", "qkey"});
  return {
      "Connections",
      {{"create pair", "Two QPs, connected to each other", create_pair,
        qp_spec_options() + of_pair},
       {"connect pair QP QP", "Connect two QPs to each other", connect_pair, of_pair},
       {"connect qp QP [ADDRESS] [QPN]", "Take a QP to RTS with no word to the peer; UD needs none",
        connect_qp, attribute_options()},
       {"listen PORT", "Give each peer that connects a new QP", listen, qp_spec_options()},
       {"unlisten PORT", "Take no more", unlisten},
       {"connect ADDRESS PORT", "A new QP, connected to a listener", connect,
        qp_spec_options() + of_request},
       {"disconnect QP", "End its connection; it stays, in ERR", disconnect},
       {"wait link|connected|closed [N]",
        "Until the link is up, or N connections have come or ended",
        wait_for,
        {{"timeout", "TIME", "Default 30s"}}}}};
}

}  // namespace manaq::cli
