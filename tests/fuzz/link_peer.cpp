#include "fuzz/link_peer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "fuzz/target.hpp"
#include "softnic/link/shm/messages.hpp"
#include "softnic/link/socket_pair.hpp"
#include "support/rig.hpp"
#include "wire/header_template.hpp"

namespace manaq::fuzz {
namespace {

namespace shm = softnic::shm;
using softnic::SharedFile;

template <class Body>
std::vector<std::byte> copy_of(const Body& body) {
  return {bytes_of(body).begin(), bytes_of(body).end()};
}

// Over IPv6, so that it cannot pass for one of the connection between the real processes.
std::vector<std::byte> stray_frame(Input& input) {
  const wire::HeaderTemplate path({test::mac_of(LinkPeer::kHost), test::mac_of(1),
                                   test::address_of(LinkPeer::kHost, test::Family::ipv6),
                                   test::address_of(1, test::Family::ipv6), 0xC000, 64, 0, 0,
                                   false});
  const std::uint32_t bytes = input.one_in(8) ? input.below(9000) : input.byte();
  std::vector<std::byte> frame(std::max(bytes, 64U));
  path.write(frame.data(), bytes - path.bytes() + wire::kUdpBytes);
  frame.resize(bytes);
  return frame;
}

}  // namespace

LinkPeer::LinkPeer(softnic::ProcessSocket socket, bool is_caller, const bus::LocalLink& link,
                   Incarnations& incarnations)
    : socket_(std::move(socket)),
      stage_(is_caller ? Stage::calls : Stage::greets),
      link_(link),
      incarnations_(incarnations),
      directory_(SharedFile::create("fuzz", sizeof(softnic::Directory), SharedFile::Access::read)),
      wake_ends_(softnic::socket_pair()) {}

LinkPeer::Utterance LinkPeer::compose(Input& input, Stage stage) const {
  const std::uint64_t incarnation = incarnations_.size() + 1;
  if (stage == Stage::calls)
    return {copy_of(shm::Call{.number = kHost, .incarnation = incarnation}), {}};
  if (stage == Stage::greets) {
    return {copy_of(shm::Hello{.mac = test::mac_of(kHost),
                               .incarnation = incarnation,
                               .mtu = 4200,
                               .address_count = 1,
                               .addresses = {test::address_of(kHost)}}),
            {File::directory, File::process}};
  }
  const auto queue = [&] { return static_cast<softnic::QueueIndex>(input.below(3)); };
  switch (input.below(6)) {
    case 0: return {copy_of(shm::Type::wake), {}};
    case 1: return {copy_of(shm::Ring{.from = input.byte(), .to = queue()}), {File::ring}};
    case 2: return {copy_of(shm::WakeSocket{.queue = queue()}), {File::socket}};
    case 3: return {copy_of(shm::Type::sockets), {File::socket}};
    case 4: return {copy_of(shm::Type::farewell), {}};
    default: {
      std::vector<std::byte> bytes = stray_frame(input);
      bytes.insert(bytes.begin(), std::byte{raw(shm::Type::frame)});
      return {bytes, {}};
    }
  }
}

Descriptor LinkPeer::open(File file) {
  using enum SharedFile::Access;
  constexpr std::size_t kRingBytes = softnic::ring::kMappedBytes;
  const auto copy = [](const Descriptor& own) { return Descriptor(dup(own.get())); };
  switch (file) {
    case File::directory: return copy(directory_.file);
    case File::socket: return copy(wake_ends_[0]);
    case File::process: return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
    case File::small: return SharedFile::create("fuzz", kPageBytes, read_write).file;
    case File::read_only: return SharedFile::create("fuzz", kRingBytes, read).file;
    case File::unsealed: {
      Descriptor made(memfd_create("fuzz", MFD_CLOEXEC));
      ensure(ftruncate(made.get(), kRingBytes) == 0, "there is memory");
      return made;
    }
    case File::ring: break;
  }
  SharedFile made = SharedFile::create("fuzz", kRingBytes, read_write);
  last_ring_ = std::move(made.pages);
  writer_.emplace(last_ring_.bytes().data());
  return std::move(made.file);
}

void LinkPeer::send_message(Input& input) {
  Utterance message =
      compose(input, input.one_in(16) ? static_cast<Stage>(input.below(3)) : stage_);
  if (input.one_in(16)) message.bytes.resize(input.below(message.bytes.size() + 8));
  if (input.one_in(4)) input.damage(message.bytes);
  if (input.one_in(8)) message.files.resize(input.below(5), File::socket);
  for (File& file : message.files) {
    if (input.one_in(8)) file = static_cast<File>(input.below(raw(File::read_only) + 1));
  }
  std::vector<Descriptor> opened;
  std::vector<int> numbers;
  for (const File file : message.files) numbers.push_back(opened.emplace_back(open(file)).get());
  ensure(shm::send(socket_.get(), message.bytes, numbers) == 0, "a peer that is kept is heard");
  fate_ = std::max(fate_, judge(message));
}

LinkPeer::Fate LinkPeer::judge(const Utterance& message) {
  using enum shm::Type;
  if (message.bytes.empty()) return Fate::dropped;
  const std::byte* bytes = message.bytes.data();
  const auto type = load<shm::Type>(bytes);
  const auto is = [&](shm::Type wanted, std::size_t size) {
    return type == wanted && message.bytes.size() == size;
  };
  const auto has = [&](File first) { return !message.files.empty() && message.files[0] == first; };
  if (type == wake || type == farewell) return Fate::kept;

  if (stage_ == Stage::calls) {
    if (!is(call, sizeof(shm::Call)) || load<shm::Call>(bytes).version != shm::kVersion)
      return Fate::dropped;
    stage_ = Stage::greets;
    const std::uint64_t incarnation = load<shm::Call>(bytes).incarnation;
    return incarnations_.insert(incarnation).second && incarnation != 0 ? Fate::kept : Fate::either;
  }
  if (stage_ == Stage::greets) {
    if (!is(hello, sizeof(shm::Hello)) || !has(File::directory)) return Fate::dropped;
    const auto said = load<shm::Hello>(bytes);
    stage_ = Stage::joined;
    mac_ = said.mac;
    incarnations_.insert(said.incarnation);
    return said.address_count <= said.addresses.size() ? Fate::kept : Fate::dropped;
  }
  if (is(shm::Type::ring, sizeof(shm::Ring)) && has(File::ring)) {
    const auto said = load<shm::Ring>(bytes);
    if (!rings_.emplace(said.from, said.to).second) return Fate::dropped;
    return said.to == 0 ? Fate::kept : Fate::either;  // only the first queue is sure to be there
  }
  const bool is_right = type == frame || is(wake_socket, sizeof(shm::WakeSocket)) ||
                        (is(sockets, 1) && !message.files.empty());
  return is_right ? Fate::kept : Fate::dropped;
}

void LinkPeer::write_ring(Input& input) {
  if (!writer_) return;
  const std::vector<std::byte> frame = stray_frame(input);
  const auto bytes = static_cast<std::uint32_t>(frame.size());
  std::byte* place = writer_->reserve(bytes);
  if (place == nullptr) return;
  std::ranges::copy(frame, place);
  writer_->push(bytes, input.one_in(2));
  writer_->commit();
  if (!input.one_in(4)) return;
  input.damage({place - softnic::ring::kHeaderBytes, softnic::ring::kHeaderBytes});
  fate_ = std::max(fate_, Fate::either);
}

void LinkPeer::write_directory(Input& input) const {
  auto& directory = *reinterpret_cast<softnic::Directory*>(directory_.pages.bytes().data());
  const softnic::QueueIndex queue = input.byte();
  directory.set_queue_of(kQp, queue);
  directory.sleep_words[queue].store(input.byte());
  directory.number = input.byte();
  (input.one_in(2) ? directory.later_listeners : directory.first_listeners)
      .set(softnic::Directory::bit_of(kListensOn));
}

bool LinkPeer::check() {
  std::array<std::byte, 1> type{};
  while (const std::optional<shm::Message> heard = shm::peek(socket_.get(), type)) {
    if (heard->bytes.empty()) {
      ensure(fate_ != Fate::kept, "a peer that keeps the rules is kept");
      return false;
    }
    shm::consume(socket_.get());
  }
  ensure(fate_ != Fate::dropped, "a peer that breaks a rule is dropped");
  ensure(stage_ != Stage::joined || link_.peer_at(mac_) != softnic::PeerId::none,
         "a peer that has joined is known");
  return true;
}

}  // namespace manaq::fuzz
