#include "bus/vfio/system.hpp"

#include <cerrno>
#include <system_error>

#include "manaq/error.hpp"

namespace manaq::bus::vfio {

void fail_in_kernel(const std::string& action, const std::string& remedy) {
  const int number = errno;
  throw Error(number == EINVAL ? std::errc::io_error : std::errc{number},
              {.action = action,
               .cause = std::generic_category().message(number),
               .remedy = remedy.empty() ? "see what `dmesg` says" : remedy});
}

}  // namespace manaq::bus::vfio
