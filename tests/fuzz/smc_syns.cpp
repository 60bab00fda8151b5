// TCP's SYNs and SYN-ACKs, between the editors of two taps.
#include <net/ethernet.h>
#include <netinet/in.h>

#include <vector>

#include "base/bytes.hpp"
#include "fuzz/target.hpp"
#include "smcr/syn_editor.hpp"

namespace manaq::fuzz {
namespace {

using smcr::SynEditor;

// From 0.0.0.0:0 to the same, with the options that the input gives.
std::vector<std::byte> syn_frame(Input& input, bool answers) {
  constexpr std::size_t kIp = 14;
  constexpr std::size_t kTcp = kIp + 20;
  const std::size_t words = 5 + input.below(11);
  std::vector<std::byte> frame(kTcp + 4 * words);
  store(&frame[kIp - 2], swap16(ETHERTYPE_IP));
  frame[kIp] = std::byte{0x45};
  store(&frame[kIp + 2], swap16(static_cast<std::uint16_t>(frame.size() - kIp)));
  frame[kIp + 9] = std::byte{IPPROTO_TCP};
  frame[kTcp + 12] = static_cast<std::byte>(words << 4);
  frame[kTcp + 13] = static_cast<std::byte>(answers ? 0x12 : 0x02);
  for (std::byte& option : std::span(frame).subspan(kTcp + 20)) option = std::byte{input.byte()};
  return frame;
}

class SmcSyns final : public Target {
 public:
  void run(Input& input) override {
    const Endpoint any{IpAddress::from_ipv4({})};
    SynEditor client;
    SynEditor server;
    const SynEditor::Registration calling(client, any);
    const SynEditor::Registration listening(server, any);
    do {
      const bool may_damage = !input.empty();
      carry(input, syn_frame(input, false), client, server);
      carry(input, syn_frame(input, true), server, client);
      ensure(client.take_agreement(any, any) || may_damage, "the ends agree on SMC-R");
    } while (!input.empty());
  }

 private:
  static void spoil(Input& input, std::vector<std::byte>& frame) {
    if (input.one_in(8)) frame.resize(input.below(frame.size() + 16));
    if (input.one_in(3)) input.damage(frame);
  }

  static void carry(Input& input, std::vector<std::byte> frame, SynEditor& from, SynEditor& to) {
    spoil(input, frame);
    const std::size_t bytes = frame.size();
    frame.resize(bytes + SynEditor::kOptionBytes - (input.one_in(8) ? 1 : 0));
    frame.shrink_to_fit();  // so that an access past its end is seen
    const std::size_t edited = from.outgoing(frame, bytes);
    ensure(edited <= frame.size(), "a frame keeps within its room");
    frame.resize(edited);
    spoil(input, frame);
    frame.shrink_to_fit();
    to.incoming(frame);
  }
};

}  // namespace

std::unique_ptr<Target> smc_syns() { return std::make_unique<SmcSyns>(); }

}  // namespace manaq::fuzz
