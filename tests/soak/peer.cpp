// One process of the soak, which serves the others and calls them:
//   soak_peer BOARD SEED PORT [ADDRESS PORT]... [manaq's options]
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "manaq/manaq.hpp"

namespace manaq::soak {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kCallers = 3;
constexpr std::size_t kLargest = 64 << 10;
constexpr std::size_t kLargestDatagram = 1024;
constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr Duration kHang = 60s;

// A file that run.py maps too. It outlasts this process.
struct Board {
  std::atomic<std::uint64_t> rounds;  // each a checked mix of SENDs, a WRITE, a READ and an atomic
  std::atomic<std::uint64_t> bytes;
  std::atomic<std::uint64_t> datagrams;
  std::atomic<std::uint64_t> connections;
  std::atomic<std::uint64_t> broken;
  std::atomic<std::uint64_t> wind_down;  // make no new connection
  std::atomic<std::uint64_t> drained;    // no queue pair or operation is left
};

// Not an Error, which stands for a peer that has gone.
void ensure(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

// A message starts with its tag, from which its other bytes follow.
std::byte byte_of(std::uint64_t tag, std::size_t at) {
  if (at < kWord) return bytes_of(tag)[at];
  return static_cast<std::byte>((tag + at) * 0x9E37'79B9'7F4A'7C15 >> 56);
}

Buffer filled(Buffer buffer, std::uint64_t tag) {
  for (std::size_t at = 0; at < buffer.size(); ++at) buffer.bytes()[at] = byte_of(tag, at);
  return buffer;
}

std::uint64_t tag_of(const Buffer& buffer) { return load<std::uint64_t>(buffer.bytes().data()); }

void verify(const Buffer& buffer, std::uint64_t tag, const char* what) {
  std::size_t at = 0;
  while (at < buffer.size() && buffer.bytes()[at] == byte_of(tag, at)) ++at;
  ensure(at == buffer.size(), std::string(what) + " is wrong at byte " + std::to_string(at));
}

std::uint16_t port_in(const std::string& word) {
  return static_cast<std::uint16_t>(std::stoul(word));
}

Board& map_board(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  ensure(memory != MAP_FAILED, "cannot map " + path);
  return *static_cast<Board*>(memory);
}

// Throws Error if the peer or the device has gone.
Task<std::uint32_t> outcome(Operation operation) {
  const std::optional<Result> result = co_await operation.wait_for(kHang);
  ensure(result.has_value(), "an operation never completes");
  ensure(*result || result->status == Status::closed || result->wc_status == IBV_WC_RETRY_EXC_ERR,
         result->describe());
  co_return result->check();
}

class Node {
 public:
  explicit Node(const std::vector<std::string>& words)
      : board_(map_board(words.at(0))),
        random_(std::stoull(words.at(1))),
        port_(port_in(words.at(2))) {
    for (std::size_t i = 3; i < words.size(); i += 2)
      others_.push_back({IpAddress::parse(words[i]), port_in(words.at(i + 1))});
  }

  Task<> run(Worker& worker) {
    worker.spawn(serve_all(worker));
    worker.spawn(keep_taking_datagrams(worker));
    for (unsigned i = 0; i < kCallers; ++i) worker.spawn(keep_calling(worker));
    while (board_.wind_down == 0 || callers_ != 0) co_await worker.sleep(50ms);
    for (;; co_await worker.sleep(50ms)) {
      // The datagram socket stays, with its receive.
      const Counters now = worker.counters();
      board_.drained = now.at("queue_pairs") == 1 && now.at("operations") == 1 ? 1 : 0;
    }
  }

 private:
  // As often short as long.
  std::size_t some_size(std::size_t most) {
    return kWord + random_() % std::max<std::size_t>((most - kWord) >> random_() % 12, 1);
  }

  Task<> serve_all(Worker& worker) {
    Listener listener = worker.listen(port_);
    for (;;) worker.spawn(serve(worker, co_await listener.next_request()));
  }

  // Offers memory, and echoes messages, whose tags must count up from the one that was announced.
  static Task<> serve(Worker& worker, ConnectionRequest request) {
    auto tag = load<std::uint64_t>(request.private_data().data());
    try {
      const Buffer memory = co_await worker.expose(kWord + kLargest, ConnectOptions{}.access);
      const Buffer message = worker.buffer(kLargest);
      const RemoteMemory remote = memory.remote();
      ConnectionOptions options{.private_data = bytes_of(remote)};
      options.queues.out_of_order = Want::preferred;
      for (Connection peer = co_await request.accept(worker, options);; ++tag) {
        const Buffer got = message.first(co_await outcome(peer.receive(message)));
        verify(got, tag, "a message");
        co_await outcome(peer.send(got));
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the peer has hung up, or been killed
    }
  }

  Task<> keep_calling(Worker& worker) {
    ++callers_;
    while (board_.wind_down == 0) {
      try {
        const Endpoint other = others_.at(random_() % others_.size());
        co_await call(worker, other);
        co_await send_datagrams(worker, other);
      } catch (const Error&) {
        ++board_.broken;
      }
      co_await worker.sleep(10ms);
    }
    --callers_;
  }

  Task<> call(Worker& worker, Endpoint other) {
    std::uint64_t tag = random_();
    const std::uint64_t first_tag = tag;
    ConnectionOptions options{.private_data = bytes_of(first_tag)};
    options.queues.out_of_order = random_() % 2 == 0 ? Want::preferred : Want::no;
    options.queues.fixed_wqes = random_() % 2 == 0 ? Want::preferred : Want::no;
    if (random_() % 2 == 0) options.path_mtu = IBV_MTU_512;
    Connection peer = co_await worker.connect(other, options);
    ++board_.connections;
    const auto remote = load<RemoteMemory>(peer.private_data().data());
    for (std::uint64_t round = 0, rounds = 1 + random_() % 40; round < rounds; ++round)
      co_await play_round(peer, remote, round, tag);
  }

  // The peer's memory is a word that counts the rounds, and then room for a WRITE.
  Task<> play_round(Connection& peer, RemoteMemory word, std::uint64_t round, std::uint64_t& tag) {
    Worker& worker = peer.worker();
    const RemoteMemory room{word.address + kWord, word.rkey};
    std::vector<Buffer> echoes;
    std::vector<Operation> receives;
    std::vector<Operation> sends;
    for (std::uint64_t i = 0, count = 1 + random_() % 4; i < count; ++i) {
      const Buffer& echo = echoes.emplace_back(worker.buffer(some_size(kLargest)));
      receives.push_back(peer.receive(echo));
      sends.push_back(peer.send(filled(worker.buffer(echo.size()), tag + i)));
    }
    const Buffer written = filled(worker.buffer(some_size(kLargest)), random_());
    const Buffer before = worker.buffer(kWord);
    sends.push_back(peer.write(written, room));
    sends.push_back(peer.fetch_add(before, word, 1));
    for (const Operation& send : sends) co_await outcome(send);
    ensure(tag_of(before) == round, "an atomic was lost, or done twice");

    const Buffer read = worker.buffer(written.size());
    co_await outcome(peer.read(read, room));
    verify(read, tag_of(written), "what was written and read back");
    board_.bytes += 2 * read.size();
    for (std::size_t i = 0; i < echoes.size(); ++i) {
      const std::uint32_t bytes = co_await outcome(receives[i]);
      ensure(bytes == echoes[i].size(), "an echo has another length");
      verify(echoes[i], tag++, "an echo");
      board_.bytes += 2 * echoes[i].size();
    }
    ++board_.rounds;
  }

  Task<> send_datagrams(Worker& worker, Endpoint other) {
    DatagramSocket socket = co_await worker.open_datagram_socket();
    const Recipient recipient = co_await worker.look_up(other);
    for (int i = 0; i < 8; ++i) {
      const Buffer datagram = filled(worker.buffer(some_size(kLargestDatagram)), random_());
      co_await outcome(socket.send(datagram, recipient));
    }
  }

  Task<> keep_taking_datagrams(Worker& worker) {
    for (;; co_await worker.sleep(100ms)) {
      try {
        co_await take_datagrams(worker);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device has been lost
      }
    }
  }

  Task<> take_datagrams(Worker& worker) {
    DatagramSocket socket = co_await worker.open_datagram_socket();
    co_await socket.publish(port_);
    for (const Buffer room = worker.buffer(kGrhBytes + kLargestDatagram);; ++board_.datagrams) {
      const Result got = co_await socket.receive(room);
      got.check();
      const Buffer datagram = DatagramSocket::datagram(room, got);
      verify(datagram, tag_of(datagram), "a datagram");
    }
  }

  Board& board_;
  std::mt19937_64 random_;
  std::uint16_t port_;
  std::vector<Endpoint> others_;
  unsigned callers_ = 0;
};

}  // namespace
}  // namespace manaq::soak

int main(int argc, char** argv) try {
  manaq::Runtime runtime(argc, argv);
  manaq::soak::Node node(runtime.arguments());
  return runtime.on_each_worker([&](manaq::Worker& worker) { return node.run(worker); });
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
