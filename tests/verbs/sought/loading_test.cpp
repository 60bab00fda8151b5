// A program that is linked with neither libibverbs nor librdmacm.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <infiniband/verbs.h>

#include <string>

namespace manaq::test {
namespace {

using testing::EndsWith;

std::string library_of(const void* symbol) {
  Dl_info found{};
  return symbol != nullptr && dladdr(symbol, &found) != 0 ? found.dli_fname : "none";
}

TEST(Loading, EachNameOfLibibverbsGivesTheDevice) {
  for (const char* name : {"libibverbs.so.1", "libibverbs.so", "/opt/lib/libibverbs.so.1.14.44"}) {
    void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(library, nullptr) << dlerror();
    ibv_device** devices = reinterpret_cast<decltype(&ibv_get_device_list)>(
        dlsym(library, "ibv_get_device_list"))(nullptr);
    ASSERT_NE(devices, nullptr);
    EXPECT_STREQ(&devices[0]->name[0], "manaq0");
    EXPECT_EQ(dlclose(library), 0);
  }
  EXPECT_EQ(dlopen("libibverbs.solo", RTLD_NOW), nullptr);
  EXPECT_THAT(dlerror(), testing::HasSubstr("libibverbs.solo"));
}

TEST(Loading, AVersionLeadsToOurFunction) {
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  void* manager = dlopen("librdmacm.so.1", RTLD_NOW);
  for (void* symbol : {dlvsym(verbs, "ibv_open_device", "IBVERBS_1.1"),
                       dlvsym(manager, "rdma_create_id", "RDMACM_1.0"),
                       dlvsym(RTLD_DEFAULT, "ibv_reg_mr_iova2", "IBVERBS_1.8"),
                       dlvsym(RTLD_NEXT, "ibv_alloc_pd", "IBVERBS_1.1")})
    EXPECT_THAT(library_of(symbol), EndsWith("libmanaq-verbs.so"));
  EXPECT_EQ(dlvsym(verbs, "ibv_no_such_verb", "IBVERBS_1.1"), nullptr);
}

TEST(Loading, AHandleHasWhatIsLeftToTheSystem) {
  EXPECT_THAT(library_of(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_wc_status_str")),
              EndsWith("libibverbs.so.1"));
  EXPECT_THAT(library_of(dlvsym(dlopen("librdmacm.so.1", RTLD_NOW), "rpoll", "RDMACM_1.0")),
              EndsWith("librdmacm.so.1"));
}

// RTLD_NEXT is above: from inside our library it would not find our own functions.
TEST(Loading, TheLoaderStillSeesWhoCalls) {
  for (const char* name : {"libplugin.so", "$ORIGIN/libplugin.so"}) {
    void* plugin = dlopen(name, RTLD_NOW);
    ASSERT_NE(plugin, nullptr) << dlerror();
    EXPECT_EQ(reinterpret_cast<int (*)()>(dlsym(plugin, "manaq_plugin_answer"))(), 42);
    EXPECT_EQ(dlclose(plugin), 0);
  }
}

TEST(Loading, OtherCallsAreAsTheyWere) {
  EXPECT_NE(dlopen(nullptr, RTLD_NOW), nullptr);
  EXPECT_THAT(library_of(dlvsym(RTLD_NEXT, "statx", "GLIBC_2.28")), EndsWith("libc.so.6"));
  EXPECT_EQ(dlvsym(RTLD_NEXT, "statx", "GLIBC_0.1"), nullptr);
}

}  // namespace
}  // namespace manaq::test
