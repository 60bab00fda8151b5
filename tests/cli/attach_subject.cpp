// A program for manaq-cli to attach to. It prints a line once it is as its argument says, and ends
// with its standard input.
#include <array>
#include <iostream>
#include <manaq/manaq.hpp>
#include <manaq/metrics.hpp>
#include <string>
#include <vector>

namespace {

void announce_and_wait() {
  std::cout << "ready" << std::endl;  // NOLINT(performance-avoid-endl): the test waits for it
  for (std::string line; std::getline(std::cin, line);) {
  }
}

void have_queue_pairs(const manaq::Config& config, std::size_t count) {
  const manaq::Device device(config);
  const manaq::ProtectionDomain domain(device);
  const manaq::CompletionQueue cq(manaq::Context(device), 64);
  std::vector<manaq::QueuePair> qps;
  while (qps.size() < count) {
    auto& qp = qps.emplace_back(domain, cq, cq,
                                manaq::QueuePairOptions{.max_send_wr = 1, .max_recv_wr = 1});
    qp.connect({.address = device.addresses()[0], .qpn = qp.number()});
  }
  announce_and_wait();
}

// Three devices, and metrics whose label and help are `text`.
void offer_text(const manaq::Config& config, const std::string& text) {
  const std::array devices{manaq::Device(config), manaq::Device(config), manaq::Device(config)};
  const manaq::MetricSource source([&](manaq::MetricSet& metrics) {
    metrics.counter("subject_requests", text, UINT64_MAX, {{"key", text}});
    metrics.histogram("subject_wait_seconds", "Waits", {{0.001, 0.1}, {1, 2, 3}, 7.5});
  });
  announce_and_wait();
}

// Of three workers, the last blocks in a task, with a send that nobody receives.
void block_a_worker(manaq::Config config) {
  config.workers.count = 3;
  manaq::Runtime runtime(config);
  runtime.run([&](manaq::Worker& worker) -> manaq::Task<> {
    if (worker.index() != 2) co_return;
    const manaq::CompletionQueue cq(worker.context(), 64);
    manaq::QueuePair qp(worker.domain(), cq, cq);
    qp.connect({.address = worker.device().addresses()[0], .qpn = qp.number()},
               {.min_rnr_timer = 20});
    if (!qp.post_send({.wr_id = 77})) throw std::runtime_error("the send is refused");
    announce_and_wait();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  manaq::Config config{.port = {.kind = manaq::PortKind::none}};
  config.load_environment();
  if (words.at(0) == "qps") have_queue_pairs(config, std::stoul(words.at(1)));
  if (words.at(0) == "text") offer_text(config, words.at(1));
  if (words.at(0) == "blocked") block_a_worker(config);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
