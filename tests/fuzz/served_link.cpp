// A driver's questions to a served adapter about its link, and that adapter's answers.
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "bus/link_proxy.hpp"
#include "fuzz/leaks.hpp"
#include "fuzz/target.hpp"
#include "manaq/error.hpp"
#include "softnic/link/shm/registry.hpp"
#include "softnic/link/socket_pair.hpp"
#include "softnic/server/link_service.hpp"
#include "support/rig.hpp"

namespace manaq::fuzz {
namespace {

// Whether it is refused, with an Error.
template <class Action>
bool throws(Action action) try {
  action();
  return false;
} catch (const Error&) {
  return true;
}

class ServedLink final : public Target {
 public:
  void run(Input& input) override {
    const std::ptrdiff_t before = open_descriptors();
    input.one_in(2) ? answer_driver(input) : ask_adapter(input);
    ensure(open_descriptors() == before, "no port or descriptor is left");
  }

 private:
  using Answer = bus::link_messages::Answer;
  using Facts = bus::link_messages::Facts;
  using Question = bus::link_messages::Question;
  using Port = bus::LocalLink::Port;

  // Returns it as it has gone, unless its size is wrong.
  template <class Body>
  static std::optional<Body> say(Input& input, int socket, Body body) {
    if (input.one_in(4)) input.damage(writable_bytes_of(body));
    std::vector<std::byte> bytes(bytes_of(body).begin(), bytes_of(body).end());
    if (input.one_in(32)) bytes.resize(input.below(sizeof body + 8));
    send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return bytes.size() == sizeof body ? std::optional(body) : std::nullopt;
  }

  void ask_adapter(Input& input) {
    const softnic::LinkService service(registry_);
    const int socket = service.drivers_sockets()[0];
    Facts facts;
    ensure(recv(socket, &facts, sizeof facts, 0) == sizeof facts, "the facts come first");
    for (std::multiset<Port> ports; !input.empty();) {
      const std::optional<Question> question =
          say(input, socket,
              Question{.kind = static_cast<Question::Kind>(input.below(4)),
                       .number = static_cast<std::uint16_t>(input.below(3))});
      Answer answer;
      const bool is_answered = recv(socket, &answer, sizeof answer, 0) == sizeof answer;
      ensure(is_answered == question.has_value(), "only a driver that asks nonsense is dropped");
      if (!question) return;
      const Port port{question->for_datagrams != 0, question->number};
      if (question->kind == Question::Kind::listen) {
        ensure(answer.error == 0 || ports.count(port) > facts.addresses.size(), "a port is given");
        if (answer.error == 0) ports.insert(port);
      } else if (question->kind == Question::Kind::stop_listening) {
        ensure(ports.extract(port).empty() == (answer.error != 0), "only a listener stops");
      }
      ensure(
          directory_->first_listeners.has(softnic::Directory::bit_of(port)) == ports.contains(port),
          "the directory has the driver's ports");
    }
  }

  // Each answer is there before its question.
  static void answer_driver(Input& input) {
    auto [adapters, drivers] = softnic::socket_pair(SOCK_SEQPACKET);
    std::vector<Descriptor> sockets;
    sockets.push_back(std::move(drivers));
    sockets.push_back(std::move(softnic::socket_pair()[0]));
    const std::optional<Facts> facts =
        say(input, adapters.get(), Facts{.address_count = 1, .addresses = {test::address_of(1)}});
    std::optional<bus::LinkProxy> proxy;
    const bool is_refused =
        throws([&] { proxy.emplace(std::move(sockets), std::chrono::milliseconds(0)); });
    ensure(is_refused == (!facts || facts->address_count - 1U >= facts->addresses.size()),
           "only facts that are wrong are refused");

    for (bool is_heard = true; proxy && !input.empty();) {
      const std::optional<Answer> answer = say(input, adapters.get(), Answer{});
      is_heard &= answer.has_value();
      const int error = is_heard ? answer->error : ENODEV;
      if (input.one_in(2)) {
        ensure(proxy->find_listener({}, {}).has_value() == (error == 0), "no listener is made up");
      } else {
        bus::LocalLink::Lease lease;
        ensure(throws([&] { lease = proxy->listen({}); }) == (error != 0 && error != EADDRINUSE) &&
                   (lease != nullptr) == (error == 0),
               "a port is had only if the adapter gives it");
        if (lease) is_heard = say(input, adapters.get(), Answer{}).has_value();
      }
      for (Question read; recv(adapters.get(), &read, sizeof read, MSG_DONTWAIT) > 0;) {
      }
    }
  }

  softnic::Names names_{{.socket = fmt::format("manaq-fuzz-{}", getpid())}};
  std::unique_ptr<softnic::Directory> directory_ = std::make_unique<softnic::Directory>();
  softnic::Registry registry_{names_, *directory_, {test::address_of(1)}, true, 1};
};

}  // namespace

std::unique_ptr<Target> served_link() { return std::make_unique<ServedLink>(); }

}  // namespace manaq::fuzz
