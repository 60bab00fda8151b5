#include "nvmf/target/namespace.hpp"

#include <cerrno>
#include <system_error>
#include <tuple>

#include "base/log.hpp"

namespace manaq::nvmf::target {

Task<std::exception_ptr> Namespace::flush(Worker& worker) const {
  try {
    if (needs_flush) co_await store->flush(worker);
    co_return nullptr;
  } catch (...) {
    std::ignore = status_for(std::current_exception(), Code::write_fault);
    co_return std::current_exception();
  }
}

Code Namespace::status_for(const std::exception_ptr& failure, Code otherwise) const noexcept {
  int number = EIO;
  const char* cause = "it has thrown no std::exception";
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    number = static_cast<int>(error.code());
    cause = error.what();
  } catch (const std::system_error& error) {
    const std::error_category& category = error.code().category();
    if (category == std::generic_category() || category == std::system_category())
      number = error.code().value();
    cause = error.what();
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has no more to say
  }
  if (last_failure.exchange(number) != number) log::warning("I/O on {} fails: {}", name, cause);
  switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return Code::capacity_exceeded;
    case EROFS: return Code::write_protected;
    case EAGAIN:
    case ENOMEM: return Code::namespace_not_ready;
    default: return otherwise;
  }
}

}  // namespace manaq::nvmf::target
