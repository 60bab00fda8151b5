#include "driver/objects/slot.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <random>

#include "base/log.hpp"
#include "hw/doorbell.hpp"
#include "hw/registers.hpp"
#include "support/devices.hpp"

namespace manaq::softnic {

void PrintTo(const Function::Usage& usage, std::ostream* out) {
  *out << usage.objects << " objects, " << usage.mapped_pages << " mapped pages";
}

}  // namespace manaq::softnic

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using softnic::Function;

constexpr std::uint64_t kControlOffset = Function::kWindowOffset + 4 * hw::kControlWord;
constexpr std::uint32_t kNoSuchCommand = 0xFFFF;

Config without_port() {
  Config config;
  config.port.kind = PortKind::none;
  config.device.command_timeout = 20ms;  // the adapter answers within the doorbell
  return config;
}

// Pages in the opposite order, with a hole after each, far from the embedded bus's addresses.
class ScatteredMapping final : public bus::DmaMapping {
 public:
  ScatteredMapping(Function& function, std::span<std::byte> pages, bus::DmaAccess access)
      : function_(function), block_{next_block.fetch_add(2 * pages.size()), 2 * pages.size()} {
    bus::populate(pages, access == bus::DmaAccess::read_write);
    for (std::size_t offset = 0; offset < pages.size(); offset += kPageBytes) {
      extents_.push_back({block_.address + block_.bytes - 2 * (offset + kPageBytes), kPageBytes});
      EXPECT_TRUE(function.map(extents_.back().address, pages.subspan(offset, kPageBytes), access));
    }
  }
  ~ScatteredMapping() override { function_.unmap(block_.address, block_.bytes); }

  [[nodiscard]] std::span<const bus::Extent> extents() const noexcept override { return extents_; }

 private:
  static inline std::atomic<std::uint64_t> next_block = std::uint64_t{1} << 47;

  Function& function_;
  bus::Extent block_;
  std::vector<bus::Extent> extents_;
};

}  // namespace

// It is also the hardware channel's doorbell page, and so sees each command on its way.
class Slot::Bus final : public bus::Bus, public bus::RelayedPage {
 public:
  explicit Bus(Slot& slot) : slot_(slot), inner_(slot.adapter) {}

  [[nodiscard]] std::uint64_t bar_bytes() const noexcept override {
    return slot_.bar_bytes.value_or(inner_.bar_bytes());
  }

  std::uint32_t read32(std::uint64_t offset) noexcept override {
    note_access(offset, 4);
    if (slot_.gone) return hw::kAllOnes;
    if (const auto left = slot_.reads_of_all_ones.find(offset);
        left != slot_.reads_of_all_ones.end() && left->second != 0) {
      --left->second;
      return hw::kAllOnes;
    }
    if (slot_.registers.contains(offset)) return slot_.registers.at(offset);
    if (offset == kControlOffset && slot_.window == WindowFault::kept)
      return hw::control::DeviceOwns::kMask;
    return inner_.read32(offset);
  }

  void write32(std::uint64_t offset, std::uint32_t value) noexcept override {
    note_access(offset, 4);
    if (slot_.gone) return;
    EXPECT_NE(slot_.window.load(), WindowFault::kept) << "the window is the device's";
    if (offset == kControlOffset && slot_.window == WindowFault::silent) {
      slot_.window = WindowFault::kept;
      return;
    }
    window_.at((offset - Function::kWindowOffset) / 4) = value;
    inner_.write32(offset, value);
  }

  bus::DoorbellPage doorbell_page(std::uint64_t offset) override {
    note_access(offset, kPageBytes);
    if (offset != Function::kDoorbellsOffset) return inner_.doorbell_page(offset);
    return bus::DoorbellPage(static_cast<RelayedPage&>(*this));
  }

  void ring(std::uint32_t offset, std::uint64_t value) noexcept override {
    const auto tail = static_cast<std::uint32_t>(hw::doorbell::Tail::of(value));
    if (offset == hw::kRqDoorbell) response_ = find(last_sge(hw::channel_rq, tail, 16).address);
    if (offset != hw::kSqDoorbell) return pass_on(offset, value);

    ++slot_.commands;
    hw::Sge& sge = last_sge(hw::channel_sq, tail, 32);
    auto& request = *reinterpret_cast<hw::RequestHeader*>(find(sge.address));
    const std::uint32_t code = request.request.code;
    const Fate fate = slot_.on_command ? slot_.on_command(request, sge) : Fate::served;
    if (fate == Fate::swallowed) return;
    if (fate == Fate::refused) request.request.code = kNoSuchCommand;
    pass_on(offset, value);
    if (fate == Fate::refused) {
      auto& response = *reinterpret_cast<hw::ResponseHeader*>(response_);
      response.response.code = code;
      response.status = hw::Status::failed;
    }
    if (slot_.on_response) slot_.on_response(code, response_);
  }

  bus::Pages allocate(std::size_t bytes) override { return inner_.allocate(bytes); }

  std::unique_ptr<bus::DmaMapping> map(std::span<std::byte> pages, bus::DmaAccess access) override {
    if (slot_.mappings_until_failure && (*slot_.mappings_until_failure)-- == 0) {
      slot_.mappings_until_failure.reset();
      throw Error(std::errc::not_enough_memory, {.action = "map", .cause = "the IOMMU is full"});
    }
    auto mapping = slot_.scatters_pages
                       ? std::make_unique<ScatteredMapping>(inner_.function(), pages, access)
                       : inner_.map(pages, access);
    if (channel_pages_.empty()) note_channel_memory(pages.data(), *mapping);
    return mapping;
  }

  [[nodiscard]] std::uint32_t vectors() const noexcept override { return inner_.vectors(); }
  const EventFd& interrupt(std::uint32_t vector) override {
    return slot_.loses_interrupts ? never_ : inner_.interrupt(vector);
  }
  void reset() noexcept override {
    ++slot_.resets;
    inner_.reset();
  }
  [[nodiscard]] const EventFd* removal() const noexcept override { return &slot_.removal; }

 private:
  void note_access(std::uint64_t offset, std::uint64_t bytes) const noexcept {
    if (offset > bar_bytes() || bytes > bar_bytes() - offset) ++slot_.accesses_outside_bar;
  }

  // The driver's first mapping holds all of the hardware channel.
  void note_channel_memory(std::byte* page, const bus::DmaMapping& mapping) {
    for (const bus::Extent& extent : mapping.extents()) {
      for (std::uint64_t at = 0; at < extent.bytes; at += kPageBytes, page += kPageBytes)
        channel_pages_[extent.address + at] = page;
    }
  }

  [[nodiscard]] std::byte* find(std::uint64_t address) const {
    return channel_pages_.at(round_down(address, kPageBytes)) + address % kPageBytes;
  }

  [[nodiscard]] hw::Sge& last_sge(hw::ChannelRing ring, std::uint32_t tail,
                                  std::uint32_t bytes_before_tail) const {
    const std::uint64_t start = std::bit_cast<hw::Establish>(window_).address(ring);
    return *reinterpret_cast<hw::Sge*>(find(start + (tail - bytes_before_tail) % kPageBytes));
  }

  void pass_on(std::uint32_t offset, std::uint64_t value) const noexcept {
    inner_.function().ring(hw::DoorbellPageId{0}, offset, value);
  }

  Slot& slot_;
  softnic::EmbeddedBus& inner_;
  EventFd never_;
  hw::Window window_{};
  std::map<std::uint64_t, std::byte*> channel_pages_;
  std::byte* response_ = nullptr;
};

Slot::Slot(const softnic::Traits& traits)
    : config(without_port()),
      adapter(config, traits,
              softnic::EmbeddedOptions{.clock = Clock(now), .progress_thread = false}) {
  log::set_level(LogLevel::error);  // each refusal is a warning
}

std::unique_ptr<bus::Bus> Slot::bus() { return std::make_unique<Bus>(*this); }

Device Slot::open() { return test::device_on(bus(), config); }

void Slot::vanish() {
  adapter.reset();
  gone = true;
}

void Slot::doom(unsigned nth, Fate fate) {
  on_command = [this, doomed = commands + nth + 1, fate](hw::RequestHeader&, hw::Sge&) {
    return commands == doomed ? fate : Fate::served;
  };
}

std::vector<ibv_wc> Slot::collect(CompletionQueue& cq, std::size_t count) {
  constexpr unsigned kQuietPolls = 50;
  const auto deadline = std::chrono::steady_clock::now() + 10s;  // some wait for the event thread
  std::vector<ibv_wc> all;
  for (unsigned quiet = 0; quiet < kQuietPolls && std::chrono::steady_clock::now() < deadline;) {
    std::array<ibv_wc, 7> some{};
    const std::size_t got = cq.poll(some);
    all.insert(all.end(), some.begin(), some.begin() + got);
    quiet = got == 0 && all.size() >= count ? quiet + 1 : 0;
    now += 1us;
  }
  return all;
}

Loop::Loop(const Device& device, const QueuePairOptions& options, std::uint32_t cq_entries)
    : address(device.addresses()[0]),
      context(device),
      domain(device),
      cq(context, cq_entries),
      memory(MemoryRegion::allocate(domain, kBytes, kAllAccess)),
      a(domain, cq, cq, options),
      b(domain, cq, cq, options) {}

void Loop::connect() {
  if (a.options().type == IBV_QPT_UD) {
    a.activate(kQkey);
    b.activate(kQkey);
  } else {
    a.connect({.address = address, .qpn = b.number()});
    b.connect({.address = address, .qpn = a.number()});
  }
}

void move_to(QueuePair& qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  qp.modify(attributes, IBV_QP_STATE);
}

void fill(std::span<std::byte> memory, unsigned seed) {
  std::minstd_rand random(seed + 1);
  for (std::byte& byte : memory) byte = static_cast<std::byte>(random() >> 8);
}

testing::AssertionResult fails(const std::function<void()>& action, std::errc code,
                               std::string_view words) {
  try {
    action();
  } catch (const Error& error) {
    const bool says_so = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(error.code() == code && says_so)
           << std::make_error_code(error.code()).message() << ": " << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

testing::AssertionResult carries_a_message(Slot& slot, Loop& loop) {
  constexpr std::uint32_t kLength = 100;
  const std::span<std::byte> sent = loop.memory.bytes().first(kLength);
  fill(sent, static_cast<unsigned>(slot.now.count()));
  const std::array from{loop.memory.sge(0, kLength)};
  const std::array to{loop.memory.sge(kLength, kLength)};
  if (!loop.b.post_recv({.wr_id = 1001, .sges = to}) ||
      !loop.a.post_send({.wr_id = 1002, .sges = from, .flags = IBV_SEND_SIGNALED})) {
    return testing::AssertionFailure() << "a request was refused";
  }
  const std::vector<ibv_wc> done = slot.collect(loop.cq, 2);
  if (done.size() != 2) return testing::AssertionFailure() << done.size() << " completions";
  for (std::size_t i = 0; i < done.size(); ++i) {
    if (done[i].status != IBV_WC_SUCCESS || done[i].wr_id != 1001 + i)
      return testing::AssertionFailure() << done[i].wr_id << ": " << describe(done[i]);
  }
  return testing::AssertionResult(
             std::ranges::equal(sent, loop.memory.bytes().subspan(kLength, kLength)))
         << "the data differ";
}

}  // namespace manaq::test
