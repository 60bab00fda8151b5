// What Linux says to a program on its mana_ib: replies and events of uverbs and rdma_cm, and sysfs.
#include <deque>
#include <iterator>

#include "api/renewable.hpp"
#include "driver/uverbs/control_plane.hpp"
#include "fuzz/leaks.hpp"
#include "fuzz/meddling_kernel.hpp"
#include "fuzz/target.hpp"

namespace manaq::fuzz {
namespace {

// It keeps the API's rules, so only a call that makes something may fail.
class KernelProgram {
 public:
  KernelProgram(const Device& device, MeddlingKernel& kernel)
      : device_(object_of(device)), kernel_(kernel) {}

  void step(Input& input) {
    switch (input.below(16)) {
      case 0:
      case 1: kernel_.attempt([&] { connect(input); }); break;
      case 2: kernel_.attempt([&] { listen(input); }); break;
      case 3: kernel_.attempt([&] { add_queue_pair(input); }); break;
      case 4:
        kernel_.attempt([&] { std::ignore = MemoryRegion::allocate(domain_, kPageBytes, 0); });
        break;
      case 5: kernel_.attempt([&] { std::ignore = device_.counters(); }); break;
      case 6: kernel_.damage_file(); break;
      case 7: take_device_event(); break;
      case 8: now_ += std::chrono::seconds(input.below(10)); break;
      case 9:
      case 10:
      case 11: answer(input); break;
      default: kernel_.raise_cm_event(ids_.empty() ? cm::Id{} : any_id(input)->first);
    }
    poll();
  }

  void finish() {
    for (const auto& [id, state] : std::exchange(ids_, {})) manager_.release(id);
    for (int turns = 0; turns < 2; ++turns, now_ += std::chrono::minutes(1)) poll();
    const Counters left = manager_.counters();
    ensure(left.at("listeners") + left.at("connections") + left.at("timers") == 0,
           "all that was released goes away in time");
    ensure(kernel_.has_all_ids_back(), "each of the kernel's ids is destroyed once");
  }

 private:
  using News = cm::Event::Type;
  enum class Role : std::uint8_t { listens, resolves, connects, accepts };
  struct IdState {
    Role role;
    std::optional<News> last = {};
    bool is_answered = false;
  };
  using Ids = std::map<cm::Id, IdState>;

  Ids::iterator any_id(Input& input) { return std::next(ids_.begin(), input.below(ids_.size())); }

  void connect(Input& input) {
    if (input.one_in(4)) {
      ids_[manager_.resolve({}, peer_.address)] = {Role::resolves};
    } else {
      ids_[manager_.connect({.peer = peer_, .traffic_class = input.byte()}, {.qpn = 0x204})] = {
          Role::connects};
    }
  }
  void listen(Input& input) {
    const Endpoint own{IpAddress::parse("10.0.0.4"), 7471};
    ids_[manager_.listen(own, cm::PortSpace::tcp, 1 + input.below(2))] = {Role::listens};
  }

  void add_queue_pair(Input& input) {
    if (pairs_.size() == 3) pairs_.pop_front();
    const QueuePairOptions options{.max_send_wr = 1 + input.below(200), .max_recv_wr = 4};
    QueuePair& qp = pairs_.emplace_back(domain_, cq_, cq_, options);
    numbers_.insert(qp.number());
    qp.connect({.address = peer_.address, .qpn = 0x345});
    if (qp.post_recv(RecvRequest{})) ++posted_;
    if (qp.post_send(SendRequest{.flags = IBV_SEND_SIGNALED})) ++posted_;
  }

  void answer(Input& input) {
    if (ids_.empty()) return;
    const auto entry = any_id(input);
    auto& [id, state] = *entry;
    if (input.one_in(8)) {
      manager_.release(id);
      ids_.erase(entry);
    } else if (state.last == News::request || state.last == News::reply) {
      if (std::exchange(state.is_answered, true)) return;
      const ibv_qp_attr attributes = manager_.attributes(id);
      const auto mtu = load<std::uint32_t>(bytes_of(attributes.path_mtu).data());
      ensure(mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096, "a connection has a path MTU that exists");
      if (input.one_in(8)) return manager_.reject(id);
      if (state.last == News::request) return manager_.accept(id, {.qpn = 0x204});
      manager_.establish(id);
      state.last = News::established;
    } else if (state.last == News::established && state.role != Role::resolves) {
      manager_.disconnect(id);
    }
  }

  void take_device_event() {
    if (is_lost()) return;
    kernel_.raise_event();
    while (const std::optional<Event> event = device_.next_event()) {
      ensure(event->type != IBV_EVENT_QP_FATAL || numbers_.contains(event->qp_num),
             "an event names one of our queue pairs");
    }
  }

  // A thread says that the kernel has an event.
  void poll() {
    const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    for (;; context_.wait(std::chrono::milliseconds(1))) {
      while (const std::optional<cm::Event> event = manager_.poll(now_)) take(*event);
      if (!kernel_.has_cm_events() || is_lost()) break;
      ensure(std::chrono::steady_clock::now() < end, "each event is read");
    }
    std::array<ibv_wc, 8> some{};
    for (const ibv_wc& one : std::span(some).first(cq_.poll(some)))
      ensure(one.status != IBV_WC_SUCCESS && posted_-- != 0, "requests only fail, and only once");
  }

  void take(const cm::Event& event) {
    ensure(ids_.contains(event.id) == (event.type != News::request), "an event names a live id");
    IdState& state = ids_.try_emplace(event.id, IdState{Role::accepts}).first->second;
    const std::optional<News> last = std::exchange(state.last, event.type);
    ensure(!last || last == News::request || last == News::reply || last == News::established,
           "nothing follows a failure");
    ensure(event.type != News::reply || (state.role == Role::connects && !last),
           "a reply comes only to a request, and once");
    ensure(event.type != News::established || (state.role == Role::resolves && !last) ||
               (last == News::request && state.is_answered),
           "only what was accepted or resolved is established, and once");
    ensure(event.type != News::no_route || !last, "a route is missed only before the request");
  }

  [[nodiscard]] bool is_lost() const { return driver_of(device_)->health().lost(); }

  Device device_;
  MeddlingKernel& kernel_;
  Endpoint peer_{IpAddress::parse("10.0.0.5"), 7471};
  Context context_{device_};
  ProtectionDomain domain_{device_};
  CompletionQueue cq_{context_, 1024};
  std::deque<QueuePair> pairs_;
  std::set<std::uint32_t> numbers_;
  unsigned posted_ = 0;
  cm::Manager manager_{device_, context_};
  Ids ids_;
  Instant now_ = Instant() + std::chrono::hours(1);
};

class KernelReplies final : public Target {
 public:
  void run(Input& input) override {
    const std::pair before(open_descriptors(), shared_mappings());
    use_kernel(input);
    ensure(open_descriptors() == before.first, "no descriptor is left");
    ensure(shared_mappings() == before.second, "no mapping is left");
  }

 private:
  static void use_kernel(Input& input) {
    test::FakeKernel sound;
    sound.set_route(test::FakeKernel::kGuid, {IpAddress::parse("10.0.0.4"), 7471},
                    {IpAddress::parse("10.0.0.5"), 40'000}, IBV_MTU_1024);
    const auto kernel = std::make_shared<MeddlingKernel>(sound, input);
    while (input.one_in(8)) kernel->damage_file();

    Config config;
    config.device.name = "kernel";
    config.device.command_timeout = std::chrono::milliseconds(1);
    std::optional<Device> device;
    std::optional<KernelProgram> program;
    kernel->attempt([&] {
      device.emplace(
          std::make_shared<api::RenewableDevice>(driver::uverbs::open_device(kernel, config)));
      program.emplace(*device, *kernel);
    });
    if (program) {
      while (!input.empty()) program->step(input);
      program->finish();
      program.reset();
    }
    ensure(kernel->has_all_objects_back() || driver_of(device.value())->health().lost(),
           "each object is destroyed once, unless the device is given up");
  }
};

}  // namespace

std::unique_ptr<Target> kernel_replies() { return std::make_unique<KernelReplies>(); }

}  // namespace manaq::fuzz
