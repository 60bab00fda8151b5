// Copies standard input to a stream, and the stream to standard output.
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/blocking_io.hpp"
#include "common/descriptor.hpp"
#include "smc/commands.hpp"

namespace manaq::smc_app {
namespace {

// Once the peer has finished writing, no read is left to tell of a reset.
constexpr Duration kLookAtHalfClosedStream = std::chrono::milliseconds(500);

bool is_ready(int descriptor, short events, int milliseconds = 0) noexcept {
  pollfd watched{.fd = descriptor, .events = events, .revents = 0};
  return poll(&watched, 1, milliseconds) > 0;
}

// Standard input and output may be shared with other programs, so they are left blocking.
std::size_t read_input(std::span<std::byte> into) {
  const ssize_t got = read(STDIN_FILENO, into.data(), into.size());
  if (got < 0) app::fail_system_call("read standard input");
  return got;
}

void write_output(std::span<const std::byte> data) {
  while (!data.empty()) {
    const ssize_t written = write(STDOUT_FILENO, data.data(), data.size());
    if (written >= 0) {
      data = data.subspan(written);
    } else if (errno != EAGAIN || !is_ready(STDOUT_FILENO, POLLOUT, -1)) {
      app::fail_system_call("write to standard output");
    }
  }
}

// So that the next program of a pipeline sees the end.
void close_output() {
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (close(STDOUT_FILENO) != 0) app::fail_system_call("write to standard output");
  dup2(nowhere, STDOUT_FILENO);
  close(nowhere);
}

bool is_the_peers(std::errc failure) noexcept {
  return failure == std::errc::connection_reset || failure == std::errc::broken_pipe ||
         failure == std::errc::protocol_error;
}

// A wait for standard input that another task can cut short.
class InputWait {
 public:
  InputWait() {
    if (!either_ || !event_) app::fail_system_call("wait for standard input");
    epoll_event readable{.events = EPOLLIN, .data = {}};
    epoll_ctl(either_.get(), EPOLL_CTL_ADD, event_.get(), &readable);
    epoll_ctl(either_.get(), EPOLL_CTL_ADD, STDIN_FILENO, &readable);  // a file is never waited for
  }

  Task<> wait(Worker& worker, Instant deadline) const {
    co_await worker.ready(either_.get(), POLLIN, deadline);
    eventfd_t count = 0;
    eventfd_read(event_.get(), &count);
  }
  void interrupt() const noexcept { eventfd_write(event_.get(), 1); }

 private:
  app::Descriptor either_{epoll_create1(EPOLL_CLOEXEC)};
  app::Descriptor event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

class Copier {
 public:
  Copier(Worker& worker, smc::Stream stream) : worker_(worker), stream_(std::move(stream)) {}

  Task<> run() {
    std::vector<Task<>> directions;
    directions.push_back(note_failure(send()));
    directions.push_back(note_failure(receive()));
    co_await all(std::move(directions));
    if (!failure_) co_await note_failure(stream_.linger());
    if (!failure_) co_return;
    stream_.abort();
    std::rethrow_exception(failure_);
  }

 private:
  // What has arrived before the stream failed is still written out.
  Task<> note_failure(Task<> direction) {
    try {
      co_await direction;
    } catch (const Error& error) {
      if (!failure_) failure_ = std::current_exception();
      if (!is_the_peers(error.code())) stream_.abort();
    }
    input_.interrupt();
  }

  Task<> send() {
    // As with netcat, nobody need press Ctrl-D once the peer has finished.
    for (const bool typed = isatty(STDIN_FILENO) != 0; !failure_ && !(typed && received_all_);) {
      std::span<std::byte> room;
      std::exception_ptr refusal;
      try {
        room = co_await stream_.reserve();
      } catch (const Error& error) {
        if (error.code() != std::errc::broken_pipe) throw;
        refusal = std::current_exception();
      }
      if (refusal) {
        // A peer that closes is no failure if there is nothing more for it.
        if (typed) co_return;
        co_await worker_.ready(STDIN_FILENO, POLLIN);
        if (std::array<std::byte, 1> next{}; read_input(next) == 0) co_return;
        std::rethrow_exception(refusal);
      }
      if (!is_ready(STDIN_FILENO, POLLIN)) {
        co_await input_.wait(
            worker_, received_all_ ? worker_.now() + kLookAtHalfClosedStream : Instant::max());
        continue;
      }
      const std::size_t got = read_input(room);
      if (got == 0) break;
      stream_.commit(got);
    }
    if (!failure_) stream_.shutdown();
  }

  Task<> receive() {
    for (;;) {
      const std::span<const std::byte> data = co_await stream_.peek();
      if (data.empty()) break;
      const std::function<void()> write_out = [&] { write_output(data); };
      co_await app::offload_io(worker_, write_out);
      stream_.consume(data.size());
    }
    close_output();
    received_all_ = true;
  }

  Worker& worker_;
  smc::Stream stream_;
  InputWait input_;
  bool received_all_ = false;
  std::exception_ptr failure_;
};

Task<smc::Stream> meet(Environment env) {
  if (env.options.side == Side::client) co_return co_await env.stack.connect(env.options.remote);
  smc::Listener listener = env.listen();
  co_return co_await listener.accept();
}

}  // namespace

Task<> copy_standard_streams(Environment env) {
  smc::Stream stream = co_await meet(env);
  env.report(stream);
  Copier copier(env.worker, std::move(stream));
  co_await copier.run();
}

}  // namespace manaq::smc_app
