#include "fuzz/target.hpp"

namespace manaq::fuzz {

const std::map<std::string, Factory>& targets() {
  static const std::map<std::string, Factory> kAll{
      {"frames", frames},
      {"ring", ring},
      {"hellos", hellos},
      {"served-link", served_link},
      {"udp", udp_datagrams},
      {"kernel", kernel_replies},
      {"neighbours", neighbours},
      {"commands", [] { return interface(Message::command); }},
      {"responses", [] { return interface(Message::response); }},
      {"wqes", [] { return interface(Message::wqe); }},
      {"entries", [] { return interface(Message::entry); }},
      {"vfio-user", vfio_user},
      {"vfio-user-replies", vfio_user_replies},
      {"cm", connection_manager},
      {"nvme", nvme},
      {"dhchap", dhchap},
      {"nbd", nbd_requests},
      {"smc", smc_messages},
      {"smc-syns", smc_syns},
      {"shell", shell},
      {"attach", attach},
  };
  return kAll;
}

}  // namespace manaq::fuzz
