#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "bus/local_link.hpp"
#include "fuzz/input.hpp"
#include "softnic/link/ring.hpp"
#include "softnic/link/shm/process_socket.hpp"
#include "softnic/link/shm/shared_file.hpp"

namespace manaq::fuzz {

// A process of the local link that says what the input has it say. From the bytes and descriptors
// that it has sent, it knows whether the adapter must keep it or drop it.
class LinkPeer : Immovable {
 public:
  static constexpr unsigned kHost = 9;
  static constexpr std::uint32_t kQp = 256;
  static constexpr bus::LocalLink::Port kListensOn{false, 7471};
  // Those that any of them has claimed.
  using Incarnations = std::set<std::uint64_t>;

  // `link` is that of the adapter at the other end.
  LinkPeer(softnic::ProcessSocket socket, bool is_caller, const bus::LocalLink& link,
           Incarnations& incarnations);

  void send_message(Input& input);
  void write_ring(Input& input);
  void write_directory(Input& input) const;
  // For when the adapter has read all. Returns whether that has kept it.
  [[nodiscard]] bool check();

 private:
  enum class Stage : std::uint8_t { calls, greets, joined };
  enum class Fate : std::uint8_t { kept, either, dropped };
  enum class File : std::uint8_t { directory, ring, process, socket, small, unsealed, read_only };
  struct Utterance {
    std::vector<std::byte> bytes;
    std::vector<File> files;
  };

  [[nodiscard]] Utterance compose(Input& input, Stage stage) const;
  [[nodiscard]] Descriptor open(File file);
  [[nodiscard]] Fate judge(const Utterance& message);

  softnic::ProcessSocket socket_;
  Stage stage_;
  const bus::LocalLink& link_;
  Incarnations& incarnations_;
  Fate fate_ = Fate::kept;
  MacAddress mac_;
  softnic::SharedFile directory_;
  std::array<Descriptor, 2> wake_ends_;
  std::set<std::pair<std::uint8_t, std::uint8_t>> rings_;
  bus::Pages last_ring_;
  std::optional<softnic::RingWriter> writer_;
};

}  // namespace manaq::fuzz
