#include "common/program.hpp"
#include "perf/launch.hpp"
#include "perf/options.hpp"

int main(int argc, char** argv) {
  using namespace manaq;
  return app::run_program(perf::kProgram, [&] {
    auto options = perf::parse_options({argv, argv + argc});
    return options ? perf::launch(std::move(*options)) : app::Exit::success;
  });
}
