#pragma once

#include <span>

#include "common/program.hpp"

// The commands of manaq-nvmf. Each gets the command line without its own name.
namespace manaq::storage {

inline constexpr const char* kProgram = "manaq-nvmf";
using Words = std::span<const char* const>;

app::Exit run_target(Words words);
app::Exit run_discover(Words words);
app::Exit run_identify(Words words);
app::Exit run_read(Words words);
app::Exit run_write(Words words);
app::Exit run_nbd(Words words);
app::Exit run_perf(Words words);

}  // namespace manaq::storage
