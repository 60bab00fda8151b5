#pragma once

#include <optional>
#include <string>

#include "common/command_line.hpp"
#include "common/program.hpp"
#include "manaq/nvmf_target.hpp"

namespace manaq::storage {

// The options that name DH-HMAC-CHAP's secrets. No option takes a secret itself, because every user
// can read a process's arguments.
class SecretFiles {
 public:
  void declare(app::CommandLine& line, const std::string& help) {
    line.option({"--secret-file", "PATH", help}, [this](const std::string& text) { host_ = text; });
    line.option({"--controller-secret-file", "PATH", "With which the subsystem proves itself too"},
                [this](const std::string& text) { controller_ = text; });
  }

  // Throws Error.
  [[nodiscard]] nvmf::HostSecrets read() const {
    if (controller_ && !host_)
      app::refuse({.action = "use --controller-secret-file", .cause = "there is no --secret-file"});
    return {.host = host_ ? nvmf::Secret::read_file(*host_) : nvmf::Secret(),
            .controller = controller_ ? nvmf::Secret::read_file(*controller_) : nvmf::Secret()};
  }

 private:
  std::optional<std::string> host_;
  std::optional<std::string> controller_;
};

}  // namespace manaq::storage
