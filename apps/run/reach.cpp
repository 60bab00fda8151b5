#include "run/reach.hpp"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace manaq::run {
namespace {

bool can_run(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) && access(path.c_str(), X_OK) == 0;
}

// Empty if there is none.
std::string find_on_path(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* variable = std::getenv("PATH");
  std::istringstream folders(std::string(variable != nullptr ? variable : "/bin:/usr/bin") + ':');
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = std::filesystem::path(folder) / name;
    if (can_run(path)) return path;
  }
  return {};
}

template <class Record>
std::optional<Record> record_at(const std::string& path, std::uint64_t offset) {
  std::ifstream file(path, std::ios::binary);
  Record record{};
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(&record), sizeof record);
  return file ? std::optional(record) : std::nullopt;
}

// Empty unless the file is a script.
std::string interpreter_of(const std::string& path) {
  std::array<char, 256> line{};  // as much as Linux reads
  std::ifstream(path).get(line.data(), line.size());
  std::string interpreter;
  if (line[0] == '#' && line[1] == '!') std::istringstream(&line[2]) >> interpreter;
  return interpreter;
}

bool has_soname(const std::string& path, const Elf64_Phdr& dynamic) {
  for (std::uint64_t at = 0; at < dynamic.p_filesz; at += sizeof(Elf64_Dyn)) {
    const auto entry = record_at<Elf64_Dyn>(path, dynamic.p_offset + at);
    if (!entry || entry->d_tag == DT_NULL) break;
    if (entry->d_tag == DT_SONAME) return true;
  }
  return false;
}

// The loader itself names no loader either, but unlike a static program it has a soname.
bool is_static(const std::string& path, const Elf64_Ehdr& header) {
  for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = record_at<Elf64_Phdr>(path, header.e_phoff + i * header.e_phentsize);
    if (!segment || segment->p_type == PT_INTERP ||
        (segment->p_type == PT_DYNAMIC && has_soname(path, *segment)))
      return false;
  }
  return true;
}

// The loader ignores LD_PRELOAD in a program that gains rights.
const char* rights_gained_by(const std::string& path) {
  struct stat file{};
  struct statvfs mount{};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0 ||
      (mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
    return nullptr;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return " is set-uid";
  if ((file.st_mode & S_ISGID) != 0 && (file.st_mode & S_IXGRP) != 0 && file.st_gid != getgid())
    return " is set-gid";
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)
    return " has capabilities";
  return nullptr;
}

}  // namespace

std::optional<std::string> why_out_of_reach(const std::string& program) {
  constexpr int kMostInterpreters = 4;  // as in Linux
  std::string path = find_on_path(program);
  for (int i = 0; i < kMostInterpreters && can_run(path); ++i) {
    std::string interpreter = interpreter_of(path);
    if (interpreter.empty()) break;
    path = std::move(interpreter);
  }
  if (!can_run(path)) return std::nullopt;
  // A set-uid program need not be readable.
  if (const char* rights = rights_gained_by(path)) return path + rights;

  const auto header = record_at<Elf64_Ehdr>(path, 0);
  const auto own = record_at<Elf64_Ehdr>("/proc/self/exe", 0);
  if (!header || !own || std::memcmp(&header->e_ident[0], ELFMAG, SELFMAG) != 0)
    return std::nullopt;
  if (header->e_ident[EI_CLASS] != ELFCLASS64) return path + " is not a 64-bit program";
  if (header->e_machine != own->e_machine) return path + " is for another processor";
  if (is_static(path, *header)) return path + " is linked statically";
  return std::nullopt;
}

}  // namespace manaq::run
