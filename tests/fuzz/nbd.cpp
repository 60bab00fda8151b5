// What an NBD client sends, from its first byte on, to a front end on a RAM disk.
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "fuzz/target.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/nbd/server.hpp"
#include "support/workers.hpp"

namespace manaq::fuzz {
namespace {

constexpr std::uint32_t kExportBytes = 8192;
constexpr const char* kExportNqn = "nqn.2026-01.com.example:export";

// One connection. Until it damages a message, it knows what each reply and the disk must hold.
class NbdCaller {
 public:
  NbdCaller(test::WorkerRig& rig, nbd::Server& server, Input& input)
      : rig_(rig), server_(server), input_(input) {
    std::array<int, 2> ends{};
    ensure(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "it has sockets");
    socket_ = app::Descriptor(ends[0]);
    server.admit(app::Descriptor(ends[1]));
  }

  void negotiate() {
    send(nbd::Message(std::uint32_t{nbd::kFixedNewstyle | nbd::kNoZeroes}));
    while (input_.one_in(2)) {
      const auto option =
          input_.pick(std::array{nbd::Option::info, nbd::Option::list, nbd::Option{8}});
      const nbd::Message data(std::uint32_t{0}, std::uint16_t{1}, nbd::Info(input_.below(4)));
      const std::uint32_t length = option == nbd::Option::info ? 8 : 0;
      send(nbd::Message(nbd::kOptionMagic, option, length).append(data.bytes().first(length)));
    }
    if (input_.one_in(2)) {
      send(nbd::Message(nbd::kOptionMagic, nbd::Option::export_name, std::uint32_t{0}));
    } else {
      send(nbd::Message(nbd::kOptionMagic, nbd::Option::go, std::uint32_t{6}, std::uint32_t{0},
                        std::uint16_t{0}));
    }
  }

  void request(nbd::Command command, std::uint32_t offset, std::uint32_t length) {
    const std::span<std::byte> range = std::span(model_).subspan(offset, length);
    const auto flags = static_cast<std::uint16_t>(input_.below(2));
    nbd::Message message(nbd::kRequestMagic, flags, command, ++cookie_, std::uint64_t{offset},
                         length);
    nbd::Message reply(nbd::kSimpleReplyMagic, nbd::Errno::none, cookie_);
    if (command == nbd::Command::write) std::ranges::fill(range, std::byte(cookie_));
    if (command == nbd::Command::write_zeroes) std::ranges::fill(range, std::byte{});
    if (command == nbd::Command::write) message.append(range);
    if (command == nbd::Command::read) reply.append(range);
    received_.clear();
    send(message);
    if (has_damaged_) return;
    ensure(serve_until([&] { return received_.size() >= reply.bytes().size(); }), "it answers");
    ensure(std::ranges::equal(received_, reply.bytes()), "the reply is the right one");
    if (command == nbd::Command::trim) request(nbd::Command::write_zeroes, offset, length);
  }

  void leave() {
    if (input_.one_in(2)) {
      shutdown(socket_.get(), SHUT_WR);
    } else {
      socket_ = {};
    }
    ensure(serve_until([&] { return server_.clients() == 0; }), "a client that has left goes away");
  }

 private:
  void send(const nbd::Message& message) {
    std::vector<std::byte> bytes(message.bytes().begin(), message.bytes().end());
    if (input_.one_in(8)) {
      has_damaged_ = true;
      input_.damage(std::span(bytes).first(std::min<std::size_t>(bytes.size(), 32)));
    }
    const std::size_t cut = input_.one_in(4) ? input_.below(bytes.size()) : 0;
    for (const std::span<std::byte> piece :
         {std::span(bytes).first(cut), std::span(bytes).subspan(cut)}) {
      ::send(socket_.get(), piece.data(), piece.size(), MSG_NOSIGNAL);
      int turns = 0;
      std::ignore = serve_until([&] { return ++turns == 4; });
    }
  }

  bool serve_until(const std::function<bool()>& done) {
    return rig_.run_until([&] {
      const bool busy = server_.poll();
      std::array<std::byte, 4096> some{};
      for (ssize_t got = 0; (got = recv(socket_.get(), some.data(), some.size(), 0)) > 0;)
        received_.insert(received_.end(), some.begin(), some.begin() + got);
      return !busy && done();
    });
  }

  test::WorkerRig& rig_;
  nbd::Server& server_;
  Input& input_;
  app::Descriptor socket_;
  std::vector<std::byte> received_;
  std::vector<std::byte> model_ = std::vector<std::byte>(kExportBytes);
  std::uint64_t cookie_ = 0;
  bool has_damaged_ = false;
};

class Nbd final : public Target {
 public:
  void run(Input& input) override {
    using nbd::Command;
    rig_.run(rig_.a(), disk_->write_zeroes(0, kExportBytes, false));
    const Counters before = rig_.a().counters();
    NbdCaller caller(rig_, server_, input);
    caller.negotiate();
    while (!input.empty()) {
      const Command command = input.pick(std::array{Command::write, Command::read, Command::trim,
                                                    Command::write_zeroes, Command::flush});
      const std::uint32_t offset = input.below(kExportBytes);
      caller.request(command, offset, input.below(kExportBytes - offset + 1));
    }
    caller.request(Command::read, 0, kExportBytes);
    caller.leave();
    ensure(rig_.run_until([&] { return rig_.a().counters().at("tasks") <= before.at("tasks"); }),
           "no task is left");
  }

 private:
  test::WorkerRig rig_;
  nvmf::Target target_{
      *rig_.runtime_b,
      {.subsystems = {
           {.nqn = kExportNqn, .namespaces = {{.bytes = kExportBytes}}, .allow_any_host = true}}}};
  Endpoint endpoint_{test::address_of(2), rig_.run(rig_.b(), target_.start()).port};
  std::shared_ptr<nbd::Disk> disk_ = nbd::Disk::open(
      rig_.a(), rig_.run(rig_.a(), nvmf::Initiator::connect(rig_.a(), endpoint_, kExportNqn)), 1);
  nbd::Server server_{disk_};
};

}  // namespace

std::unique_ptr<Target> nbd_requests() { return std::make_unique<Nbd>(); }

}  // namespace manaq::fuzz
