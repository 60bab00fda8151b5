// Every command goes by ioctl: write(2) is refused after a change of credentials.
#include "driver/uverbs/command_file.hpp"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "base/backoff.hpp"
#include "base/fail.hpp"
#include "driver/uverbs/abi.hpp"
#include "driver/uverbs/survey.hpp"

namespace manaq::driver::uverbs {
namespace {

constexpr std::size_t kMostAttributes = 5;

ib_uverbs_attr output(std::uint16_t id, std::span<const std::byte> place) noexcept {
  ib_uverbs_attr attribute{};
  attribute.attr_id = id;
  attribute.len = static_cast<std::uint16_t>(place.size());
  attribute.flags = UVERBS_ATTR_F_MANDATORY;
  attribute.data = address_of(place.data());
  return attribute;
}

// A short one takes the pointer's place.
ib_uverbs_attr input(std::uint16_t id, std::span<const std::byte> bytes) noexcept {
  ib_uverbs_attr attribute = output(id, bytes);
  if (bytes.size() > sizeof attribute.data) return attribute;
  attribute.data = 0;
  std::ranges::copy(bytes, writable_bytes_of(attribute.data).begin());
  return attribute;
}

}  // namespace

void make_nonblocking(const Descriptor& file) noexcept { fcntl(file.get(), F_SETFL, O_NONBLOCK); }

// Not by the command GET_CONTEXT, which fails in an ioctl from Linux 6.15 on.
CommandFile::CommandFile(System& system, const std::filesystem::path& node,
                         std::chrono::milliseconds timeout)
    : system_(system),
      timeout_(timeout),
      owner_(getpid()),
      file_([&] { return system.open(node, 0); }) {
  const std::string action = "open " + node.string();
  const auto require = [&](int number) {
    errno = number == EINVAL ? EIO : number;  // no mistake of the user's
    if (number != 0) fail_with_errno(action, "see what `dmesg` says");
  };
  require(file_ ? 0 : errno);
  std::array context{output(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, bytes_of(vectors_))};
  require(invoke(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, context));
  vectors_ = std::max(vectors_, 1U);
  // Before the first queue pair, which takes it as its own.
  std::array events{output(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, {})};
  require(invoke(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, events));
  events_ = Descriptor(static_cast<int>(events[0].data));
  make_nonblocking(events_);

  const auto bytes = static_cast<std::size_t>(getpagesize());
  void* page = mmap(nullptr, bytes, PROT_WRITE, MAP_SHARED, file_.get(), 0);
  require(page != MAP_FAILED ? 0 : errno);
  page_ = {static_cast<std::byte*>(page), bytes};
  madvise(page, bytes, MADV_DONTFORK);  // a child must not ring for its parent's queues
}

CommandFile::~CommandFile() {
  if (!is_forked()) munmap(page_.data(), page_.size());
}

bool CommandFile::is_forked() const noexcept { return getpid() != owner_; }

// Once the mapping and the descriptor are gone, the kernel destroys all that the file has.
void CommandFile::close() noexcept {
  const std::scoped_lock lock(closing_);
  if (!is_forked()) {
    std::ignore = mmap(page_.data(), page_.size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
  file_ = {};
}

int CommandFile::invoke(std::uint16_t object, std::uint16_t method,
                        std::span<ib_uverbs_attr> attributes) noexcept {
  alignas(ib_uverbs_ioctl_hdr)
      std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr) + kMostAttributes * sizeof(ib_uverbs_attr)>
          buffer{};
  auto& header = *reinterpret_cast<ib_uverbs_ioctl_hdr*>(buffer.data());
  header.length = static_cast<std::uint16_t>(sizeof header + attributes.size_bytes());
  header.object_id = object;
  header.method_id = method;
  header.num_attrs = static_cast<std::uint16_t>(attributes.size());
  header.driver_id = kDriverId;
  std::memcpy(&buffer[sizeof header], attributes.data(), attributes.size_bytes());
  const std::shared_lock lock(closing_);
  if (!file_) return EIO;
  if (!system_.ioctl(file_.get(), header)) return errno;
  std::memcpy(attributes.data(), &buffer[sizeof header], attributes.size_bytes());
  return 0;
}

void CommandFile::call(const Command& command) {
  if (is_forked()) {
    throw Error(std::errc::operation_not_permitted,
                {.action = std::string(command.action),
                 .cause = "the device was opened before a fork, and its objects are the parent's",
                 .remedy = "open it again in the child"});
  }
  std::ranges::fill(command.driver_response, std::byte{});  // an older kernel writes only a part
  const std::uint64_t code = command.code;
  std::vector attributes{input(UVERBS_ATTR_WRITE_CMD, bytes_of(code)),
                         input(UVERBS_ATTR_CORE_IN, command.request),
                         output(UVERBS_ATTR_CORE_OUT, command.response),
                         input(UVERBS_ATTR_UHW_IN, command.driver_request),
                         output(UVERBS_ATTR_UHW_OUT, command.driver_response)};
  std::erase_if(attributes, [](const ib_uverbs_attr& attribute) { return attribute.len == 0; });
  if (const int number = invoke(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes))
    fail(number, command.action, command.pinned_bytes);
}

void CommandFile::undo(const Command& command) noexcept {
  try {
    if (!is_forked() && !health_.lost()) call(command);
  } catch (const std::exception& error) {
    health_.give_up(error.what());
  }
}

std::optional<ib_uverbs_async_event_desc> CommandFile::next_event() noexcept {
  if (is_forked() || health_.lost()) return std::nullopt;
  ib_uverbs_async_event_desc event{};
  const ssize_t got = read(events_.get(), &event, sizeof event);
  if (got < 0 && errno != EIO) return std::nullopt;
  if (got == sizeof event && event.event_type != IBV_EVENT_DEVICE_FATAL) return event;
  health_.give_up(kRemoved);
  return std::nullopt;
}

void CommandFile::fail(int number, std::string_view action, std::size_t pinned_bytes) {
  Error::Text text{.action = std::string(action), .cause = std::generic_category().message(number)};
  auto code = std::errc{number};
  if (number == EIO) {
    // The queue pairs may run on until the kernel says "device fatal". This may be the only thread
    // that would read that, and no other event matters now.
    const Backoff backoff({.spin = {},
                           .shortest = std::chrono::milliseconds(1),
                           .longest = std::chrono::milliseconds(20)});
    while (!health_.lost() && (next_event() || backoff.sleep_within(timeout_))) {
    }
    health_.give_up(kRemoved);
    health_.require_alive(action);
  } else if (pinned_bytes != 0 && (number == ENOMEM || number == EPERM)) {
    const KernelDevice::Obstacle limit = locked_memory_obstacle(system_.root(), pinned_bytes);
    code = limit.code;
    text.cause = limit.cause;
    text.remedy = limit.remedy;
  } else if (pinned_bytes != 0 && number == EFAULT) {
    text.cause = "the memory is not mapped for such use, or the kernel cannot pin it for long";
    text.remedy = "use anonymous memory, and IBV_ACCESS_LOCAL_WRITE only where it is writable";
  } else if (pinned_bytes != 0 && number == EOPNOTSUPP) {
    text.remedy = "use a VM that is not confidential: the kernel of one pins nothing for a device";
  } else {
    if (number == EPROTO) text.cause = "the device has refused it";
    if (number == EINVAL) code = std::errc::io_error;  // the arguments have been checked
    text.remedy = "see what `dmesg` says";
  }
  throw Error(code, text);
}

}  // namespace manaq::driver::uverbs
