#include "cli/session/workers.hpp"

#include <future>

namespace manaq::cli {
namespace {

using Errand = std::packaged_task<void()>;

Task<> run_offloaded(Worker& worker, Errand errand) { co_await worker.offload(std::ref(errand)); }

}  // namespace

void Workers::run_on(std::size_t worker, const std::function<void()>& work) const {
  Errand errand(std::cref(work));
  std::future<void> done = errand.get_future();
  runtime_.worker(worker).submit([errand = std::move(errand)](Worker&) mutable { errand(); });
  done.get();
}

void Workers::beside(std::size_t worker, const std::function<void()>& work) const {
  Errand errand(std::cref(work));
  std::future<void> done = errand.get_future();
  runtime_.worker(worker).submit([errand = std::move(errand)](Worker& self) mutable {
    return run_offloaded(self, std::move(errand));
  });
  done.get();
}

}  // namespace manaq::cli
