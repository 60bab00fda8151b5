// Sends one message between two RC queue pairs of one device.
#include <array>
#include <iostream>
#include <manaq/manaq.hpp>
#include <string_view>

int main() try {
  manaq::Config config;
  config.port.kind = manaq::PortKind::none;
  const manaq::Device device(config);
  const manaq::ProtectionDomain domain(device);
  manaq::CompletionQueue cq(manaq::Context(device), 256);

  manaq::QueuePair sender(domain, cq, cq);
  manaq::QueuePair receiver(domain, cq, cq);
  sender.connect({.address = device.addresses()[0], .qpn = receiver.number()});
  receiver.connect({.address = device.addresses()[0], .qpn = sender.number()});

  std::array<char, 64> text{"hello"};
  const manaq::MemoryRegion memory(domain, std::as_writable_bytes(std::span(text)),
                                   IBV_ACCESS_LOCAL_WRITE);
  const std::array from{memory.sge(0, 5)};
  const std::array to{memory.sge(32, 32)};
  if (!receiver.post_recv({.sges = to}) || !sender.post_send({.sges = from})) return 1;

  std::array<ibv_wc, 1> done{};
  while (cq.poll(done) == 0) {
  }
  if (done[0].status != IBV_WC_SUCCESS) throw std::runtime_error(manaq::describe(done[0]));
  std::cout << std::string_view(&text[32], done[0].byte_len) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
