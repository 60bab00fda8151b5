// Calls each form of the C library's functions by name, as a program of any age or build would.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>

namespace manaq::test {
namespace {

constexpr const char* kDevice = "/sys/class/infiniband/manaq0";
constexpr const char* kState = "/sys/class/infiniband/manaq0/ports/1/state";
constexpr const char* kNode = "/dev/infiniband/uverbs0";

template <class Result = int, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) throw std::runtime_error(std::string("there is no ") + name);
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

// Closes it.
std::string text_of(int file) {
  std::array<char, 64> text{};
  const bool is_read = read(file, text.data(), text.size() - 1) >= 0;
  close(file);
  return is_read ? text.data() : "unreadable";
}

std::ptrdiff_t count_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Paths, EachOpenReadsAnAttribute) {
  EXPECT_EQ(text_of(open(kState, O_RDONLY)), "4: ACTIVE\n");
  const std::ptrdiff_t descriptors = count_of("/proc/self/fd");
  for (const char* name : {"open", "open64", "__open_2", "__open64_2"})
    EXPECT_EQ(text_of(call(name, kState, O_RDONLY | O_NOFOLLOW)), "4: ACTIVE\n") << name;
  for (const char* name : {"openat", "openat64", "__openat_2", "__openat64_2"})
    EXPECT_EQ(text_of(call(name, AT_FDCWD, kState, O_RDONLY)), "4: ACTIVE\n") << name;
  for (const char* name : {"fopen", "fopen64", "freopen", "freopen64"}) {
    FILE* stream = name[1] == 'o' ? call<FILE*>(name, kState, "r")
                                  : call<FILE*>(name, kState, "r", std::tmpfile());
    ASSERT_NE(stream, nullptr) << name;
    EXPECT_EQ(text_of(dup(fileno(stream))), "4: ACTIVE\n") << name;
    std::fclose(stream);
  }
  EXPECT_LE(count_of("/proc/self/fd"), descriptors);
}

TEST(Paths, EachStatFindsTheNode) {
  struct stat status{};
  const auto is_node = [&](int result) {
    return result == 0 && S_ISCHR(std::exchange(status.st_mode, 0));
  };
  for (const char* name : {"stat", "stat64", "lstat", "lstat64"})
    EXPECT_TRUE(is_node(call(name, kNode, &status))) << name;
  for (const char* name : {"__xstat", "__xstat64", "__lxstat", "__lxstat64"})
    EXPECT_TRUE(is_node(call(name, 1, kNode, &status))) << name;
  for (const char* name : {"fstatat", "fstatat64"})
    EXPECT_TRUE(is_node(call(name, AT_FDCWD, kNode, &status, 0))) << name;
  for (const char* name : {"__fxstatat", "__fxstatat64"})
    EXPECT_TRUE(is_node(call(name, 1, AT_FDCWD, kNode, &status, 0))) << name;
  struct statx extended{};
  EXPECT_EQ(statx(AT_FDCWD, kNode, 0, STATX_TYPE, &extended), 0);
  EXPECT_TRUE(S_ISCHR(extended.stx_mode));
  for (const char* name : {"access", "eaccess", "euidaccess"})
    EXPECT_EQ(call(name, kNode, R_OK | W_OK), 0) << name;
  EXPECT_EQ(faccessat(AT_FDCWD, kNode, R_OK | W_OK, 0), 0);
}

TEST(Paths, EachScanListsTheDevice) {
  const auto is_shown = +[](const dirent* entry) { return int(entry->d_name[0] != '.'); };
  const auto expect_device = [](int count, dirent** list) {
    ASSERT_EQ(count, 1);
    EXPECT_STREQ(&list[0]->d_name[0], "manaq0");
  };
  dirent** list = nullptr;
  for (const char* name : {"scandir", "scandir64"}) {
    const int count = call(name, "/sys/class/infiniband", &list, is_shown, &alphasort);
    expect_device(count, list);
  }
  for (const char* name : {"scandirat", "scandirat64"}) {
    const int count =
        call(name, AT_FDCWD, "/sys//class/./infiniband/", &list, is_shown, &alphasort);
    expect_device(count, list);
  }
}

TEST(Paths, LinksLeadToAVirtualDevice) {
  std::array<char, PATH_MAX> text{};
  const auto taken = [&](ssize_t size) { return std::string(text.data(), std::max(size, 0L)); };
  const std::size_t room = text.size();
  const std::string target = "../../devices/virtual/infiniband/manaq0";
  EXPECT_EQ(taken(readlink(kDevice, text.data(), room)), target);
  EXPECT_EQ(taken(readlinkat(AT_FDCWD, kDevice, text.data(), room)), target);
  EXPECT_EQ(taken(call<ssize_t>("__readlink_chk", kDevice, text.data(), room, room)), target);
  EXPECT_EQ(taken(call<ssize_t>("__readlinkat_chk", AT_FDCWD, kDevice, text.data(), room, room)),
            target);
  for (const char* real : {realpath(kDevice, nullptr), realpath(kDevice, text.data())})
    EXPECT_STREQ(real, "/sys/devices/virtual/infiniband/manaq0");
  EXPECT_STREQ(call<char*>("__realpath_chk", kState, text.data(), room),
               "/sys/devices/virtual/infiniband/manaq0/ports/1/state");
  EXPECT_EQ(text_of(open(text.data(), O_RDONLY)), "4: ACTIVE\n");
}

TEST(Paths, NothingCanBeWrittenAndWhatIsNotThereIsMissing) {
  const auto error_of = [](const std::string& path, int flags) {
    return open(path.c_str(), flags, 0600) < 0 ? errno : 0;
  };
  const std::string device = kDevice;
  EXPECT_EQ(error_of(device + "/node_type", O_WRONLY), EACCES);
  EXPECT_EQ(error_of(device + "/new", O_RDONLY | O_CREAT), EACCES);
  EXPECT_EQ(error_of(device + "/ports/2/state", O_RDONLY), ENOENT);
  EXPECT_EQ(error_of(device + "/ports/1/gids/999", O_RDONLY), ENOENT);
  EXPECT_EQ(error_of(device + "0/node_type", O_RDONLY), ENOENT);
  EXPECT_EQ(call("access", nullptr, F_OK), -1);
  EXPECT_EQ(errno, EFAULT);
}

}  // namespace
}  // namespace manaq::test
