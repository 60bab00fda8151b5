#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/target/identity.hpp"
#include "nvmf/target/locks.hpp"

namespace manaq::nvmf::target {

class Disks;
struct Work;

// Tells files and block devices apart, under any name, while they are open.
struct FileId {
  // Nothing if there is no such file.
  [[nodiscard]] static std::optional<FileId> of(const std::string& path) noexcept;
  [[nodiscard]] static FileId of(const struct stat& file) noexcept {
    return S_ISBLK(file.st_mode) ? FileId{file.st_rdev, 0} : FileId{file.st_dev, file.st_ino};
  }
  friend auto operator<=>(const FileId&, const FileId&) = default;

  dev_t device = 0;
  ino_t inode = 0;
};

// A file or a block device, open and locked. All workers share it.
//
// Linux reports a failed write-back to one sync only, and then forgets the data. So one sync runs
// at a time, for all who came before it began, and after a failed one no flush succeeds again.
class Image final : public Store {
 public:
  enum class Ticket : std::uint64_t {};

  // If it creates the file, it removes that again unless its service begins.
  Image(const NamespaceConfig& config, std::shared_ptr<Disks> disks);
  ~Image() override;

  Task<> read(Worker& worker, std::uint64_t offset, Buffer into) override;
  Task<> write(Worker& worker, std::uint64_t offset, Buffer from) override;
  Task<> flush(Worker& worker) override;
  Task<> write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes) override;
  Task<> deallocate(Worker& worker, std::uint64_t offset, std::uint64_t bytes) override;

  // The bytes that it has now. Throws Error if they do not suit the description.
  [[nodiscard]] std::uint64_t measure(const NamespaceConfig& config) const;
  // Again at each reload.
  void begin_service(bool direct) noexcept;

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] bool is_read_only() const noexcept { return read_only_; }
  [[nodiscard]] int descriptor() const noexcept { return file_.get(); }
  [[nodiscard]] FileId file_id() const noexcept { return file_id_; }
  [[nodiscard]] bool is_device() const noexcept { return device_.has_value(); }
  [[nodiscard]] Identity identity() const;

  // For all that has been written by now.
  [[nodiscard]] Ticket ticket() const noexcept { return Ticket{(syncs_ + 3) & ~std::uint64_t{1}}; }
  [[nodiscard]] bool has_synced(Ticket ticket) const noexcept {
    return syncs_ >= static_cast<std::uint64_t>(ticket);
  }
  // False while another sync runs.
  [[nodiscard]] bool begin_sync() noexcept { return (syncs_.fetch_or(1) & 1) == 0; }
  void end_sync(int error) noexcept;
  // The errno of the first sync that failed, or 0.
  [[nodiscard]] int sync_error() const noexcept { return sync_error_; }

  // For a disk that cannot do direct I/O in blocks of this size.
  void use_page_cache() noexcept;

 private:
  Task<> perform(Worker& worker, const char* action, Work work);
  void sync() noexcept;
  void open(const NamespaceConfig& config);
  void set_size(std::uint64_t bytes);
  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy = {}) const;

  std::shared_ptr<Disks> disks_;
  std::string path_;
  bool read_only_;
  bool created_ = false;
  Descriptor file_;
  Locks locks_;
  std::optional<dev_t> device_;
  FileId file_id_;
  bool wants_direct_ = false;
  std::atomic<bool> direct_ = false;
  std::atomic<std::uint64_t> syncs_ = 0;  // twice those that have ended, plus one that runs
  std::atomic<int> sync_error_ = 0;
};

}  // namespace manaq::nvmf::target
