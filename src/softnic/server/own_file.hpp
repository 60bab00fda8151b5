#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <string>

namespace manaq::softnic {

// Removes the file that was `made` at `path`, unless someone has put another in its place.
inline void remove_own_file(const std::string& path, const struct stat& made) noexcept {
  struct stat now{};
  if (lstat(path.c_str(), &now) == 0 && now.st_dev == made.st_dev && now.st_ino == made.st_ino)
    unlink(path.c_str());
}

}  // namespace manaq::softnic
