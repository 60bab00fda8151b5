// One test for each vector: ours, and those of the folder that MANAQ_VECTORS names.
#include <gtest/gtest.h>

#include <cctype>
#include <cstdlib>
#include <functional>

#include "vectors/folders.hpp"
#include "vectors/replayer.hpp"

namespace manaq::test::vectors {
namespace {

namespace fs = std::filesystem;

void replay_file(const fs::path& file) {
  try {
    const Vector vector = parse_vector(read_file(file));
    if (!vector.supported()) {
      GTEST_SKIP() << file << " has the profile " << vector.profile
                   << "; the driver has rc, rc-fixed and ud";
    }
    if (vector.slow && !MANAQ_FAST_BUILD) {
      GTEST_SKIP() << file << " takes minutes in a sanitized or unoptimised build";
    }
    replay(vector);
  } catch (const std::runtime_error& error) {
    FAIL() << file << ": " << error.what();
  }
}

class Case : public testing::Test {
 public:
  explicit Case(std::function<void()> body) : body_(std::move(body)) {}

 private:
  void TestBody() override { body_(); }

  std::function<void()> body_;
};

void add_case(const char* suite, std::string name, const std::function<void()>& body) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                        [body] { return new Case(body); });
}

void add_folder(const char* suite, const fs::path& folder) {
  try {
    for (const fs::path& file : files_in(folder)) {
      add_case(suite, file.stem().string(), [file] { replay_file(file); });
    }
  } catch (const Malformed& error) {
    add_case(suite, "FolderHoldsVectors", [error] { FAIL() << error.what(); });
  }
}

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no threads yet
  return value != nullptr ? value : "";
}

[[maybe_unused]] const bool kRegistered = [] {
  add_folder("Vectors", own_folder());
  if (const fs::path folder = from_environment("MANAQ_VECTORS"); !folder.empty()) {
    // Meson runs tests in the build folder, but leaves PWD as the user's shell set it.
    add_folder("MANAQ_VECTORS", from_environment("PWD") / folder);
  }
  return true;
}();

}  // namespace
}  // namespace manaq::test::vectors
